#include "solve/inverse.hpp"

#include "linalg/column_basis.hpp"
#include "linalg/product.hpp"
#include "linalg/qr.hpp"
#include "linalg/triangular.hpp"
#include "runtime/memory.hpp"
#include "solve/pencil.hpp"
#include "solve/primal.hpp"

namespace ridgekit {
namespace {

// Takes from `groups` the shifts that the eigenvectors serve.
std::optional<Inverse> spectral_inverse(const Moments& moments, const Penalty& penalty,
                                        const Vector& shifts, double limit,
                                        std::vector<Indices>& groups) {
  const auto pencil = Pencil::reduce(moments, penalty, shifts[groups[groups.size() / 2][0]], limit);
  if (!pencil) return {};
  Inverse inverse{};
  inverse.amplification =
      pencil->take_served(moments, penalty, shifts, limit, groups, inverse.columns);
  if (inverse.columns.empty()) return {};
  Pencil::Spectrum spectrum = pencil->spectrum();
  const Index m = std::ssize(inverse.columns);
  inverse.root = std::move(spectrum.root);
  inverse.null.resize(0, moments.n_features);
  inverse.variances.resize(moments.n_features, m);
  inverse.log_determinant.resize(m);
  inverse.prior_share.resize(m);
  for (Index c = 0; c < m; ++c) {
    const Vector prior = shifts[inverse.columns[c]] * spectrum.prior, total = spectrum.data + prior;
    inverse.variances.col(c) = total.cwiseInverse();
    inverse.log_determinant[c] = spectrum.log_determinant + total.array().log().sum();
    inverse.prior_share[c] = prior.cwiseQuotient(total).sum();
  }
  return inverse;
}

Inverse triangular_inverse(Design& design, const Penalty& penalty, double shift, double limit,
                           Indices columns) {
  const Index p = design.moments().n_features, m = std::ssize(columns);
  Inverse inverse{};
  inverse.null.resize(0, p);
  const auto invert = [&](ConstMatrixRef r) {
    inverse.root = inverse_transposed(r);
    inverse.log_determinant.setConstant(m, log_gram_determinant(r));
  };
  if (const auto cholesky = checked_cholesky(design.moments(), penalty, shift, limit)) {
    invert(cholesky->r);
    inverse.amplification = cholesky->condition;
  } else {
    const QrFactor factor(design, penalty, shift, Matrix(p, 0));
    inverse.amplification = factor.condition();
    if (const auto basis = basis_if_deficient(factor, design.moments())) {
      invert(basis->triangle());
      Matrix root = zeros(basis->rank(), p);
      put_columns(inverse.root, basis->basis(), root);
      inverse.root = std::move(root);
      inverse.null = basis->null_rows(factor.raw_norms);
    } else {
      invert(factor.triangle());
    }
  }
  inverse.variances.setOnes(inverse.root.rows(), m);
  inverse.prior_share.setConstant(m, shift > 0 ? shift * penalty.trace(inverse.root) : 0);
  inverse.columns = std::move(columns);
  return inverse;
}

}  // namespace

std::vector<Inverse> inverses(Design& design, const Penalty& penalty, const Vector& shifts,
                              double limit, size_t few) {
  std::vector<Indices> groups = group_by_shift(shifts);
  std::vector<Inverse> found;
  if (groups.size() > few)
    if (auto shared = spectral_inverse(design.moments(), penalty, shifts, limit, groups))
      found.push_back(std::move(*shared));
  require_memory((groups.size() + 2.0) * penalty.size() * penalty.size(),
                 "an inverse for each distinct alpha", "use fewer alphas or features");
  for (Indices& group : groups) {
    const double shift = shifts[group[0]];
    found.push_back(triangular_inverse(design, penalty, shift, limit, std::move(group)));
  }
  return found;
}

Matrix Inverse::quadratic_forms(const ArrayView& rows) const {
  Matrix along = product(rows, root.transpose());
  along = along.cwiseAbs2();
  return product(along, variances);
}

}  // namespace ridgekit
