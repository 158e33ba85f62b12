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
    if (noise_.size() == 1) {
      for (Index j = 0; j < d.size(); ++j)
        if (d[j] != 0) add_scaled(-d[j] * noise_(0), &gram_(j, 0), d.size(), whole_.data());
    } else {
      const auto by_feature = Matrix::Map(d.data(), gram_.rows(), noise_.rows());
      add_product(-1, gram_, product(by_feature, noise_),
                  Matrix::Map(whole_.data(), gram_.rows(), noise_.rows()));
    }
    if (penalty_)
      whole_ -= shift_ * penalty_->times(Matrix::Map(d.data(), d.size(), 1)).transpose();
    return whole_;
  }

  double focus(const Indices& working) override {
    sweeps_ = {block(working, 0), take_columns(whole_, working)};
    return BlockSweeps::cost(working.size());
  }

  double minus_gradient(Index place) const override { return sweeps_.minus_gradient[place]; }
  void move(Index place, double step) override { sweeps_.move(place, step); }

  // Both triangles are filled.
  Matrix block(const Indices& chosen, Index first) override {
    const Index m = std::ssize(chosen);
    if (first == 0)
      require_memory(3.0 * m * m, "the Gram matrix of the active coefficients", "use a larger l1");
    if (!penalty_ && noise_.size() == 1 && noise_(0) == 1) return take_block(gram_, chosen, first);
    Matrix found = uninitialised(m, m - first);
    for (Index a = 0; a < m; ++a)
      for (Index b = std::max(a, first); b < m; ++b)
        found(a, b - first) = entry(chosen[a], chosen[b]);
    mirror_upper(found.bottomRows(m - first));
    return found;
  }
  double block_cost(const Indices& chosen) const override {
    return kTakingCost * chosen.size() * chosen.size();
  }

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
  Vector at_zero_, whole_;
  BlockSweeps sweeps_;
};

}  // namespace

Matrix take_block(const Matrix& square, const Indices& chosen, Index first) {
  const Index m = std::ssize(chosen);
  Matrix found = uninitialised(m, m - first);
  for (Index a = 0; a < m; ++a)
    for (Index b = first; b < m; ++b) found(a, b - first) = square(chosen[a], chosen[b]);
  return found;
}

std::unique_ptr<Quadratic> quadratic_on_gram(const Matrix& gram, const Matrix& noise,
                                             const Penalty* penalty, double shift,
                                             Vector minus_gradient, double constant) {
  auto quadratic = std::make_unique<OnGram>(gram, noise, penalty, shift, std::move(minus_gradient));
  quadratic->constant = constant;
  return quadratic;
}

}  // namespace ridgekit
