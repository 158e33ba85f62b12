#include "factor/rungs.hpp"

#include "factor/cholesky_factor.hpp"
#include "factor/qr_factor.hpp"
#include "factor/spectral_factor.hpp"

namespace ridgekit {

std::shared_ptr<const Factor> DesignRungs::shared(double anchor, double limit) {
  return SpectralFactor::of(design_.moments(), penalty_, anchor, limit);
}

bool DesignRungs::serves(const Factor& shared, double shift, double limit) const {
  return shared.condition(shift) <= std::min(limit, rank_limit(design_.moments(), penalty_, shift));
}

std::shared_ptr<const Factor> DesignRungs::cholesky(double shift, double limit) {
  return CholeskyFactor::of(design_.moments(), penalty_, shift, limit);
}

Rungs::Careful DesignRungs::careful(double shift, const Columns* fitted) {
  const auto factor = std::make_shared<QrFactor>(design_, penalty_, shift, fitted);
  return {factor, fitted ? &factor->coefficients() : nullptr};
}

std::shared_ptr<const Factor> DesignRungs::widened(const Factor& careful, double shift) {
  // Only a diagonal penalty is sure to keep the rank as it grows.
  if (careful.method != kQr || shift == 0 || !penalty_.is_diagonal()) return nullptr;
  return SpectralFactor::anchored(static_cast<const QrFactor&>(careful).triangle(),
                                  careful.amplification(shift), penalty_, shift);
}

}  // namespace ridgekit
