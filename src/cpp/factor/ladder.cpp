#include "factor/ladder.hpp"

#include <ranges>

#include "factor/cholesky_factor.hpp"
#include "linalg/cholesky.hpp"

namespace ridgekit {
namespace {

// A factor is widened for at least this many shifts, each within this multiple of its own.
// The ratio adds to the amplification.
constexpr Index kLeastWidenedShifts = 3;
constexpr double kWidestRatio = 1e6;

bool is_cholesky(const std::shared_ptr<const Factor>& factor) {
  return factor && factor->method == kCholesky;
}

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

std::optional<Matrix> Ladder::Kept::coefficients_for(const Problems& problems) const {
  const Matrix& mean = problems.prior_mean;
  if (!coefficients || problems.rotation.size() || mean.rows() != solved.prior_mean.rows())
    return {};
  Indices places;
  for (const Index target : problems.targets) {
    const auto found = std::lower_bound(solved.targets.begin(), solved.targets.end(), target);
    if (found == solved.targets.end() || *found != target) return {};
    places.push_back(found - solved.targets.begin());
  }
  if (mean.size() && mean != take_columns(solved.prior_mean, places)) return {};
  return take_columns(*coefficients, places);
}

const Ladder::Kept* Ladder::kept(double shift) const {
  for (const Kept& known : kept_ | std::views::reverse)
    if (known.shift == shift) return &known;
  return nullptr;
}

void Ladder::keep(double shift, std::shared_ptr<const Factor> factor) {
  kept_.push_back({shift, std::move(factor)});
}

bool Ladder::offer(double shift, std::shared_ptr<const Factor> factor) {
  if (!rungs_->serves(*factor, shift, rules_.gram_limit)) return false;
  keep(shift, std::move(factor));
  return true;
}

void Ladder::set_rules(const Rules& rules) {
  rules_ = rules;
  for (Kept& known : kept_)
    if (is_cholesky(known.factor) && known.factor->condition(known.shift) > rules.gram_limit)
      known.factor.reset();
}

const Factor* Ladder::shared(double anchor) {
  if (!spectral_) spectral_ = rungs_->shared(anchor, rules_.gram_limit);
  return spectral_.get();
}

Indices Ladder::spectral_columns(const Vector& shifts, const std::vector<Indices>& groups,
                                 double limit) {
  if (!has_tried_spectral_) {
    shared(shifts[groups[groups.size() / 2][0]]);
    has_tried_spectral_ = true;
  }
  Indices columns;
  for (const Indices& group : groups)
    if (spectral_ && rungs_->serves(*spectral_, shifts[group[0]], limit))
      columns.insert(columns.end(), group.begin(), group.end());
  std::ranges::sort(columns);
  return columns;
}

void Ladder::try_spectral(Climb& climb) {
  if (!rules_.shares_shifts) return;
  const Indices columns = spectral_columns(climb.shifts, climb.groups, rules_.gram_limit);
  if (columns.empty() || !climb.use({*spectral_, columns, nullptr})) return;
  std::erase_if(climb.groups, [&](const Indices& group) {
    return std::ranges::binary_search(columns, group[0]);
  });
}

bool Ladder::try_cholesky(const Climb& climb, const Indices& group) {
  const double shift = climb.shifts[group[0]];
  if (const Kept* known = kept(shift))
    return is_cholesky(known->factor) && climb.use({*known->factor, group, nullptr});
  auto factor = rungs_->cholesky(shift, rules_.gram_limit);
  if (!factor || !climb.use({*factor, group, nullptr})) return false;
  if (keeps(shift)) keep(shift, std::move(factor));
  return true;
}

// The least shift is the likeliest to fail, and once it has, the exact matrix serves the others
// too.
bool Ladder::try_provisional(Climb& climb) {
  std::vector<Indices>& groups = climb.groups;
  try_spectral(climb);
  while (!groups.empty() && try_cholesky(climb, groups[0])) groups.erase(groups.begin());
  if (!groups.empty()) make_exact();
  return groups.empty();
}

void Ladder::make_exact() {
  if (!rungs_->is_provisional()) return;
  spectral_.reset();
  has_tried_spectral_ = false;
  kept_.clear();
  rungs_->make_exact();
}

// `fitted` has just the group's problems.
bool Ladder::try_careful(const Climb& climb, const Indices& group, const Problems* fitted,
                         Summary* other_targets) {
  const double shift = climb.shifts[group[0]];
  const Problems* const own = other_targets ? nullptr : fitted;
  const auto serves = [&](const Rungs::Careful& made) {
    return made.factor && climb.use({*made.factor, group, made.coefficients});
  };
  if (const Kept* known = kept(shift); known && known->factor && !is_cholesky(known->factor)) {
    const auto coefficients = own ? known->coefficients_for(*own) : std::nullopt;
    if (serves({known->factor, coefficients ? &*coefficients : nullptr})) return true;
  } else {
    const Rungs::Careful made = rungs_->careful(shift, rules_.gram_limit, own);
    if (keeps(shift)) {
      const bool may_recur = made.coefficients && own->rotation.size() == 0;
      kept_.push_back(may_recur ? Kept{shift, made.factor, made.coefficients, *own}
                                : Kept{shift, made.factor});
    }
    if (serves(made)) return true;
  }
  return fitted && serves(rungs_->reflecting(other_targets, shift, *fitted));
}

std::vector<Indices> Ladder::climb(const Vector& shifts, Use use, const Problems* fitted,
                                   Summary* other_targets) {
  Climb climb{shifts, use, group_by_shift(shifts)};
  if (rungs_->is_provisional() && try_provisional(climb)) return {};
  try_spectral(climb);
  std::erase_if(climb.groups, [&](const Indices& group) {
    if (try_cholesky(climb, group)) return true;
    const auto own = fitted ? std::optional(fitted->subset(group)) : std::nullopt;
    return try_careful(climb, group, own ? &*own : nullptr, other_targets);
  });
  return std::move(climb.groups);
}

const Factor* Ladder::cholesky(double shift) {
  make_exact();
  if (!kept(shift)) keep(shift, rungs_->cholesky(shift, rules_.gram_limit));
  const auto& factor = kept(shift)->factor;
  return is_cholesky(factor) ? factor.get() : nullptr;
}

Inverse Ladder::inverse_on(const Factor& factor, const Indices& columns,
                           const Vector& shifts) const {
  Inverse inverse = factor.inverse(rungs_->penalty(), take_columns(shifts, columns));
  inverse.columns = columns;
  return inverse;
}

std::vector<Inverse> Ladder::inverses(const Vector& shifts, const Problems* expected) {
  make_exact();
  std::vector<Inverse> found;
  const auto use = [&](const Rung& rung) {
    found.push_back(inverse_on(rung.factor, rung.columns, shifts));
    return true;
  };
  Climb climb{shifts, use, group_by_shift(shifts)};
  try_spectral(climb);
  const std::vector<Indices>& groups = climb.groups;
  for (size_t next = 0; next < groups.size();) {
    const Indices& group = groups[next++];
    const double shift = shifts[group[0]];
    const auto widen = [&](const Rung& rung) {
      // Widening adds twice the ratio to the condition, which Cholesky must keep within the limit.
      const double room = rules_.shares_shifts * (rules_.gram_limit - rung.factor.condition(shift)),
                   ratio = rung.factor.is_orthogonal() ? kWidestRatio
                                                       : std::min(kWidestRatio, room / 2);
      const auto end = std::find_if(groups.begin() + next, groups.end(), [&](const Indices& other) {
        return !(shifts[other[0]] <= ratio * shift);
      });
      const bool pays = end - groups.begin() - Index(next) + 1 >= kLeastWidenedShifts;
      const auto wide = pays ? rungs_->widened(rung.factor, shift) : nullptr;
      if (!wide) return use(rung);
      Indices columns = group;
      for (; groups.begin() + next != end; ++next)
        columns.insert(columns.end(), groups[next].begin(), groups[next].end());
      std::ranges::sort(columns);
      return use({*wide, columns, nullptr});
    };
    const Climb widening{shifts, widen, {}};
    if (!try_cholesky(widening, group)) try_careful(widening, group, expected);
  }
  return found;
}

std::vector<Inverse> Ladder::shared_inverse(const Vector& shifts, double limit) {
  make_exact();
  std::vector<Inverse> found;
  const Indices columns = spectral_columns(shifts, group_by_shift(shifts), limit);
  if (!columns.empty()) found.push_back(inverse_on(*spectral_, columns, shifts));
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
