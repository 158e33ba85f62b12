#include "data/shifted_rows.hpp"
#include "data/subset.hpp"
#include "lasso/quadratic.hpp"
#include "linalg/product.hpp"
#include "linalg/row_operations.hpp"
#include "runtime/memory.hpp"
#include "runtime/parallel.hpp"

namespace ridgekit {
namespace {

// Keeps the weighted, centred columns that have been worked on, so that a sweep is contiguous.
class OnDense final : public ResidualQuadratic {
 public:
  OnDense(const DataRows& rows, Moments moments, Indices used, const Vector& weights)
      : moments_(std::move(moments)),
        used_(std::move(used)),
        subset_(Subset::of_rows(rows.data(), used_)),
        rows_(subset_.data, rows.targets()),
        origin_(moments_.origin.head(rows.n_features)),
        shifted_(subset_.data.x, origin_),
        roots_(take_columns(weights, used_).cwiseSqrt()),
        columns_(rows.n_features) {
    const Index p = rows.n_features;
    diagonal = moments_.centred_squares().head(p);
    // Products with X itself are faster, and lose little unless a mean swamps its column.
    const bool is_swamped =
        (moments_.raw_squares.head(p).array() > 1e6 * diagonal.array() && diagonal.array() > 0)
            .any();
    x_ = is_swamped ? ArrayView(shifted_) : subset_.data.x;
    level_ = is_swamped ? Vector(moments_.offset.head(p)) : Vector(moments_.mean().head(p));
  }

  void set_target(Index t, const Vector& prior_mean) override {
    const Index at = rows_.n_features + t;
    y_ = transpose_of(rows_.target_column(t));
    y_ = (y_.array() - moments_.origin[at]) - moments_.offset[at];
    if (prior_mean.size())
      y_ -= product(x_, prior_mean.transpose()).transpose() -
            Vector::Constant(y_.size(), level_.dot(prior_mean));
    y_.array() *= roots_.array();
    constant = y_.squaredNorm();
  }

  Moments moments() const override { return moments_; }

  Vector restart(const Vector& d) override {
    Indices active;
    for (Index j = 0; j < d.size(); ++j)
      if (d[j] != 0) active.push_back(j);
    gather(active);
    residuals_ = y_;
    for (const Index j : active) add_scaled(-d[j], columns_[j], y_.size(), residuals_.data());
    const Vector weighted = residuals_.cwiseProduct(roots_);
    Vector minus_gradient = -weighted.sum() * level_;
    add_product(1, x_.transposed(), weighted.transpose(),
                Matrix::Map(minus_gradient.data(), minus_gradient.size(), 1));
    for (const Index j : active) minus_gradient[j] = dot(columns_[j], residuals_.data(), y_.size());
    return (diagonal.array() > 0).select(minus_gradient, 0);
  }

  double focus(const Indices& working) override {
    gather(working_ = working);
    return 8.0 * y_.size() * working.size();
  }

  double minus_gradient(Index place) const override {
    return dot(columns_[working_[place]], residuals_.data(), y_.size());
  }
  void move(Index place, double step) override {
    add_scaled(-step, columns_[working_[place]], y_.size(), residuals_.data());
  }

  Matrix block(const Indices& places) const override {
    const Index m = std::ssize(places);
    Matrix columns = uninitialised(m, y_.size()), gram = zeros(m, m);
    for (Index a = 0; a < m; ++a)
      std::copy_n(columns_[working_[places[a]]], y_.size(), &columns(a, 0));
    add_product(1, columns, columns.transpose(), gram, Part::upper);
    return gram;
  }

  double block_cost(Index m) const override { return 0.25 * m * m * y_.size(); }
  double misfit() const override { return residuals_.norm(); }

 private:
  void gather(Indices wanted) {
    constexpr Index kStep = 16;
    std::erase_if(wanted, [&](Index j) { return columns_[j] != nullptr; });
    const Index n = roots_.size(), m = std::ssize(wanted);
    if (m == 0) return;
    require_memory(2.0 * m * n, "the active columns of X", "use a larger l1");
    Matrix& columns = store_.emplace_back(uninitialised(m, simd::padded(n)));
    parallel_ranges(n, kStep, threads_for(64.0 * m * n), [&](Index, Index begin, Index end) {
      for (Index first = begin; first < end; first += kStep) {
        check_interrupt();
        const Index count = std::min(kStep, end - first);
        subset_.data.x.middle_rows(first, count)
            .transposed()
            .copy_rows_to(wanted, &columns(0, first), columns.cols(), 1);
      }
      for (Index a = 0; a < m; ++a) {
        auto part = columns.row(a).segment(begin, end - begin).array();
        part = (part - origin_[wanted[a]] - moments_.offset[wanted[a]]) *
               roots_.segment(begin, end - begin).array();
      }
    });
    for (Index a = 0; a < m; ++a) columns_[wanted[a]] = &columns(a, 0);
  }

  Moments moments_;
  Indices used_, working_;
  Subset subset_;
  DataRows rows_;
  Vector origin_;
  ShiftedRows shifted_;
  ArrayView x_;
  Vector level_;  // the mean of x_
  Vector roots_, y_, residuals_;
  std::vector<Matrix> store_;
  std::vector<const double*> columns_;
};

}  // namespace

std::unique_ptr<ResidualQuadratic> quadratic_on_dense(const DataRows& rows, bool centre) {
  Moments moments = summarise(rows, centre, Extent::none);
  if (moments.n_samples == 0) return nullptr;
  const Vector weights = rows.all_weights();
  Indices used = index_range(rows.n_rows);
  if (rows.data().omit_nan) std::erase_if(used, [&](Index i) { return weights[i] == 0; });
  return std::make_unique<OnDense>(rows, std::move(moments), std::move(used), weights);
}

}  // namespace ridgekit
