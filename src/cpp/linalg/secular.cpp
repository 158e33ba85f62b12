// The eigenvalues are the roots of the secular function f(x) = 1 + sum z_i^2 / (pole_i - x), which
// has one above each pole.
#include "linalg/secular.hpp"

#include "runtime/memory.hpp"
#include "runtime/parallel.hpp"
#include "runtime/simd.hpp"

namespace ridgekit {
namespace {

// Interpolation takes about four steps. Past this many, bisection makes sure of an end.
constexpr int kMostInterpolations = 30;
constexpr Index kRootsPerTask = 32;

// Kept as an offset from the nearest pole, so that its distance to every pole has full precision.
struct SecularRoot {
  double pole, offset;
};

struct SecularTerms {
  double sum, slope;
};

SecularTerms sum_terms(const double* poles, const double* weights, Index count, SecularRoot x) {
  simd::Vec sums{}, slopes{};
  Index i = 0;
  for (; i + simd::kLanes <= count; i += simd::kLanes) {
    const simd::Vec inverse = 1 / (simd::load(poles + i) - x.pole - x.offset);
    const simd::Vec term = simd::load(weights + i) * inverse;
    sums += term;
    slopes = simd::fma(term, inverse, slopes);
  }
  SecularTerms terms{simd::sum(sums), simd::sum(slopes)};
  for (; i < count; ++i) {
    const double inverse = 1 / (poles[i] - x.pole - x.offset), term = weights[i] * inverse;
    terms.sum += term;
    terms.slope += term * inverse;
  }
  return terms;
}

// A pole of the model of f: how far it lies above x, and its share of the slope at x.
struct ModelPole {
  double distance, slope;
};

// The root of the model, a constant plus two poles, that has this value at `offset` from the first.
// It lies between the poles, or above both.
double model_root(double offset, double value, ModelPole own, ModelPole other, bool is_above) {
  const double constant = value - own.distance * own.slope - other.distance * other.slope;
  // Of constant t^2 - a t + b, without cancellation.
  const auto root = [&](double a, double b) {
    const double radical = (is_above ? 1 : -1) * std::sqrt(std::abs(a * a - 4 * b * constant));
    return a * radical >= 0 ? (a + radical) / (2 * constant) : 2 * b / (a - radical);
  };
  const double both = own.distance * other.distance;
  const double stepped =
      offset + root((own.distance + other.distance) * value - both * (own.slope + other.slope),
                    both * value);
  if (stepped / offset > 0.125) return stepped;
  // A step that ends close to the pole cancels, so measure from the pole.
  const double gap = other.distance - own.distance, weight = own.slope * offset * offset;
  return root(constant * gap + weight + other.slope * other.distance * other.distance,
              weight * gap);
}

SecularRoot secular_root(const Vector& poles, const Vector& weights, Index position) {
  const Index size = poles.size();
  if (size == 1) return {poles[0], weights[0]};
  const bool is_last = position == size - 1;
  Index own = position, other = is_last ? position - 1 : position + 1;
  double offset = is_last ? weights.sum() : (poles[other] - poles[own]) / 2;
  double inner = 0, outer = 2 * offset;  // bounds on the offset's magnitude
  bool has_exact_weight = true;
  double previous = 0;
  for (int step = 0;; ++step) {
    const SecularRoot x{poles[own], offset};
    const SecularTerms below = sum_terms(poles.data(), weights.data(), own, x),
                       above = sum_terms(poles.data() + own + 1, weights.data() + own + 1,
                                         size - own - 1, x);
    const double term = -weights[own] / offset, value = 1 + below.sum + above.sum + term;
    if (std::abs(value) <= 2 * kEpsilon * (1 - below.sum + above.sum + std::abs(term))) return x;
    if (step == 0 && !is_last && value < 0) {
      std::swap(own, other);
      offset = -offset;
    }
    (value * offset > 0 ? outer : inner) = std::abs(offset);

    ModelPole near{-offset, weights[own] / (offset * offset)};
    ModelPole far{poles[other] - poles[own] - offset, 0};
    if (step == 0) {
      far.slope = weights[other] / (far.distance * far.distance);
    } else {
      // The poles behind the nearest count with either it or the other. Slow progress swaps them.
      if (step > 1 && value / previous > 0.1) has_exact_weight = !has_exact_weight;
      far.slope = other > own ? above.slope : below.slope;
      (has_exact_weight ? far : near).slope += other > own ? below.slope : above.slope;
    }
    previous = value;

    const double sign = std::copysign(1.0, offset);
    double next = sign * model_root(offset, value, near, far, is_last);
    if (next == sign * offset && step > 0) return x;
    if (!(inner < next && next < outer) || step > kMostInterpolations)
      next = inner > 0 ? std::sqrt(inner * outer) : outer / 16;
    if (!(inner < next && next < outer)) return {poles[own], offset};
    offset = sign * next;
  }
}

}  // namespace

RankOneEigensystem rank_one_eigensystem(const Vector& poles, const Vector& z,
                                        const Indices& order) {
  const Index size = poles.size(), n_threads = threads_for(32.0 * size * size);
  const auto for_each_root = [&](const auto& body) {
    parallel_blocks(size, kRootsPerTask, n_threads, [&](Index first, Index count) {
      for (Index j = first; j < first + count; ++j) body(j);
    });
  };
  const Vector weights = z.cwiseAbs2();
  Vector origins(size), offsets(size);
  for_each_root([&](Index j) {
    const SecularRoot root = secular_root(poles, weights, j);
    origins[j] = root.pole;
    offsets[j] = root.offset;
  });

  // Gu and Eisenstat: the rounded roots are exact for a slightly different z, and the eigenvectors
  // from that one are orthogonal however close the roots lie.
  Vector ordered_poles(size), exact_z(size);
  for_each_root([&](Index c) {
    const Index i = order[c];
    ordered_poles[c] = poles[i];
    const auto ratios = [&](Index first, Index count) {
      return ((origins.segment(first, count).array() - poles[i] +
               offsets.segment(first, count).array()) /
              (poles.segment(first, count).array() - poles[i]))
          .prod();
    };
    const double square =
        (origins[i] - poles[i] + offsets[i]) * ratios(0, i) * ratios(i + 1, size - i - 1);
    exact_z[c] = std::copysign(std::sqrt(square), z[i]);
  });

  RankOneEigensystem system{origins + offsets, uninitialised(size, size)};
  for_each_root([&](Index j) {
    auto row = system.rows.row(j);
    row = exact_z.array() / (ordered_poles.array() - origins[j] - offsets[j]);
    row *= 1 / row.norm();
  });
  return system;
}

}  // namespace ridgekit
