#include "evidence/peak_rungs.hpp"

#include "factor/cholesky_factor.hpp"
#include "runtime/errors.hpp"
#include "system/evidence_plan.hpp"

namespace ridgekit {
namespace {

// Each gives the factor at the peak that its own kind of factor leads to.
class PeakRungs final : public Rungs {
 public:
  PeakRungs(MakeSurface on_gram, std::optional<MakeSurface> on_root, std::optional<Peak>& peak)
      : on_gram_(on_gram), on_root_(on_root), peak_(peak) {}

  Penalty penalty() const override { return Penalty(none_); }

  std::shared_ptr<const Factor> cholesky(double, double limit) override {
    const auto surface = on_gram_();
    std::optional<Peak> found = surface ? climb(*surface, limit) : std::nullopt;
    // A climb that stalls deserves a second try with more care.
    if (!found || !found->is_converged) return nullptr;
    peak_ = std::move(found);
    return peak_->factor = static_cast<const CholeskyFactor&>(*peak_->factor).judged();
  }

  Careful careful(double, double, const Problems*) override {
    peak_ = climb(*(*on_root_)(), kInfinity);
    if (!peak_) throw out_of_range("X or Y over the penalties", "too extreme");
    // It lacks the unpenalised columns, so no fit could use it.
    return {std::move(peak_->factor)};
  }

 private:
  const MakeSurface on_gram_;
  const std::optional<MakeSurface> on_root_;
  std::optional<Peak>& peak_;
  const Semidefinite none_{0};  // a surface adds the prior itself
};

}  // namespace

std::optional<Peak> peak_on_ladder(Form form, MakeSurface on_gram,
                                   std::optional<MakeSurface> on_root) {
  std::optional<Peak> peak;
  Ladder ladder(std::make_unique<PeakRungs>(on_gram, on_root, peak), peak_rules(form));
  if (on_root)
    ladder.climb(Vector::Ones(1), [](const Ladder::Rung&) { return true; });
  else
    ladder.cholesky(1);
  if (peak) peak->form = form;
  return peak;
}

}  // namespace ridgekit
