#include "factor/rungs.hpp"

#include "factor/cholesky_factor.hpp"
#include "factor/qr_factor.hpp"
#include "factor/rounded_factor.hpp"
#include "factor/spectral_factor.hpp"
#include "factor/woodbury_factor.hpp"

namespace ridgekit {

std::shared_ptr<const Factor> SummaryRungs::shared(double anchor, double limit) {
  if (summary_.moments().products.rows() == 0) return nullptr;
  return SpectralFactor::of(summary_.moments(), penalty_, anchor, limit);
}

bool SummaryRungs::serves(const Factor& shared, double shift, double limit) const {
  return shared.condition(shift) <=
         std::min(limit, rank_limit(summary_.moments(), penalty_, shift));
}

std::shared_ptr<const Factor> SummaryRungs::cholesky(double shift, double limit) {
  if (summary_.moments().is_rounded) return RoundedFactor::of(summary_.moments(), penalty_, shift);
  if (summary_.is_provisional()) return WoodburyFactor::of(summary_, penalty_, shift);
  return CholeskyFactor::of(summary_.moments(), penalty_, shift, limit);
}

Rungs::Careful SummaryRungs::careful(double shift, const Problems* fitted) {
  const auto factor = std::make_shared<QrFactor>(summary_, penalty_, shift, fitted);
  return {factor, fitted ? &factor->coefficients() : nullptr};
}

std::shared_ptr<const Factor> SummaryRungs::widened(const Factor& careful, double shift) {
  // Only a diagonal penalty is sure to keep the rank as it grows.
  if (careful.method != kQr || shift == 0 || !penalty_.is_diagonal()) return nullptr;
  return SpectralFactor::anchored(static_cast<const QrFactor&>(careful).triangle(),
                                  careful.amplification(shift), penalty_, shift);
}

}  // namespace ridgekit
