#include "system/gradient.hpp"

#include "data/sparse_matrix.hpp"
#include "linalg/product.hpp"
#include "runtime/parallel.hpp"
#include "summary/data_rows.hpp"

namespace ridgekit {
namespace {

// Exact sums for one problem cost about as much as the Gram matrix of this many features.
constexpr Index kFeaturesPerExactProblem = 32;
// With this few terms they take well under a millisecond anyway.
constexpr double kCheapExactTerms = 2e5;

using simd::kLanes;
using simd::Vec;
using Exact = DoubleDouble<>;
using ExactVec = DoubleDouble<Vec>;

// Rows of a block lie along the lanes, this many vectors of them, so that sums do not wait.
constexpr int kRowVectors = 4;
constexpr Index kExactRows = kRowVectors * kLanes;

// For one column, X' M r followed by the sum of M r, with each lane summed apart.
class LaneSums {
 public:
  explicit LaneSums(Index n_features) : sums_(Matrix::Zero(n_features + 1, 2 * kLanes)) {}

  // `x` has a row per feature, then a row of ones. With `low`, the targets are y + low, and the two
  // receive M r.
  void add_block(const Matrix& x, double* y, const double* weights, const double* coef,
                 Exact intercept, Lookahead::Cursor& ahead, double* low = nullptr) {
    const Index p = x.rows() - 1;
    ExactVec residuals[kRowVectors];
    RIDGEKIT_UNROLL
    for (int v = 0; v < kRowVectors; ++v) {
      residuals[v] = {simd::load(y + v * kLanes), low ? simd::load(low + v * kLanes) : Vec{}};
      residuals[v].add(simd::splat(-intercept.high), simd::splat(-intercept.low));
    }
    for (Index j = 0; j < p; ++j) {
      for (int line = 0; line < kLanes / 4 + 1; ++line) ahead.fetch();
      const Vec factor = simd::splat(-coef[j]);
      RIDGEKIT_UNROLL
      for (int v = 0; v < kRowVectors; ++v)
        residuals[v].add_product(factor, simd::load(&x(j, v * kLanes)));
    }
    RIDGEKIT_UNROLL
    for (int v = 0; v < kRowVectors; ++v) {
      const Vec weight = simd::load(weights + v * kLanes);
      ExactVec weighted;
      weighted.add_product(weight, residuals[v].normalised());
      // A dropped row may hold values whose residual overflows.
      residuals[v] = {weight > 0 ? weighted.high : Vec{}, weight > 0 ? weighted.low : Vec{}};
      if (!low) continue;
      simd::store(y + v * kLanes, residuals[v].high);
      simd::store(low + v * kLanes, residuals[v].low);
    }
    for (Index j = 0; j <= p; ++j) {
      for (int line = 0; line < kLanes / 4; ++line) ahead.fetch();
      ExactVec sum{simd::load(&sums_(j, 0)), simd::load(&sums_(j, kLanes))};
      RIDGEKIT_UNROLL
      for (int v = 0; v < kRowVectors; ++v)
        sum.add_product(simd::load(&x(j, v * kLanes)), residuals[v]);
      simd::store(&sums_(j, 0), sum.high);
      simd::store(&sums_(j, kLanes), sum.low);
    }
  }

  void add_entry_to(Index j, Exact& total) const {
    for (int lane = 0; lane < kLanes; ++lane) total.add(sums_(j, lane), sums_(j, kLanes + lane));
  }

