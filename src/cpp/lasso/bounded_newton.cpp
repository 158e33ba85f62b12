#include "lasso/bounded_newton.hpp"

namespace ridgekit {
namespace {

// Each round drops a member. A face that loses more than this was wrong, and is left to the sweeps.
constexpr int kMostRounds = 64;
// Below this share of the step, the line search goes straight to the first bound.
constexpr double kShortestLength = 1e-3;

// Moves `at` by the best of a few lengths of the step, projected on the bounds.
void search_line(const FaceCholesky& factor, const Vector& step, double first_kink,
                 const Vector& least, const Vector& most, Vector& at, Vector& slope) {
  Vector best = at, best_image = Vector::Zero(at.size());
  double best_gain = 0;
  for (double length = 1;;
       length = length < kShortestLength ? first_kink : std::max(length / 3, first_kink)) {
    const Vector point = (at + length * step).cwiseMax(least).cwiseMin(most), change = point - at,
                 image = factor.times(change);
    if (const double gain = 2 * change.dot(slope) - image.squaredNorm(); gain > best_gain)
      std::tie(best, best_image, best_gain) = std::tie(point, image, gain);
    if (length <= first_kink) break;
  }
  at = best;
  slope -= factor.transposed_times(best_image);
}

}  // namespace

Vector bounded_newton(FaceCholesky& factor, Vector at, Vector slope, Vector least, Vector most) {
  Vector end(at.size());
  Indices open = index_range(at.size());
  for (int round = 0; round < kMostRounds && !open.empty(); ++round) {
    const Vector step = factor.solve(slope);
    double first_kink = 1;
    for (Index a = 0; a < step.size(); ++a)
      if (step[a] != 0)
        first_kink = std::min(first_kink, ((step[a] < 0 ? least[a] : most[a]) - at[a]) / step[a] *
                                              (1 + 4 * kEpsilon));
    if (first_kink == 1) at = (at + step).cwiseMax(least).cwiseMin(most);
    if (first_kink > 0 && first_kink < 1)
      search_line(factor, step, first_kink, least, most, at, slope);
    put_columns(at, open, end);
    if (first_kink == 1) break;
    Indices going = index_range(step.size());
    std::erase_if(going, [&](Index a) { return at[a] == (step[a] < 0 ? least[a] : most[a]); });
    if (going.size() == open.size()) break;
    factor.keep(going);
    for (Vector* values : {&at, &slope, &least, &most}) *values = take_columns(*values, going);
    for (Index& a : going) a = open[a];
    open = std::move(going);
  }
  return end;
}

}  // namespace ridgekit
