#include "evidence/peak.hpp"

#include "linalg/product.hpp"
#include "linalg/triangular.hpp"
#include "runtime/errors.hpp"
#include "runtime/parallel.hpp"

namespace ridgekit {
namespace {

// Past this condition of R, its inverse keeps three digits or fewer.
constexpr double kNoiseConditionLimit = 1e13;

}  // namespace

Matrix Peak::noise_precision() const {
  const Vector norms = column_sums(triangle.cwiseAbs2()).cwiseSqrt();
  if (!(scaled_inverse_norm(triangle, norms, kNoiseConditionLimit) < kNoiseConditionLimit))
    throw BadInput(
        "X fits a combination of the targets almost exactly, so their noise precision is "
        "out of float64's reach; drop one of those columns of Y, fit an intercept if they have "
        "large means, or use per_target=True");
  const Matrix root = inverse_transposed(triangle);
  return n_free * product(root.transpose(), root);
}

Searches::Searches(Indices columns, bool is_per_target)
    : columns_(std::move(columns)),
      is_per_target_(is_per_target),
      peaks_(is_per_target ? columns_.size() : 1) {}

void Searches::try_route(double cost, Route route, Index most) {
  Indices open;
  for (Index s = 0; s < size() && std::ssize(open) < most; ++s)
    if (!peaks_[s]) open.push_back(s);
  if (!is_per_target_) {
    if (!open.empty()) peaks_[0] = route({0, std::ssize(columns_)});
    return;
  }
  // Whichever thread meets one first, the error is that of the first target.
  std::vector<std::string> errors(open.size());
  const auto search = [&](Index task) {
    try {
      peaks_[open[task]] = route({open[task], 1});
    } catch (const BadInput& error) {
      errors[task] = error.what();
    }
  };
  if (open.size() == 1)
    search(0);
  else
    parallel_for(std::ssize(open), threads_for(cost * open.size()), search);
  for (size_t task = 0; task < open.size(); ++task)
    if (!errors[task].empty())
      throw BadInput("for column " + std::to_string(columns_[open[task]]) + " of Y, " +
                     errors[task]);
}

void require_enough_rows(Index n_targets, Index n_free) {
  if (n_free < 1)
    throw BadInput(
        "the intercept and the unpenalised columns fit every row, which leaves none to learn "
        "from; penalise more of them");
  if (n_targets > n_free)
    throw BadInput("Y has " + std::to_string(n_targets) + " targets and only " +
                   std::to_string(n_free) +
                   " independent rows, too few to learn the noise precision; use per_target=True");
}

void require_independent_targets(const Matrix& triangle, const Vector& raw_norms,
                                 double threshold) {
  const double singular = 1 / (threshold * threshold);
  if (scaled_inverse_norm(triangle, raw_norms, singular) < singular) return;
  throw BadInput(triangle.rows() == 1
                     ? "the target is constant, or the unpenalised part of the model fits it "
                       "exactly, so its noise precision is infinite"
                     : "the targets are collinear or constant, so their noise precision is "
                       "infinite; drop the dependent columns of Y");
}

void throw_constant_design() {
  throw BadInput(
      "X does not vary where it is penalised, beyond what its unpenalised part fits, so the "
      "evidence does not depend on alpha");
}

}  // namespace ridgekit
