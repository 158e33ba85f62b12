#include "system/many_operator.hpp"

#include "linalg/broad_product.hpp"
#include "linalg/probes.hpp"
#include "linalg/product.hpp"
#include "runtime/memory.hpp"
#include "runtime/parallel.hpp"
#include "system/coefficient_probes.hpp"

namespace ridgekit {
namespace {

// The targets at each end of Y that try float32 first: a whole register tile.
constexpr Index kTrialTargets = 48;
// Up to this many, add_product() reads the targets where they lie, which is quicker than by strips.
constexpr Index kThinFeatures = 16;

// An offset or a common factor in X puts an operator's error along one direction. Its size then
// varies widely among targets, so that few object, and the probes may understate it for all alike.
double further_margin(Index n_probes) { return std::exp(-1.5 / std::sqrt(n_probes)); }

// Threads that work on strips would each wait for every page, so they take them by ranges first.
Matrix with_pages(Index rows, Index cols) {
  constexpr Index kPage = 512;
  Matrix matrix = uninitialised(rows, cols);
  parallel_ranges(matrix.size(), kPage, threads_for(matrix.size()),
                  [&](Index, Index begin, Index end) {
                    for (Index i = begin; i < end; i += kPage) matrix.data()[i] = 0;
                  });
  return matrix;
}

// The left factor in float32, and its probes in float64.
class SingleOperator {
 public:
  SingleOperator(const Matrix& left, CoefficientProbes probes)
      : left_(left),
        probes_(std::move(probes)),
        probes_of_left_(product(probes_.matrix(), left)),
        rounded_(left.rows(), float_row_stride(left.cols())) {
    prefer_huge_pages(rounded_.data(), rounded_.size() * sizeof(float));
    parallel_ranges(left.rows(), 1, threads_for(8.0 * left.size()),
                    [&](Index, Index begin, Index end) {
                      ArrayView(left.middleRows(begin, end - begin))
                          .copy_to(rounded_.data() + begin * rounded_.cols(), rounded_.cols());
                    });
  }

  // False if it had to do all the targets again.
  bool apply(const ArrayView& right, const double* origin, MatrixRef coef) const {
    const Matrix exact =
        BroadProduct{rounded_.leftCols(left_.cols()), probes_of_left_}.apply(right, origin, coef);
    const auto [found, allowed] = probes_.of(coef);
    const Indices doubtful =
        doubtful_columns(column_lengths(found - exact), further_margin(found.rows()) * allowed);
    if (doubtful.empty()) return true;
    if (std::ssize(doubtful) == right.cols) {
      BroadProduct{left_}.apply(right, origin, coef);
      return false;
    }
    Matrix some = take_columns(right.to_matrix(), doubtful), again(coef.rows(), some.cols());
    if (origin) some.rowwise() -= Vector(take_columns(Vector::Map(origin, right.cols), doubtful));
    BroadProduct{left_}.apply(some, nullptr, again);
    put_columns(again, doubtful, coef);
    return true;
  }

 private:
  const Matrix& left_;
  const CoefficientProbes probes_;
  const Matrix probes_of_left_;
  MatrixOf<float> rounded_;
};

}  // namespace

Vector means_of_targets(const Data& data) {
  const DataRows targets({data.x.block(0, 0, data.x.rows, 0), data.y, data.weights});
  return summarise(targets, true, Extent::none).mean().head(data.y.cols);
}

Solution apply_operator(const TargetOperator& map, const DataRows& rows, const Moments& moments) {
  const Index p = rows.n_features, k = rows.n_targets;
  Solution solution(0, k);
  solution.coef = with_pages(p, k);
  const double work = (p + 8.0) * map.left.cols() * k;
  if (p <= kThinFeatures && !moments.is_centred) {
    parallel_ranges(k, 8, threads_for(work), [&](Index, Index begin, Index end) {
      Matrix storage;
      auto coef = solution.coef.middleCols(begin, end - begin);
      for (Index j = 0; j < p; ++j) std::fill_n(coef.row(j).data(), coef.cols(), 0.0);
      add_product(1, map.left, map.right(begin, end - begin, storage), coef);
    });
    return solution;
  }
  const Vector of_x = moments.is_centred ? Vector(moments.mean().head(p)) : Vector(),
               of_y = moments.is_centred ? means_of_targets(rows.data()) : Vector();
  std::optional<SingleOperator> single;
  if (map.is_single) single.emplace(map.left, CoefficientProbes(rows, moments));
  const auto fit_strip = [&](Index first, Index count) {
    Matrix storage;
    const ArrayView right = map.right(first, count, storage);
    const double* const origin = map.is_centred ? of_y.data() + first : nullptr;
    auto coef = solution.coef.middleCols(first, count);
    const bool is_rounded = single && single->apply(right, origin, coef);
    if (!single) BroadProduct{map.left}.apply(right, origin, coef);
    if (moments.is_centred)
      solution.intercept.segment(first, count) = of_y.segment(first, count) - product(of_x, coef);
    return is_rounded;
  };
  // Targets may come in kinds, so the first say little of the last.
  const Index n_tried = std::min(k / 2, kTrialTargets);
  Index begin = 0, end = k;
  bool is_single = map.is_single;
  if (is_single) {
    begin = n_tried;
    is_single = fit_strip(0, n_tried);
  }
  if (is_single) {
    end = k - n_tried;
    is_single = fit_strip(end, n_tried);
  }
  if (!is_single) single.reset();
  for_each_strip(begin, end, work, [&](Index first, Index count) { fit_strip(first, count); });
  if (single) solution.methods = kFloat32;
  return solution;
}

}  // namespace ridgekit
