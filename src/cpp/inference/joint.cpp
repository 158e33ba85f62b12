// The members of Covariance that concern several coefficients together: draws and the whole matrix.
#include "data/row_noise.hpp"
#include "inference/covariance.hpp"
#include "linalg/product.hpp"
#include "runtime/errors.hpp"
#include "runtime/memory.hpp"
#include "runtime/parallel.hpp"

namespace ridgekit {
namespace {

void put_flattened(const Matrix& values, Index column, Matrix& into) {
  into.col(column) = Eigen::VectorXd::Map(values.data(), values.size());
}

Matrix draw_dual_column(const CovariancePart& part, Index c, ConstMatrixRef normals,
                        bool with_intercept) {
  const DualCovariance& dual = *part.dual;
  const Index p = dual.x.cols, n_free = part.origin.size();
  const Matrix penalised = dual.draw(c, normals.rightCols(dual.n_normals()));
  Matrix amounts =
      normals.leftCols(part.root.rows()) * part.variances.col(c).cwiseSqrt().asDiagonal();
  add_product(-1, penalised, dual.regressions.transpose(), amounts);
  const Matrix free = product(amounts, part.root);
  Matrix draws = uninitialised(normals.rows(), p + with_intercept);
  draws.leftCols(p) = penalised;
  put_columns(free.leftCols(n_free), dual.free_features, draws);
  if (with_intercept)
    draws.col(p) = free.col(n_free) - product(free.leftCols(n_free), part.origin.transpose()) -
                   product(penalised, dual.origin.transpose());
  return draws;
}

}  // namespace

void Covariance::require_joint() const {
  if (!is_proper())
    throw BadInput(
        "the design is rank-deficient, so some coefficients have infinite variance; drop dependent "
        "columns or penalise them");
  if (robust && std::max(scales.size(), n_targets) > 1)
    throw BadInput(
        "robust errors are for each target alone, so there is no covariance of several; fit the "
        "targets apart");
  if (link == Link::unknown)
    throw BadInput(
        "the noise between targets is estimated only for up to 1,000 targets that share their rows "
        "and weights; give noise_precision or noise_covariance, or fit the targets apart");
}

Index Covariance::n_normals(const CovariancePart& part) const {
  if (part.dual) return part.root.rows() + part.dual->n_normals();
  const Index n_mixed = part.of_data.cols() + part.of_prior.cols();
  return n_mixed + part.root.rows() - part.of_data.rows() +
         (unseen ? n_features : part.diagonal.size());
}

Sandwich Covariance::whole_sandwich() const {
  return is_dual() ? robust->of_duals[0].expanded(parts[0]) : robust->sandwiches[0];
}

Index Covariance::n_normals() const {
  require_joint();
  if (robust && is_dual())
    return robust->subtracts() ? n_features + 1 : robust->of_duals[0].n_sums();
  if (robust) {
    const Sandwich& own = robust->sandwiches[0];
    return own.is_square() ? own.root.rows() : n_features + 1;
  }
  if (link == Link::shared_normals) return n_normals(parts[0]);
  Index count = 0;
  for (const CovariancePart& part : parts) count += n_normals(part) * part.variances.cols();
  return count;
}

Matrix Covariance::draw_column(const CovariancePart& part, Index c, ConstMatrixRef normals,
                               bool with_intercept) const {
  check_interrupt();
  Matrix draws = part.dual ? draw_dual_column(part, c, normals, with_intercept)
                           : draw_primal_column(part, c, normals, with_intercept);
  if (with_intercept && part.removed.size())
    draws.rightCols(1) -= product(draws.leftCols(n_features), part.removed.transpose());
  return draws;
}

Matrix Covariance::draw_primal_column(const CovariancePart& part, Index c, ConstMatrixRef normals,
                                      bool with_intercept) const {
  const Index p = n_features, n_data = part.of_data.cols(), n_prior = part.of_prior.cols();
  const Index n_mixed = part.of_data.rows(), n_plain = part.root.rows() - n_mixed;
  Matrix amounts = zeros(normals.rows(), part.root.rows());
  amounts.rightCols(n_plain) = normals.middleCols(n_data + n_prior, n_plain) *
                               part.variances.col(c).tail(n_plain).cwiseSqrt().asDiagonal();
  if (n_mixed > 0) {
    // The error is the inverse times the gradients of the data's noise and of the prior's.
    auto mixed = amounts.leftCols(n_mixed);
    add_product(1, normals.leftCols(n_data), part.of_data.transpose(), mixed);
    add_product(std::sqrt(shifts[part.columns[c]]), normals.middleCols(n_data, n_prior),
                part.of_prior.transpose(), mixed);
    mixed *= part.variances.col(c).head(n_mixed).asDiagonal();
  }
  Matrix draws = product(amounts, part.root.leftCols(p + with_intercept));
  const auto add_level = [&](ConstMatrixRef slopes, const Vector& origin) {
    if (with_intercept) draws.col(p) -= product(slopes, origin.transpose());
  };
  add_level(draws.leftCols(p), part.origin);
  if (part.diagonal.size()) {
    const Matrix own = normals.rightCols(p) * part.diagonal.cwiseSqrt().asDiagonal();
    draws.leftCols(p) += own;
    add_level(own, part.origin + part.offset);
  }
  if (!unseen) return draws;
  Matrix outside = normals.rightCols(p);
  unseen->project(outside);
  outside *= (std::sqrt(unseen->variances[part.columns[c]]) * unseen->scales).asDiagonal();
  draws.leftCols(p) += outside;
  add_level(outside, unseen->origin);
  return draws;
}

Matrix Covariance::loadings(const CovariancePart& part, Index c, bool with_intercept) const {
  return draw_column(part, c, Matrix::Identity(n_normals(part), n_normals(part)), with_intercept);
}

Matrix Covariance::draw(ConstMatrixRef normals, bool with_intercept) const {
  require_joint();
  if (robust) return scales[0] * whole_sandwich().draw(normals, with_intercept);
  const Index height = n_features + with_intercept, k = scales.size(), size = normals.rows();
  Matrix correlated;
  if (link == Link::estimated_noise) {
    const Matrix root = precision_root(noise_covariance);
    const Index width = n_normals(parts[0]);
    correlated = zeros(size, k * width);
    for (Index i = 0; i < size; ++i)
      add_product(1, root.transpose(), Matrix::Map(normals.row(i).data(), root.rows(), width),
                  Matrix::Map(&correlated(i, 0), k, width));
  }
  Matrix draws = uninitialised(size * height, k);
  Index used = 0;
  for (const CovariancePart& part : parts) {
    const Index width = n_normals(part);
    for (Index c = 0; c < part.variances.cols(); ++c) {
      const ConstMatrixRef own =
          link == Link::estimated_noise
              ? ConstMatrixRef(correlated.middleCols(part.columns[c] * width, width))
              : ConstMatrixRef(normals.middleCols(used, width));
      put_flattened(draw_column(part, c, own, with_intercept), part.columns[c], draws);
      if (link == Link::independent) used += width;
    }
  }
  if (mixing.size())
    draws = product(draws, mixing);
  else if (link != Link::estimated_noise)
    draws *= scales.asDiagonal();
  draws.resize(size, height * k);
  return spread(std::move(draws));
}

Matrix Covariance::dense_of_linked(Index height, bool with_intercept) const {
  const Index k = scales.size(), width = n_normals(parts[0]);
  Matrix root = uninitialised(width * height, k), whole = zeros(height * k, height * k);
  for (const CovariancePart& part : parts)
    for (Index c = 0; c < part.variances.cols(); ++c)
      put_flattened(loadings(part, c, with_intercept), part.columns[c], root);
  root.resize(width, height * k);
  add_product(1, root.transpose(), root, whole, Part::upper);
  for (Index i = 0; i < height && link == Link::estimated_noise; ++i)
    for (Index j = i; j < height; ++j)
      whole.block(i * k, j * k, k, k).array() *= noise_covariance.array();
  return whole;
}

Matrix Covariance::dense_of_independent(Index height, bool with_intercept) const {
  const Index k = scales.size();
  Matrix by_column = uninitialised(height * height, k), whole = zeros(height * k, height * k);
  for (const CovariancePart& part : parts) {
    for (Index c = 0; c < part.variances.cols(); ++c) {
      const Matrix root = loadings(part, c, with_intercept);
      put_flattened(product(root.transpose(), root), part.columns[c], by_column);
    }
  }
  for (Index i = 0; i < height; ++i) {
    check_interrupt();
    for (Index t = 0; t < k; ++t) {
      auto row = Matrix::Map(&whole(i * k + t, 0), height, k);
      const auto own = by_column.middleRows(i * height, height);
      if (mixing.size())
        add_product(1, Matrix(own * mixing.col(t).asDiagonal()), mixing, row);
      else
        row.col(t) = own.col(t) * (scales[t] * scales[t]);
    }
  }
  return whole;
}

Matrix Covariance::dense(bool with_intercept) const {
  require_joint();
  if (robust) {
    Matrix whole = whole_sandwich().dense(with_intercept);
    whole *= scales[0] * scales[0];
    return whole;
  }
  const Index height = n_features + with_intercept, k = scales.size();
  const double side = double(height) * std::max(k, n_targets), width = n_normals(parts[0]);
  require_memory((places.empty() ? 1 : 2) * side * side + width * (side + 2 * width),
                 "the covariance matrix",
                 "use coef_std, predict_std or sample, which do not form it");
  Matrix whole = link == Link::independent ? dense_of_independent(height, with_intercept)
                                           : dense_of_linked(height, with_intercept);
  mirror_upper(whole);
  if (places.empty()) return whole;
  whole = transpose_of(spread(std::move(whole)));
  return spread(std::move(whole));
}

}  // namespace ridgekit
