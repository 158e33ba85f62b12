// The dual form for targets with their own rows. Each takes its block of one matrix X Λ⁻¹ X', and
// its weights only change the diagonal.
#include "linalg/product.hpp"
#include "runtime/memory.hpp"
#include "runtime/parallel.hpp"
#include "system/dual.hpp"
#include "system/own_batch.hpp"

namespace ridgekit {
namespace {

// Past this condition, the distance from the shared origin to a target's own rows may cost digits
// that refinement cannot restore.
constexpr double kOwnDualLimit = 1e8;

Vector prior_deviations(const Semidefinite& prior) {
  if (prior.is_identity()) return {};
  return Vector::NullaryExpr(prior.size(),
                             [&](Index j) { return 1 / std::sqrt(prior.diagonal(j)); });
}

class OwnDual final : public OwnForm {
 public:
  OwnDual(const Data& data, const Model& model)
      : OwnForm(data, model.fit_intercept, prior_deviations(model.feature_prior)),
        kernel(zeros(rows.rows, rows.rows)) {
    add_row_gram(rows.view(), kernel);
    const Vector origin = rows.scales.size() ? rows.origin.cwiseProduct(rows.scales) : rows.origin;
    raw_squares = 2 * (kernel.diagonal().maxCoeff<Eigen::PropagateNaN>() + origin.squaredNorm());
    // Centring leaves a null vector. With an intercept a solution sums to zero, so a constant
    // lifts that and changes nothing else.
    if (rows.is_centred) kernel.array() += kernel.diagonal().mean() / rows.rows;
  }

  void fit(OwnBatch& batch) const override;

  Matrix kernel;
  double raw_squares;  // a bound on those of any row, about zero
};

// The dual variables have a row for each sample, and the coefficients are those of the scaled X.
class DualBatch {
 public:
  DualBatch(const OwnDual& form, OwnBatch& batch)
      : form_(form),
        batch_(batch),
        x_(form.rows.view()),
        weights_(x_.rows, batch.targets.size()),
        y_(x_.rows, batch.targets.size()),
        dual_(zeros(y_.rows(), y_.cols())),
        samples_(batch.groups.size()),
        solved_ones_(batch.groups.size()) {}

  void fit() {
    batch_.targets.read(0, weights_, y_);
    batch_.targets.read(0, weights_, step_ = y_, &batch_.totals);
    Matrix& coef = batch_.solution.coef;
    const Vector& scales = form_.rows.scales;
    if (batch_.prior_mean.size()) {
      coef = batch_.prior_mean;
      if (scales.size()) coef = scales.cwiseInverse().asDiagonal() * coef;
    }
    step_ = y_;
    if (batch_.prior_mean.size()) add_product(-1, x_, coef, step_);
    intercept_step_.setZero(y_.cols());
    const double n = x_.rows;
    batch_.for_each_group(batch_.groups.size() * n * n * (n / 6 + 64),
                          [&](Index g, OwnBatch::Group& group) { start(g, group); });
    accept();
    batch_.refine_together([&] { return propose(); }, [&] { accept(); });
    if (scales.size()) coef = scales.asDiagonal() * coef;
    batch_.solution.methods |= kDual;
  }

 private:
  std::unique_ptr<CholeskyFactor> factorise(Index g, const OwnBatch::Group& group) {
    const double margin = 2 * rank_threshold(x_.rows, x_.cols);
    const double squares = form_.raw_squares * batch_.totals.weights[group.start];
    // A smaller shift is lost in the rounding of X, and the rank rule must decide.
    if (!(batch_.is_in_range(group) && group.shift > margin * margin * squares &&
          group.shift > kLeastSquare && squares < kGreatestSquare))
      return nullptr;
    Indices& samples = samples_[g];
    for (Index i = 0; i < x_.rows; ++i)
      if (weights_(i, group.start) > 0) samples.push_back(i);
    const Index n = std::ssize(samples);
    Matrix r = uninitialised(n, n);
    for (Index i = 0; i < n; ++i) {
      const double* row = &form_.kernel(samples[i], 0);
      std::fill_n(&r(i, 0), i, 0.0);
      for (Index j = i; j < n; ++j) r(i, j) = row[samples[j]];
      r(i, i) += group.shift / weights_(samples[i], group.start);
    }
    const Vector sizes = r.diagonal().cwiseSqrt();
    return sizes.allFinite() ? CholeskyFactor::of(std::move(r), sizes, kOwnDualLimit) : nullptr;
  }

  void start(Index g, OwnBatch::Group& group) {
    auto factor = factorise(g, group);
    group.is_served = bool(factor);
    if (factor && form_.rows.is_centred) {
      solved_ones_[g] = Matrix::Ones(std::ssize(samples_[g]), 1);
      factor->solve({}, solved_ones_[g]);
    }
    solve(g, factor.get());
    if (!factor) return;
    const double condition = factor->condition(group.shift);
    group.contraction = kEpsilon * condition;
    if (condition > kDirectLimit || batch_.prior_mean.size()) group.factor = std::move(factor);
  }

  // From the group's misfit to its step, which is zero without a factor and outside its rows.
  void solve(Index g, const Factor* factor) {
    const OwnBatch::Group& group = batch_.groups[g];
    auto own = step_.middleCols(group.start, group.size);
    auto of_intercept = intercept_step_.segment(group.start, group.size);
    Matrix solved = take_rows(own, samples_[g]);
    own.setZero();
    of_intercept.setZero();
    if (!factor) return;
    factor->solve({}, solved);
    if (form_.rows.is_centred) {
      // The intercept is what makes the dual variables sum to zero.
      of_intercept =
          (column_sums(solved) + column_sums(dual_.middleCols(group.start, group.size))) /
          solved_ones_[g].sum();
      solved -= solved_ones_[g].lazyProduct(of_intercept);
    }
    put_rows(solved, samples_[g], own);
  }

  Vector propose() {
    step_ = y_.rowwise() - batch_.solution.intercept;
    add_product(-1, x_, batch_.solution.coef, step_);
    Vector sizes = Vector::Zero(y_.cols());
    batch_.for_each_group(8.0 * y_.rows() * y_.size(), [&](Index g, OwnBatch::Group& group) {
      const Index end = group.factor ? group.start + group.size : 0;
      for (Index c = group.start; c < end; ++c)
        for (const Index i : samples_[g]) step_(i, c) -= group.shift / weights_(i, c) * dual_(i, c);
      solve(g, group.factor.get());
      for (Index c = group.start; c < end; ++c)
        sizes[c] = step_.col(c).norm() / (dual_.col(c).norm() + std::numeric_limits<double>::min());
    });
    return sizes;
  }

  void accept() {
    dual_ += step_;
    batch_.solution.intercept += intercept_step_;
    add_product(1, x_.transposed(), step_, batch_.solution.coef);
  }

  const OwnDual& form_;
  OwnBatch& batch_;
  const ArrayView x_;
  Matrix weights_, y_, dual_, step_;
  Vector intercept_step_;
  // For each group.
  std::vector<Indices> samples_;
  std::vector<Matrix> solved_ones_;
};

void OwnDual::fit(OwnBatch& batch) const { DualBatch(*this, batch).fit(); }

}  // namespace

std::unique_ptr<OwnForm> OwnForm::dual(const Data& data, const Model& model) {
  if (!model.has_proper_prior() || prior_mean_swamps(data, model.prior_mean)) return nullptr;
  return std::make_unique<OwnDual>(data, model);
}

}  // namespace ridgekit
