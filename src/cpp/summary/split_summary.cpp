#include "summary/split_summary.hpp"

#include "linalg/row_operations.hpp"
#include "runtime/errors.hpp"
#include "runtime/memory.hpp"
#include "runtime/parallel.hpp"

namespace ridgekit {
namespace {

// The dense columns and the targets, under the names that they have in the whole.
class DenseRows final : public RowSource {
 public:
  DenseRows(const DataRows& whole, const SparseParts& parts, const Vector& weights)
      : RowSource(whole.n_rows, parts.dense.cols, whole.n_targets),
        whole_(whole),
        columns_(parts.dense_columns),
        own_({parts.dense,
              whole.data().y,
              whole.data().weights.empty() && !whole.data().omit_nan
                  ? ArrayView()
                  : ArrayView(weights.transpose()),
              {},
              whole.data().omit_nan},
             whole.targets()) {}

  bool read(Index first, MatrixRef rows, double* weights) const override {
    return own_.read(first, rows, weights);
  }
  std::optional<StoredRows> stored() const override { return own_.stored(); }
  void announce(Index first, Index count, Lookahead& ahead) const override {
    own_.announce(first, count, ahead);
  }
  void explain_non_finite() const override { whole_.explain_non_finite(); }
  std::string column_name(Index column) const override {
    return whole_.column_name(column < n_features ? columns_[column]
                                                  : column - n_features + whole_.n_features);
  }

