#include "data/shifted_rows.hpp"
#include "data/subset.hpp"
#include "lasso/quadratic.hpp"
#include "linalg/product.hpp"
#include "linalg/row_operations.hpp"
#include "runtime/memory.hpp"
#include "runtime/parallel.hpp"

namespace ridgekit {
namespace {

// A sweep on residuals waits on memory: this many multiply-adds for each value of its columns.
constexpr double kResidualSweepCost = 8;
// The sweeps that a working set is expected to need, and the Newton step or check that ends them.
constexpr double kExpectedSweeps = 32;

// Columns that lie apart in memory, as the rows of one matrix.
class ListedColumns final : public LazyMatrix {
 public:
  ListedColumns(const std::vector<const double*>& columns, std::span<const Index> chosen, Index n)
      : LazyMatrix(std::ssize(chosen), n), columns_(columns), chosen_(chosen) {}

  void copy_block(Index row, Index col, MatrixRef out) const override {
    for (Index a = 0; a < out.rows(); ++a)
      std::copy_n(columns_[chosen_[row + a]] + col, out.cols(), &out(a, 0));
  }

 private:
  const std::vector<const double*>& columns_;
  std::span<const Index> chosen_;
};

// Keeps the weighted, centred columns that have been worked on, and the Gram matrix of the latest
// of them. Sweeps use that or the residuals, whichever costs less.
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
        columns_(rows.n_features),
        place_in_gram_(rows.n_features, -1) {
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
    if (prior_mean.size()) {
      // A constant column predicts only rounding, however large it is.
      const Vector mean = (diagonal.array() > 0).select(prior_mean, 0);
      y_ -=
          product(x_, mean.transpose()).transpose() - Vector::Constant(y_.size(), level_.dot(mean));
    }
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
    const double m = working.size(), on_residuals = kResidualSweepCost * y_.size() * m;
    sweeps_.reset();
    if (block_cost(working) + kExpectedSweeps * BlockSweeps::cost(m) >
            kExpectedSweeps * on_residuals ||
        !fits_in_memory(4 * m * m))
      return on_residuals;
    Vector slopes = Vector::NullaryExpr(std::ssize(working),
                                        [&](Index place) { return minus_gradient(place); });
    sweeps_ = {block(working, 0), std::move(slopes)};
    return BlockSweeps::cost(m);
  }

  double minus_gradient(Index place) const override {
    if (sweeps_) return sweeps_->minus_gradient[place];
    return dot(columns_[working_[place]], residuals_.data(), y_.size());
  }
  void move(Index place, double step) override {
    if (sweeps_) return sweeps_->move(place, step);
    add_scaled(-step, columns_[working_[place]], y_.size(), residuals_.data());
  }

  Matrix block(const Indices& chosen, Index first) override {
    if (n_outside_gram(chosen) > 0) move_gram_to(chosen);
    return take_block(gram_, places_in_gram(chosen), first);
  }

  double block_cost(const Indices& chosen) const override {
    const double m = chosen.size(), added = n_outside_gram(chosen);
    return 0.5 * added * (m - added / 2) * y_.size() + kTakingCost * m * m;
  }
  double misfit() const override { return residuals_.norm(); }

 private:
  Index n_outside_gram(const Indices& chosen) const {
    return std::ranges::count_if(chosen, [&](Index j) { return place_in_gram_[j] < 0; });
  }
  Indices places_in_gram(Indices chosen) const {
    for (Index& j : chosen) j = place_in_gram_[j];
    return chosen;
  }

  // Only the products with columns that are new to it are computed.
  void move_gram_to(Indices chosen) {
    gather(chosen);
    const Index m = std::ssize(chosen), added = n_outside_gram(chosen), kept = m - added;
    require_memory(3.0 * m * m, "the Gram matrix of the active coefficients", "use a larger l1");
    std::ranges::stable_partition(chosen, [&](Index j) { return place_in_gram_[j] >= 0; });
    Matrix gram = zeros(m, m);
    const Indices places = places_in_gram(chosen);
    for (Index a = 0; a < kept; ++a)
      for (Index b = a; b < kept; ++b) gram(a, b) = gram_(places[a], places[b]);
    const ListedColumns listed(columns_, chosen, y_.size());
    const ArrayView fresh = ArrayView(listed).middle_rows(kept, added);
    add_product(1, ArrayView(listed).middle_rows(0, kept), fresh.transposed(),
                gram.topRightCorner(kept, added));
    add_row_gram(fresh, gram.bottomRightCorner(added, added));
    mirror_upper(gram);
    gram_ = std::move(gram);
    std::ranges::fill(place_in_gram_, -1);
    for (Index a = 0; a < m; ++a) place_in_gram_[chosen[a]] = a;
  }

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
  Matrix gram_;
  Indices place_in_gram_;  // or -1
  std::optional<BlockSweeps> sweeps_;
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