 private:
  Matrix sums_;
};

// For each column in turn, X' M r followed by the sum of M r.
using Totals = std::vector<Exact>;

// These two take the targets, and so the intercepts, about `origin`.
Totals sum_blocks(const RowSource& source, const Problems& problems, const Vector& origin,
                  const Matrix& coef_rows, const std::vector<Exact>& intercepts, Index begin,
                  Index end) {
  const Index p = source.n_features;
  std::vector<LaneSums> sums(problems.size(), LaneSums(p));
  Matrix x = Matrix::Ones(p + 1, kExactRows), y = Matrix::Zero(problems.size(), kExactRows);
  RowBlock block(source, kExactRows);
  block.for_each(begin, end, [&](Index) {
    double weights[kExactRows] = {};
    for (Index i = 0; i < block.size(); ++i) weights[i] = block.weight(i);
    ArrayView(block.features()).transposed().copy_to(x.data(), kExactRows);
    block.targets().rowwise() -= origin;
    ArrayView(problems.from_targets(block.targets())).transposed().copy_to(y.data(), kExactRows);
    for (Index c = 0; c < problems.size(); ++c)
      sums[c].add_block(x, &y(c, 0), weights, coef_rows.row(c).data(), intercepts[c],
                        block.upcoming.cursor);
  });
  Totals totals(problems.size() * (p + 1));
  for (Index c = 0; c < problems.size(); ++c)
    for (Index j = 0; j <= p; ++j) sums[c].add_entry_to(j, totals[c * (p + 1) + j]);
  return totals;
}

Totals sum_entries(const DataRows& rows, const Vector& weights, const Problems& problems,
                   const Vector& origin, const Matrix& coef_rows,
                   const std::vector<Exact>& intercepts, Index begin, Index end) {
  const SparseParts& parts = rows.data().x.entries().parts();
  const Compressed& runs = parts.scattered->by_rows();
  const Index p = rows.n_features, d = parts.dense.cols;
  const Matrix dense_coef = take_columns(coef_rows, parts.dense_columns);
  Totals totals(problems.size() * (p + 1));
  std::vector<LaneSums> sums(problems.size(), LaneSums(d));
  Matrix x = Matrix::Ones(d + 1, kExactRows), targets(kExactRows, rows.n_targets);
  Lookahead nothing;
  nothing.clear();
  for (Index first = begin; first < end; first += kExactRows) {
    if ((first - begin) % 1024 == 0) check_interrupt();
    const Index count = std::min(kExactRows, end - first);
    rows.read_targets(first, targets.topRows(count));
    targets.topRows(count).rowwise() -= origin;
    const Matrix y = problems.from_targets(targets.topRows(count));
    parts.dense.middle_rows(first, count).transposed().copy_to(x.data(), kExactRows);
    double own_weights[kExactRows] = {};
    for (Index i = 0; i < count; ++i)
      if ((own_weights[i] = weights[first + i]) == 0) x.col(i).head(d).setZero();
    for (Index c = 0; c < problems.size(); ++c) {
      const Index* const starts = &runs.starts[first];
      double high[kExactRows] = {}, low[kExactRows] = {};
      for (Index i = 0; i < count; ++i) {
        Exact residual{y(i, c), 0};
        for (Index e = starts[i]; e < starts[i + 1]; ++e)
          residual.add_product(-coef_rows(c, runs.indices[e]), runs.values[e]);
        high[i] = residual.high;
        low[i] = residual.low;
      }
      sums[c].add_block(x, high, own_weights, dense_coef.data() + c * d, intercepts[c],
                        nothing.cursor, low);
      Exact* const own = &totals[c * (p + 1)];
      for (Index i = 0; i < count; ++i)
        for (Index e = starts[i]; e < starts[i + 1] && own_weights[i] > 0; ++e)
          own[runs.indices[e]].add_product(runs.values[e], Exact{high[i], low[i]});
    }
  }
  for (Index c = 0; c < problems.size(); ++c)
    for (Index j = 0; j <= d; ++j)
      sums[c].add_entry_to(j, totals[c * (p + 1) + (j < d ? parts.dense_columns[j] : p)]);
  return totals;
}

const DataRows* if_sparse(const RowSource& source) {
  const DataRows* const rows = source.given();
  return rows && rows->data().x.is_sparse() ? rows : nullptr;
}

}  // namespace

std::vector<Exact> prior_gradient(const Penalty& penalty, const Matrix& root,
                                  const Problems& problems, ConstMatrixRef coef, Index c) {
  const Index p = penalty.size();
  std::vector<Exact> deviation(p);
  for (Index j = 0; j < p; ++j) {
    deviation[j].high = coef(j, c);
    if (problems.prior_mean.size()) deviation[j].add(-problems.prior_mean(j, c));
  }
  std::vector<Exact> minus_gradient(p);
  if (penalty.is_defined_by_root()) {
    const SparseRoot* const sparse = penalty.sparse_root();
    std::vector<SparseRoot::Entry> gathered;
    for (Index i = 0; i < root.rows(); ++i) {
      gathered.clear();
      for (Index j = 0; j < p && !sparse; ++j)
        if (root(i, j) != 0) gathered.push_back({j, root(i, j)});
      const auto& row = sparse ? sparse->rows[i] : gathered;
      Exact image;
      for (const auto& [j, value] : row) image.add_product(value, deviation[j]);
      image = image.normalised();
      for (const auto& [j, value] : row) minus_gradient[j].add_product(value, image);
    }
    for (Exact& entry : minus_gradient) entry = entry.normalised();
    return minus_gradient;
  }
  const bool is_diagonal = penalty.is_diagonal();
  for (Index i = 0; i < p; ++i) {
    for (Index j = is_diagonal ? i : 0; j < (is_diagonal ? i + 1 : p); ++j)
      if (const double entry = penalty(i, j); entry != 0)
        minus_gradient[i].add_product(entry, deviation[j]);
    minus_gradient[i] = minus_gradient[i].normalised();
  }
  return minus_gradient;
}

std::vector<Exact> intercepts_for(const Moments& moments, const Problems& problems,
                                  ConstMatrixRef coef) {
  const Index p = moments.n_features, k = moments.n_targets;
  std::vector<Exact> intercepts(coef.cols());
  if (!moments.is_centred) return intercepts;
  const Matrix origin = problems.from_targets(moments.origin.segment(p, k)),
               offset = problems.from_targets(moments.offset.segment(p, k));
  for (Index j = 0; j < p; ++j) {
    const Exact mean = Exact{moments.origin[j], moments.offset[j]}.normalised();
    for (Index c = 0; c < coef.cols(); ++c) intercepts[c].add_product(-coef(j, c), mean);
  }
  for (Index c = 0; c < coef.cols(); ++c) {
    intercepts[c].add(origin(c));
    intercepts[c].add(offset(c));
  }
  return intercepts;
}

Gradient exact_gradient(const Summary& summary, const Penalty& penalty, const Problems& problems,
                        ConstMatrixRef coef) {
  const RowSource& source = *summary.source();
  const Moments& moments = summary.moments();
  const Index p = source.n_features, n_parts = threads_for_pass(source, 20.0 * problems.size());
  const std::vector<Exact> intercepts = intercepts_for(moments, problems, coef);
  // A rotation rounds the targets, so their means must be out of them first.
  const Vector origin =
      moments.origin.segment(p, source.n_targets) * (problems.rotation.size() > 0);
  const Matrix rotated_origin = problems.from_targets(origin), coef_rows = coef.transpose();
  std::vector<Exact> levels = intercepts;
  for (Index c = 0; c < problems.size(); ++c) levels[c].add(-rotated_origin(c));
  const DataRows* const sparse = if_sparse(source);
  const Vector weights = sparse ? sparse->all_weights() : Vector();
  std::vector<Totals> parts(n_parts);
  parallel_ranges(source.n_rows, 8, n_parts, [&](Index part, Index begin, Index end) {
    parts[part] =
        sparse ? sum_entries(*sparse, weights, problems, origin, coef_rows, levels, begin, end)
               : sum_blocks(source, problems, origin, coef_rows, levels, begin, end);
  });
  Gradient gradient{Matrix(p, problems.size()), Vector::Zero(problems.size())};
  Matrix storage;
  const Matrix& root = penalty.defining_root(storage);
  for (Index c = 0; c < problems.size(); ++c) {
    check_interrupt();
    const std::vector<Exact> minus_gradient = problems.shifts[c] > 0
                                                  ? prior_gradient(penalty, root, problems, coef, c)
                                                  : std::vector<Exact>();
    const auto total = [&](Index j) {
      Exact sum;
      for (const Totals& part : parts)
        sum.add(part[c * (p + 1) + j].high, part[c * (p + 1) + j].low);
      return sum.normalised();
    };
    const Exact residual_sum = moments.is_centred ? total(p) : Exact{};
    gradient.intercept[c] =
        intercepts[c].high + (intercepts[c].low + residual_sum.high / moments.total_weight);
    for (Index j = 0; j < p; ++j) {
      Exact entry = total(j);
      entry.add_product(-moments.origin[j], residual_sum);
      entry.add_product(-moments.offset[j], residual_sum);
      if (problems.shifts[c] > 0) entry.add_product(-problems.shifts[c], minus_gradient[j]);
      gradient.of_coef(j, c) = entry.rounded();
    }
  }
  return gradient;
}

bool affords_exact_sums(const Summary& summary, const Problems& problems) {
  const RowSource& source = *summary.source();
  return problems.size() <= std::max<Index>(2, source.n_features / kFeaturesPerExactProblem) ||
         double(source.n_rows) * source.n_features * problems.size() <= kCheapExactTerms ||
         if_sparse(source);
}

}  // namespace ridgekit