 private:
  const DataRows& whole_;
  const Indices& columns_;
  const DataRows own_;
};

// A row for each scattered column: its weighted products with the dense rows less `origin`, its
// sum and its squares.
Matrix sum_entries(const Compressed& runs, Index n_columns, const Vector& weights,
                   const RowSource& dense, const Vector& origin) {
  using namespace simd;
  constexpr Index kStep = 128;
  const Index q = dense.n_columns(), width = padded(q + 2);
  const Index n_parts =
      std::min(threads_for((kEntryCost + 2.0 * width) * (runs.size() + runs.n_runs())),
               1 + runs.size() / (4 * n_columns));
  require_memory(double(n_parts) * n_columns * width, "the products of X and Y",
                 "fit fewer targets at a time");
  Matrix total = zeros(n_columns, width);
  parallel_sum(runs.n_runs(), 8, n_parts, total, [&](Index begin, Index end, MatrixRef own) {
    double* const sums = own.data();
    Matrix block = Matrix::Zero(std::min(kStep, end - begin), width);
    Vector shift = Vector::Zero(width), of_squares = shift;
    shift.head(q) = origin.head(q);
    shift[q] = -1;
    of_squares[q + 1] = 1;
    double unused[kStep];
    for (Index first = begin; first < end; first += kStep) {
      check_interrupt();
      const Index count = std::min(kStep, end - first);
      dense.read(first, block.topLeftCorner(count, q), unused);
      for (Index j = 0; j < width; j += kLanes) {
        const Vec point = load(&shift[j]), marks = load(&of_squares[j]);
        for (Index i = first; i < first + count; ++i) {
          const double weight = weights[i];
          if (weight == 0) continue;
          const Vec row = load(&block(i - first, j)) - point;
          for (Index e = runs.starts[i], stop = runs.starts[i + 1]; e < stop; ++e) {
            double* const at = sums + runs.indices[e] * width + j;
            const Vec value = splat(runs.values[e]);
            store(at, fma(weight * value, fma(value, marks, row), load(at)));
          }
        }
      }
    }
  });
  return total;
}

}  // namespace

SplitSummary::SplitSummary(const DataRows& data_rows, bool centre, Extent extent)
    : rows(data_rows), weights(rows.all_weights()) {
  if (!parts().scattered->is_finite()) rows.data().check_values(rows.data().x, "X");
  Indices columns = summarise_parts(centre, extent);
  if (columns.empty()) return;
  columns.insert(columns.end(), parts().dense_columns.begin(), parts().dense_columns.end());
  std::ranges::sort(columns);
  own_parts_ = x().with_dense_columns(std::move(columns));
  summarise_parts(centre, extent);
}

Indices SplitSummary::summarise_parts(bool centre, Extent extent) {
  const Indices& columns = parts().dense_columns;
  const Index p = rows.n_features, k = rows.n_targets, d = std::ssize(columns);
  const DenseRows dense(rows, parts(), weights);
  const Moments own = summarise(dense, centre, extent);
  const double total = own.total_weight;
  Matrix sums = sum_entries(parts().scattered->by_rows(), p, weights, dense, own.origin);
  moments = {p, k, own.n_samples, total, centre, {}, {}, {}, {}, {}};
  for (const auto field :
       {&Moments::origin, &Moments::offset, &Moments::summed_squares, &Moments::raw_squares}) {
    (moments.*field).setZero(simd::padded(p + k));
    (moments.*field).segment(p, k) = (own.*field).segment(d, k);
    put_columns((own.*field).head(d), columns, moments.*field);
  }
  Indices swamped;
  for (Index j = 0; j < p; ++j) {
    const double linear = sums(j, d + k), squares = sums(j, d + k + 1);
    if (!(squares < kGreatestSquare)) throw out_of_range(rows.column_name(j), "too large");
    moments.summed_squares[j] += squares;
    moments.raw_squares[j] += squares;
    if (!centre || linear == 0) continue;
    moments.offset[j] = linear / total;
    if (linear * moments.offset[j] > (1 - 1 / kMostCancellation) * squares) swamped.push_back(j);
    add_scaled(-linear, own.offset.data(), d + k, &sums(j, 0));
  }
  rows.put_back_origin(moments);
  const Index n_paired = extent == Extent::all_columns ? k : 0;
  moments.products = uninitialised(p + n_paired, k);
  moments.products.topRows(p) = sums.middleCols(d, k);
  put_rows(own.cross(), columns, moments.products);
  moments.products.bottomRows(n_paired) = own.products.bottomRightCorner(n_paired, k);
  dense_gram = own.gram();
  with_dense = sums.leftCols(d);

  faint_dense_.clear();
  for (Index c = 0; c < d; ++c)
    if (own.summed_squares[c] < kLeastSquare) faint_dense_.push_back(c);
  faint_dense_ = varying_columns(dense, own, faint_dense_);
  return swamped;
}

Indices SplitSummary::faint_columns() const {
  Indices faint;
  for (const Index c : faint_dense_) faint.push_back(parts().dense_columns[c]);
  const Vector& squares = moments.summed_squares;
  if (squares.head(moments.n_features).minCoeff() >= kLeastSquare) return faint;
  const Compressed& runs = parts().scattered->by_rows();
  for (Index i = 0; i < runs.n_runs(); ++i)
    for (Index e = runs.starts[i]; e < runs.starts[i + 1]; ++e)
      if (squares[runs.indices[e]] < kLeastSquare && weights[i] > 0 && runs.values[e] != 0)
        faint.push_back(runs.indices[e]);
  return faint;
}

Moments SplitSummary::with_gram() const {
  const Indices& columns = parts().dense_columns;
  const Index p = moments.n_features, k = moments.n_targets, height = moments.products.rows();
  require_memory(2.0 * height * (p + k), "the Gram matrix and its factor", "use fewer features");
  Moments whole = moments;
  Matrix& products = whole.products = zeros(height, p + k);
  products.rightCols(k) = moments.products;
  add_sparse_gram(parts().scattered->by_rows(), weights, products.topLeftCorner(p, p));
  const Vector& offset = moments.offset;
  for (Index i = 0; i < p && moments.is_centred; ++i)
    add_scaled(-moments.total_weight * offset[i], offset.data() + i, p - i, &products(i, i));
  for (Index c = 0; c < std::ssize(columns); ++c)
    for (Index j = 0; j < p; ++j)
      products(std::min(j, columns[c]), std::max(j, columns[c])) = with_dense(j, c);
  for (Index a = 0; a < std::ssize(columns); ++a)
    for (Index b = a; b < std::ssize(columns); ++b)
      products(columns[a], columns[b]) = dense_gram(a, b);
  return whole;
}

}  // namespace ridgekit
