#include "validate/held_out.hpp"

#include "linalg/product.hpp"
#include "runtime/parallel.hpp"

namespace ridgekit {

HeldOut::HeldOut(Index n_scales, Index k)
    : squares(Vector::Zero(n_scales * k)), weights(Vector::Zero(k)) {}

void HeldOut::add(const Data& data, Index first, ConstMatrixRef errors) {
  const Index k = weights.size();
  const Matrix entry_weights = data.entry_weights(first, errors.rows());
  for (Index i = 0; i < errors.rows(); ++i) {
    const double *error = errors.row(i).data(), *weight = entry_weights.row(i).data();
    if (!has_non_finite(error, errors.cols())) {
      for (Index t = 0; t < k; ++t) weights[t] += weight[t];
      for (Index c = 0; c < errors.cols(); c += k)
        for (Index t = 0; t < k; ++t) squares[c + t] += weight[t] * error[c + t] * error[c + t];
      continue;
    }
    for (Index t = 0; t < k; ++t) {
      const auto own = errors.row(i)(Eigen::seq(t, errors.cols() - 1, k));
      if (weight[t] == 0 || own.hasNaN()) continue;
      weights[t] += weight[t];
      squares(Eigen::seq(t, errors.cols() - 1, k)) += weight[t] * own.cwiseAbs2();
    }
  }
}

void HeldOut::add(const HeldOut& other) {
  squares += other.squares;
  weights += other.weights;
  is_fitted |= other.is_fitted;
  is_rank_deficient |= other.is_rank_deficient;
  methods |= other.methods;
}

void HeldOut::put(const HeldOut& part, const Indices& targets) {
  put_columns(part.squares, path_columns(targets, squares.size() / weights.size(), weights.size()),
              squares);
  put_columns(part.weights, targets, weights);
  is_fitted |= part.is_fitted;
  is_rank_deficient |= part.is_rank_deficient;
  methods |= part.methods;
}

Matrix prediction_errors(const Data& data, Index first, Index count, const Solution& path) {
  Matrix errors = data.y.middle_rows(first, count)
                      .to_matrix()
                      .replicate(1, path.coef.cols() / data.n_targets());
  errors.rowwise() -= path.intercept;
  add_product(-1, data.x.middle_rows(first, count), path.coef, errors);
  return errors;
}

HeldOut score(const Data& data, const Solution& path) {
  constexpr Index kStep = 480;
  HeldOut sums(path.coef.cols() / data.n_targets(), data.n_targets());
  for (Index first = 0; first < data.n_samples(); first += kStep) {
    check_interrupt();
    sums.add(data, first,
             prediction_errors(data, first, std::min(kStep, data.n_samples() - first), path));
  }
  sums.note(path);
  return sums;
}

}  // namespace ridgekit
