#include "factor/ladder.hpp"

#include <ranges>

#include "factor/cholesky_factor.hpp"
#include "linalg/cholesky.hpp"

namespace ridgekit {
namespace {

// A careful factor is widened for at least this many shifts, each within this multiple of its own.
// The ratio adds to the amplification.
constexpr Index kLeastWidenedShifts = 3;
constexpr double kWidestRatio = 1e6;

}  // namespace

std::vector<Indices> group_by_shift(const Vector& shifts) {
  Indices order = index_range(shifts.size());
  std::vector<Indices> groups;
  if ((shifts.array() == shifts[0]).all()) {
    groups.push_back(std::move(order));
    return groups;
  }
  std::ranges::stable_sort(order, {}, [&](Index c) { return shifts[c]; });
  for (const Index c : order) {
    if (groups.empty() || shifts[groups.back()[0]] != shifts[c]) groups.emplace_back();
    groups.back().push_back(c);
  }
  return groups;
}

const Factor* Ladder::kept(double shift) const {
  for (const auto& [own_shift, factor] : kept_ | std::views::reverse)
    if (own_shift == shift) return factor.get();
  return nullptr;
}

void Ladder::keep(double shift, std::shared_ptr<const Factor> factor) {
  if (rules_.keeps_factors) kept_.emplace_back(shift, std::move(factor));
}

bool Ladder::offer(double shift, std::shared_ptr<const Factor> factor) {
  if (!rungs_->serves(*factor, shift, rules_.gram_limit)) return false;
  kept_.emplace_back(shift, std::move(factor));
  return true;
}

const Factor* Ladder::shared(double anchor) {
  if (!spectral_) spectral_ = rungs_->shared(anchor, rules_.gram_limit);
  return spectral_.get();
}

void Ladder::try_spectral(Climb& climb, double limit) {
  std::vector<Indices>& groups = climb.groups;
  if (!has_tried_spectral_) {
    shared(climb.shifts[groups[groups.size() / 2][0]]);
    has_tried_spectral_ = true;
  }
  if (!spectral_) return;
  const auto is_served = [&](const Indices& group) {
    return rungs_->serves(*spectral_, climb.shifts[group[0]], limit);
  };
  const auto served = std::ranges::stable_partition(groups, std::not_fn(is_served));
  Indices columns;
  for (const Indices& group : served) columns.insert(columns.end(), group.begin(), group.end());
  std::ranges::sort(columns);
  if (!columns.empty() && climb.use({*spectral_, columns, nullptr}))
    groups.erase(served.begin(), served.end());
}

bool Ladder::try_cholesky(const Climb& climb, const Indices& group) {
  const double shift = climb.shifts[group[0]];
  if (const Factor* known = kept(shift))
    return known->method == kCholesky && climb.use({*known, group, nullptr});
  auto factor = rungs_->cholesky(shift, rules_.gram_limit);
  if (!factor || !climb.use({*factor, group, nullptr})) return false;
  keep(shift, std::move(factor));
  return true;
}

// The least shift is the likeliest to fail, and once it has, the exact matrix serves the others
// too.
bool Ladder::try_rounded(Climb& climb) {
  std::vector<Indices>& groups = climb.groups;
  if (rules_.shares_shifts) try_spectral(climb, rules_.gram_limit);
  while (!groups.empty() && try_cholesky(climb, groups[0])) groups.erase(groups.begin());
  if (!groups.empty()) make_exact();
  return groups.empty();
}

void Ladder::make_exact() {
  if (!rungs_->is_rounded()) return;
  spectral_.reset();
  has_tried_spectral_ = false;
  kept_.clear();
  rungs_->make_exact();
}

bool Ladder::try_careful(const Climb& climb, const Indices& group, const Problems* fitted) {
  const double shift = climb.shifts[group[0]];
  const Factor* const known = kept(shift);
  const bool is_known = known && known->method != kCholesky;
  if (is_known && !fitted) return climb.use({*known, group, nullptr});
  const auto own = fitted ? std::optional(fitted->subset(group)) : std::nullopt;
  auto [factor, coefficients] = rungs_->careful(shift, own ? &*own : nullptr);
  const bool is_served = climb.use({*factor, group, coefficients});
  if (!is_known) keep(shift, std::move(factor));
  return is_served;
}

std::vector<Indices> Ladder::climb(const Vector& shifts, Use use, const Problems* fitted) {
  Climb climb{shifts, use, group_by_shift(shifts)};
  if (rungs_->is_rounded() && try_rounded(climb)) return {};
  if (rules_.shares_shifts) try_spectral(climb, rules_.gram_limit);
  std::erase_if(climb.groups, [&](const Indices& group) {
    return try_cholesky(climb, group) || try_careful(climb, group, fitted);
  });
  return std::move(climb.groups);
}

const Factor* Ladder::cholesky(double shift) {
  make_exact();
  if (const Factor* known = kept(shift)) return known->method == kCholesky ? known : nullptr;
  auto factor = rungs_->cholesky(shift, rules_.gram_limit);
  return factor ? kept_.emplace_back(shift, std::move(factor)).second.get() : nullptr;
}

Inverse Ladder::inverse_on(const Rung& rung, const Vector& shifts) const {
  Inverse inverse = rung.factor.inverse(rungs_->penalty(), take_columns(shifts, rung.columns));
  inverse.columns = rung.columns;
  return inverse;
}

std::vector<Inverse> Ladder::inverses(const Vector& shifts) {
  make_exact();
  std::vector<Inverse> found;
  const auto use = [&](const Rung& rung) {
    found.push_back(inverse_on(rung, shifts));
    return true;
  };
  Climb climb{shifts, use, group_by_shift(shifts)};
  if (rules_.shares_shifts) try_spectral(climb, rules_.gram_limit);
  const std::vector<Indices>& groups = climb.groups;
  for (size_t next = 0; next < groups.size();) {
    const Indices& group = groups[next++];
    if (try_cholesky(climb, group)) continue;
    const double shift = shifts[group[0]];
    const auto end = std::find_if(groups.begin() + next, groups.end(), [&](const Indices& other) {
      return shifts[other[0]] > kWidestRatio * shift;
    });
    const auto widen = [&](const Rung& rung) {
      const bool pays = end - groups.begin() - Index(next) + 1 >= kLeastWidenedShifts;
      const auto wide = pays ? rungs_->widened(rung.factor, shift) : nullptr;
      if (!wide) return use(rung);
      Indices columns = group;
      for (; groups.begin() + next != end; ++next)
        columns.insert(columns.end(), groups[next].begin(), groups[next].end());
      std::ranges::sort(columns);
      return use({*wide, columns, nullptr});
    };
    try_careful({shifts, widen, {}}, group, nullptr);
  }
  return found;
}

std::vector<Inverse> Ladder::shared_inverse(const Vector& shifts, double limit) {
  make_exact();
  std::vector<Inverse> found;
  const auto use = [&](const Rung& rung) {
    found.push_back(inverse_on(rung, shifts));
    return true;
  };
  Climb climb{shifts, use, group_by_shift(shifts)};
  try_spectral(climb, limit);
  return found;
}

std::vector<Indices> split_by_refinement(const Ladder::Rung& rung, const Vector& shifts) {
  std::vector<Indices> parts(2);
  for (const Index c : rung.columns)
    parts[rung.factor.condition(shifts[c]) > kDirectLimit].push_back(c);
  std::erase(parts, Indices());
  return parts;
}

GramRoot::GramRoot(Summary& summary, double limit, Ladder* own) {
  const Index p = summary.moments().n_features;
  const Semidefinite identity(p);
  Ladder fresh(summary, Penalty(identity), {limit, false, false});
  // Rows are read for their triangle only after Cholesky has failed.
  const bool has_failed = summary.source() && summary.has_triangle();
  const Factor* const factor = has_failed ? nullptr : (own ? *own : fresh).cholesky(0);
  if (factor && factor->condition(0) <= limit) {
    condition = factor->condition(0);
    r = static_cast<const CholeskyFactor*>(factor)->r;
    zero_below_diagonal(r);
  } else {
    r = summary.triangle().r.topLeftCorner(p, p);
  }
}

GramRoot::GramRoot(Matrix upper, const Vector& norms, double limit, FunctionRef<Matrix()> by_qr)
    : r(std::move(upper)) {
  if (const double found = cholesky_with_condition(r, norms, limit); found <= limit) {
    condition = found;
    zero_below_diagonal(r);
  } else {
    r = by_qr();
  }
}

}  // namespace ridgekit
