#include "lasso/quadratic.hpp"
#include "linalg/product.hpp"
#include "runtime/memory.hpp"
#include "summary/sparse_summary.hpp"

namespace ridgekit {
namespace {

// The residuals are kept weighted and uncentred, so that a move touches only its column's entries.
class OnSparse final : public ResidualQuadratic {
 public:
  OnSparse(const DataRows& rows, bool centre)
      : summary(rows, centre),
        columns_(summary.x().by_columns()),
        targets_(summary.centred_targets()),
        is_weighted_((summary.weights.array() != 1).any()) {
    diagonal = (summary.squares - total() * summary.offset.cwiseAbs2()).cwiseMax(0);
  }

  void set_target(Index t, const Vector& prior_mean) override {
    y_ = targets_.col(t);
    if (prior_mean.size())
      y_ -= product(summary.x(), prior_mean.transpose()).transpose() -
            Vector::Constant(y_.size(), summary.offset.dot(prior_mean));
    constant = y_.cwiseAbs2().dot(summary.weights);
  }

  Moments moments() const override { return summary.moments(); }

  Vector restart(const Vector& d) override {
    residuals_ = y_.cwiseProduct(summary.weights);
    residual_sum_ = residuals_.sum();
    for (Index j = 0; j < d.size(); ++j)
      if (d[j] != 0) move_column(j, d[j]);
    Vector minus_gradient = -residual_sum_ * summary.offset;
    add_product(1, ArrayView(summary.x()).transposed(), residuals_.transpose(),
                Matrix::Map(minus_gradient.data(), minus_gradient.size(), 1));
    return minus_gradient;
  }

  double focus(const Indices& working) override {
    working_ = working;
    return 64.0 * (n_entries(working) + working.size());
  }

  double minus_gradient(Index place) const override {
    const Index j = working_[place], first = columns_.starts[j];
    return sparse_dot(columns_.indices + first, columns_.values + first,
                      columns_.starts[j + 1] - first, residuals_.data()) -
           summary.offset[j] * residual_sum_;
  }

  void move(Index place, double step) override { move_column(working_[place], step); }

  Matrix block(const Indices& chosen, Index first) override {
    const Vector offset = take_columns(summary.offset, chosen);
    Matrix gram = zeros(offset.size(), offset.size());
    add_sparse_gram(columns_.pick(chosen).transposed(y_.size()), summary.weights, gram);
    add_product(-total(), offset.transpose(), offset, gram, Part::upper);
    if (first == 0) return gram;
    return gram.rightCols(gram.cols() - first);
  }

  double block_cost(const Indices& chosen) const override {
    const double m = chosen.size(), entries = n_entries(chosen);
    return 16.0 * (m * m + entries * (8 + entries / y_.size()));
  }
  bool is_dense() const override { return false; }

  double misfit() const override {
    const auto weights = summary.weights.array();
    const Vector centred =
        residuals_ - residual_sum_ / total() * summary.of_targets.is_centred * summary.weights;
    return (weights > 0).select(centred.array() * weights.rsqrt(), 0).matrix().norm();
  }

  const SparseSummary summary;

 private:
  double total() const { return summary.of_targets.total_weight; }

  double n_entries(const Indices& chosen) const {
    double count = 0;
    for (const Index j : chosen) count += columns_.starts[j + 1] - columns_.starts[j];
    return count;
  }

  void move_column(Index j, double step) {
    const std::int32_t* const rows = columns_.indices;
    const double *const values = columns_.values, *const weights = summary.weights.data();
    double* const residuals = residuals_.data();
    const Index begin = columns_.starts[j], end = columns_.starts[j + 1];
    if (is_weighted_)
      for (Index e = begin; e < end; ++e) residuals[rows[e]] -= step * values[e] * weights[rows[e]];
    else
      for (Index e = begin; e < end; ++e) residuals[rows[e]] -= step * values[e];
    residual_sum_ -= step * total() * summary.offset[j];
  }

  const Compressed& columns_;
  Matrix targets_;
  const bool is_weighted_;
  Vector y_, residuals_;
  double residual_sum_ = 0;
  Indices working_;
};

}  // namespace

std::unique_ptr<ResidualQuadratic> quadratic_on_sparse(const DataRows& rows, bool centre) {
  auto quadratic = std::make_unique<OnSparse>(rows, centre);
  if (quadratic->summary.of_targets.n_samples == 0) return nullptr;
  return quadratic;
}

}  // namespace ridgekit
