#include "linalg/rounded_product.hpp"

#include "linalg/probes.hpp"
#include "linalg/product.hpp"
#include "runtime/parallel.hpp"

namespace ridgekit {
namespace {

constexpr Index kProductProbes = 24;
// Less than probed_share(), since here the result's length scatters as much as its error's, and
// columns with offsets put many targets near the promise.
constexpr double kProbedProductShare = 5e-7;
// Below these sizes, float32 saves less than its probes cost.
constexpr Index kLeastRoundedRows = 480, kLeastRoundedDepth = 16, kLeastRoundedColumns = 12;
// The rows that try it first, and those that are probed while they are in cache.
constexpr Index kTrialRows = 48, kProbedRows = 384;

// The probes of some rows of a and of the result.
struct ProductProbes {
  Matrix of_a, of_out;
  Vector of_ones;
};

}  // namespace

bool rounded_product(const ArrayView& a, const ArrayView& b, const Vector& offsets,
                     FloatMatrixRef out) {
  if (a.lazy || a.rows < kLeastRoundedRows || a.cols < kLeastRoundedDepth ||
      b.cols < kLeastRoundedColumns)
    return false;
  MatrixOf<float> rounded_b(b.rows, b.cols);
  b.copy_to(rounded_b.data(), b.cols);
  const Eigen::RowVectorXf rounded_offsets = offsets.cast<float>();
  const bool has_offsets = (offsets.array() != 0).any();
  const auto multiply = [&](Index begin, Index end) {
    ProductProbes probes{Matrix::Zero(kProductProbes, a.cols), Matrix::Zero(kProductProbes, b.cols),
                         Vector::Zero(kProductProbes)};
    const Vector ones = Vector::Ones(kProbedRows);
    Lookahead ahead;
    for (Index first = begin; first < end; first += kProbedRows) {
      check_interrupt();
      const ArrayView rows = a.middle_rows(first, std::min(kProbedRows, end - first));
      auto own = out.middleRows(first, rows.rows);
      for (Index i = 0; i < rows.rows; ++i) own.row(i) = rounded_offsets;
      ahead.clear();
      if (const Index next = first + rows.rows, count = std::min(kProbedRows, end - next); count) {
        a.middle_rows(next, count).announce(ahead);
        ArrayView(out.middleRows(next, count)).announce(ahead);
      }
      add_product(1, rows, rounded_b, own, Part::whole, &ahead);
      add_probes(rows, first, probes.of_a);
      add_probes(own, first, probes.of_out);
      if (has_offsets)
        add_probes(ones.head(rows.rows).transpose(), first,
                   Matrix::Map(probes.of_ones.data(), kProductProbes, 1));
    }
    return probes;
  };
  const auto doubtful_by = [&](const ProductProbes& probes, double margin) {
    Matrix exact = product(probes.of_a, b);
    add_product(1, probes.of_ones.transpose(), offsets, exact);
    return doubtful_columns(column_squares(Matrix(probes.of_out - exact)).cwiseSqrt(),
                            margin * kProbedProductShare * column_squares(exact).cwiseSqrt());
  };
  // So few rows scatter more than all of them will.
  constexpr double kTrialMargin = 1.25;
  ProductProbes all = multiply(0, kTrialRows);
  if (std::ssize(doubtful_by(all, kTrialMargin)) == b.cols) return false;
  std::vector<ProductProbes> parts(threads_for(0.5 * a.rows * a.cols * (16 + b.cols)));
  parallel_ranges(a.rows - kTrialRows, 8, std::ssize(parts),
                  [&](Index part, Index begin, Index end) {
                    parts[part] = multiply(kTrialRows + begin, kTrialRows + end);
                  });
  for (const ProductProbes& part : parts) {
    all.of_a += part.of_a;
    all.of_out += part.of_out;
    all.of_ones += part.of_ones;
  }
  const Indices doubtful = doubtful_by(all, 1);
  if (doubtful.empty() || std::ssize(doubtful) == b.cols) return doubtful.empty();
  Matrix again = take_columns(offsets, doubtful).replicate(a.rows, 1);
  add_product(1, a, take_columns(b.to_matrix(), doubtful), again);
  if (!(again.array().abs() <= std::numeric_limits<float>::max()).all()) return false;
  for (Index i = 0; i < a.rows; ++i)
    for (Index c = 0; c < again.cols(); ++c) out(i, doubtful[c]) = static_cast<float>(again(i, c));
  return true;
}

}  // namespace ridgekit
