#include "factor/rungs.hpp"

#include "factor/cholesky_factor.hpp"
#include "factor/qr_factor.hpp"
#include "factor/rounded_factor.hpp"
#include "factor/spectral_factor.hpp"
#include "factor/woodbury_factor.hpp"
#include "linalg/cholesky.hpp"

namespace ridgekit {
namespace {

// This share of its diagonal is within a Gram matrix's rounding, and gives a singular one a root.
constexpr double kRootJitter = 8 * kEpsilon;
// Beside greater squares, the floor of that jitter is rounding too.
constexpr double kFaintColumn = kLeastSquare / kEpsilon;
// With fewer rows for each feature, QR of the rows costs little more than a try without them.
constexpr Index kLeastRowsForGramRoot = 4;

std::unique_ptr<Summary> with_root_of_gram(const Moments& moments) {
  const Index p = moments.n_features, k = moments.n_targets;
  for (const double jitter : {0.0, kRootJitter}) {
    Matrix r = moments.products.topRows(p);
    r.diagonal() += (jitter * moments.summed_squares.head(p)).cwiseMax(kLeastSquare);
    if (!cholesky(r.leftCols(p))) continue;
    zero_below_diagonal(r);
    solve_upper_transposed(r.leftCols(p), r.rightCols(k));
    return std::make_unique<Summary>(moments, Triangle{std::move(r), Vector::Zero(k)});
  }
  return nullptr;
}

}  // namespace

std::shared_ptr<const Factor> SummaryRungs::shared(double anchor, double limit) {
  if (summary_.moments().products.rows() == 0) return nullptr;
  auto factor = SpectralFactor::of(summary_.moments(), penalty_, anchor, limit);
  if (!factor && !is_provisional()) failed_anchor_ = anchor;
  return factor;
}

bool SummaryRungs::serves(const Factor& shared, double shift, double limit) const {
  return shared.condition(shift) <=
         std::min(limit, rank_limit(summary_.moments(), penalty_, shift));
}

std::shared_ptr<const Factor> SummaryRungs::cholesky(double shift, double limit) {
  if (summary_.moments().is_rounded) return RoundedFactor::of(summary_.moments(), penalty_, shift);
  if (summary_.is_provisional()) return WoodburyFactor::of(summary_, penalty_, shift);
  if (shift == failed_anchor_) return nullptr;
  return CholeskyFactor::of(summary_.moments(), penalty_, shift, limit);
}

// A full penalty with a very large shift rounds the data away when it is added to their Gram
// matrix. The fault is then the sum's, so QR can start from that matrix's root and need not read
// the rows.
Rungs::Careful SummaryRungs::from_gram_root(double shift, double limit, const Problems* fitted) {
  const Moments& moments = summary_.moments();
  const Index p = moments.n_features;
  if (penalty_.is_diagonal() || shift == 0 || summary_.has_triangle() ||
      moments.n_samples < kLeastRowsForGramRoot * p)
    return {};
  // A column that is not there must be held by the penalty.
  for (Index j = 0; j < p; ++j)
    if (const double squares = moments.summed_squares[j];
        squares < kFaintColumn && (squares > 0 || shift * penalty_.diagonal(j) < kFaintColumn))
      return {};
  if (!rooted_) rooted_ = with_root_of_gram(moments);
  if (!*rooted_) return {};
  const auto factor = std::make_shared<QrFactor>(**rooted_, penalty_, shift, fitted);
  factor->inherited = scaled_inverse_norm(factor->triangle(),
                                          moments.summed_squares.head(p).cwiseSqrt(), kDirectLimit);
  if (factor->is_singular() || !(factor->inherited <= std::min(limit, kVarianceLimit))) return {};
  // Without its coefficients, a fit is refined.
  return {factor, fitted && factor->inherited <= kDirectLimit ? &factor->coefficients() : nullptr};
}

Rungs::Careful SummaryRungs::careful(double shift, double limit, const Problems* fitted) {
  if (Careful found = from_gram_root(shift, limit, fitted); found.factor) return found;
  if (fitted) return reflecting(nullptr, shift, *fitted);
  return {std::make_shared<QrFactor>(summary_, penalty_, shift)};
}

Rungs::Careful SummaryRungs::reflecting(Summary* targets, double shift, const Problems& fitted) {
  const auto factor =
      std::make_shared<QrFactor>(targets ? *targets : summary_, penalty_, shift, &fitted);
  return {factor, &factor->coefficients()};
}

std::shared_ptr<const Factor> SummaryRungs::widened(const Factor& factor, double shift) {
  // Only a diagonal penalty is sure to keep the rank as it grows.
  if (factor.is_singular() || shift == 0 || !penalty_.is_diagonal()) return nullptr;
  return SpectralFactor::anchored(factor.method == kQr
                                      ? Matrix(static_cast<const QrFactor&>(factor).triangle())
                                      : static_cast<const CholeskyFactor&>(factor).r,
                                  factor.amplification(shift), penalty_, shift);
}

}  // namespace ridgekit
