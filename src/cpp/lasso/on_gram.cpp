#include "lasso/quadratic.hpp"
#include "linalg/product.hpp"
#include "linalg/row_operations.hpp"
#include "runtime/memory.hpp"

namespace ridgekit {
namespace {

class OnGram final : public Quadratic {
 public:
  OnGram(const Matrix& gram, const Matrix& noise, const Penalty* penalty, double shift,
         Vector minus_gradient)
      : gram_(gram),
        noise_(noise),
        penalty_(penalty),
        shift_(shift),
        at_zero_(std::move(minus_gradient)) {
    diagonal = Vector::NullaryExpr(at_zero_.size(), [&](Index i) { return entry(i, i); });
  }

  Vector restart(const Vector& d) override {
    whole_ = at_zero_;
    const auto by_feature = Matrix::Map(d.data(), gram_.rows(), noise_.rows());
    add_product(-1, gram_, product(by_feature, noise_),
                Matrix::Map(whole_.data(), gram_.rows(), noise_.rows()));
    if (penalty_)
      whole_ -= shift_ * penalty_->times(Matrix::Map(d.data(), d.size(), 1)).transpose();
    return whole_;
  }

  double focus(const Indices& working) override {
    const Index m = std::ssize(working);
    require_memory(3.0 * m * m, "the Gram matrix of the active coefficients", "use a larger l1");
    block_ = uninitialised(m, m);
    for (Index a = 0; a < m; ++a)
      for (Index b = a; b < m; ++b) block_(a, b) = entry(working[a], working[b]);
    mirror_upper(block_);
    minus_gradient_ = take_columns(whole_, working);
    return 2.0 * m * m;
  }

  double minus_gradient(Index place) const override { return minus_gradient_[place]; }
  void move(Index place, double step) override {
    add_scaled(-step, &block_(place, 0), minus_gradient_.size(), minus_gradient_.data());
  }
  Matrix block(const Indices& places) const override {
    return take_columns(take_rows(block_, places), places);
  }
  double block_cost(Index m) const override { return 8.0 * m * m; }

 private:
  double entry(Index i, Index j) const {
    const Index k = noise_.rows();
    const double of_data =
        k == 1 ? gram_(i, j) * noise_(0) : gram_(i / k, j / k) * noise_(i % k, j % k);
    return penalty_ ? of_data + shift_ * (*penalty_)(i, j) : of_data;
  }

  const Matrix &gram_, &noise_;
  const Penalty* penalty_;
  double shift_;
  Vector at_zero_, whole_, minus_gradient_;
  Matrix block_;
};

}  // namespace

std::unique_ptr<Quadratic> quadratic_on_gram(const Matrix& gram, const Matrix& noise,
                                             const Penalty* penalty, double shift,
                                             Vector minus_gradient, double constant) {
  auto quadratic = std::make_unique<OnGram>(gram, noise, penalty, shift, std::move(minus_gradient));
  quadratic->constant = constant;
  return quadratic;
}

}  // namespace ridgekit
