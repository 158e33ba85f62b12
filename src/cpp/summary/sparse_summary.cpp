#include "summary/sparse_summary.hpp"

#include "data/run_products.hpp"
#include "runtime/errors.hpp"
#include "runtime/memory.hpp"

namespace ridgekit {

SparseSummary::SparseSummary(const DataRows& rows, bool centre)
    : weights(rows.all_weights()),
      origin(Vector::Zero(rows.n_features)),
      offset(origin),
      squares(origin),
      rows_(rows),
      centre_(centre) {
  const Data& data = rows.data();
  data.check_values(data.x, "X");
  const DataRows targets(
      {data.x.block(0, 0, data.x.rows, 0), data.y, weights.transpose(), {}, data.omit_nan},
      rows.targets());
  of_targets = summarise(targets, centre, Extent::none);
  if (of_targets.n_samples == 0) return;
  if (rows.data().omit_nan && !x().is_finite()) rebuild();
  sum_columns();
  const Eigen::Array<bool, 1, Eigen::Dynamic> is_swamped =
      (of_targets.total_weight * offset.cwiseAbs2()).array() >
      (1 - 1 / kMostCancellation) * squares.array();
  if (!is_swamped.any()) return;
  // The heaviest row's own value is exact in a constant column, whose mean it differs from only by
  // the rounding of a long sum.
  constexpr double kMeanRounding = 1e-10;
  Index heaviest;
  weights.maxCoeff(&heaviest);
  const Vector row = rows.data().x.middle_rows(heaviest, 1).to_matrix();
  origin = is_swamped.select(
      ((row - offset).array().abs() <= kMeanRounding * offset.array().abs()).select(row, offset),
      0);
  rebuild();
  sum_columns();
}

void SparseSummary::sum_columns() {
  const auto [runs, is_by_rows] = x().as_given();
  offset.setZero();
  squares.setZero();
  for (Index run = 0; run < runs.n_runs(); ++run) {
    Run(runs, run).for_each_few(
        1, [&, by_rows = is_by_rows]<int Count>(const FewEntries<Count>& few) {
          for (int e = 0; e < Count; ++e) {
            const Index j = by_rows ? few.places[e] : run;
            const double weighted = weights[by_rows ? run : few.places[e]] * few.values[e];
            offset[j] += weighted;
            squares[j] += weighted * few.values[e];
          }
        });
  }
  offset *= centre_ / of_targets.total_weight;
  for (Index j = 0; j < squares.size(); ++j)
    if (!(squares[j] < kGreatestSquare)) throw out_of_range(rows_.column_name(j), "too large");
}

void SparseSummary::rebuild() {
  const Compressed& runs = rows_.data().x.entries().by_rows();
  Indices moved;
  for (Index j = 0; j < origin.size(); ++j)
    if (origin[j] != 0) moved.push_back(j);
  Compressed built;
  const auto append = [&](Index j, double value) {
    built.owned_indices.push_back(static_cast<std::int32_t>(j));
    built.owned_values.push_back(value - origin[j]);
  };
  for (Index i = 0; i < runs.n_runs();
       ++i, built.starts.push_back(std::ssize(built.owned_values))) {
    if (weights[i] == 0) continue;
    auto next = moved.begin();
    for (Index e = runs.starts[i]; e < runs.starts[i + 1]; ++e) {
      for (; next != moved.end() && *next <= runs.indices[e]; ++next)
        if (*next < runs.indices[e]) append(*next, 0);
      append(runs.indices[e], runs.values[e]);
    }
    while (next != moved.end()) append(*next++, 0);
  }
  built.own();
  owned_ = std::make_unique<SparseMatrix>(rows_.n_rows, rows_.n_features, std::move(built), true);
}

Matrix SparseSummary::centred_targets() const {
  const Index k = rows_.n_targets;
  Matrix y = uninitialised(rows_.n_rows, k);
  rows_.read_targets(0, y);
  for (Index i = 0; i < y.rows(); ++i)
    for (Index t = 0; t < k; ++t)
      y(i, t) = weights[i] > 0 ? y(i, t) - of_targets.origin[t] - of_targets.offset[t] : 0;
  return y;
}

Moments SparseSummary::moments() const {
  const double total = of_targets.total_weight;
  const Index p = rows_.n_features;
  Moments whole = of_targets;
  whole.n_features = p;
  whole.products.resize(0, 0);
  const auto put_first = [&](Vector& field, const auto& of_features) {
    Vector both(simd::padded(p + whole.n_targets));
    both << of_features, field.head(whole.n_targets),
        Vector::Zero(both.size() - p - whole.n_targets);
    field = std::move(both);
  };
  put_first(whole.origin, origin);
  put_first(whole.offset, offset);
  put_first(whole.summed_squares, squares);
  put_first(whole.raw_squares,
            (squares + total * origin.cwiseProduct(origin + 2 * offset)).cwiseAbs());
  rows_.put_back_origin(whole);
  return whole;
}

}  // namespace ridgekit
