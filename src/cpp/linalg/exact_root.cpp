#include "linalg/exact_root.hpp"

#include "runtime/double_double.hpp"
#include "runtime/memory.hpp"
#include "runtime/parallel.hpp"

namespace ridgekit {
namespace {

using simd::kLanes;
using Wide = DoubleDouble<>;

Wide quotient(Wide numerator, Wide denominator) {
  const double rough = numerator.high / denominator.high;
  numerator.add_product(-rough, denominator);
  return Wide{rough, numerator.rounded() / denominator.high}.normalised();
}

template <class T>
RIDGEKIT_INLINE void subtract_wide_product(DoubleDouble<T> a, DoubleDouble<T> b,
                                           DoubleDouble<T>& from) {
  from.add_product(-a.high, b);
  from.low -= a.low * b.high;
}

// U = D L' of the permuted matrix, a row at a time. Rows are padded to whole vectors.
class WideElimination {
 public:
  explicit WideElimination(Index size)
      : high(zeros(size, size + kLanes)), low(zeros(size, size + kLanes)), rows_of(size) {}

  Wide at(Index i, Index j) const { return {high(i, j), low(i, j)}; }

  void swap_columns(Index a, Index b) {
    std::vector<int> rows;
    std::ranges::set_union(rows_of[a], rows_of[b], std::back_inserter(rows));
    for (const Index i : rows) {
      std::swap(high(i, a), high(i, b));
      std::swap(low(i, a), low(i, b));
    }
    std::swap(rows_of[a], rows_of[b]);
  }

  // Row j holds that of the matrix, from column j on.
  void eliminate_row(Index j) {
    std::vector<std::pair<Index, Wide>> terms;
    for (const Index i : rows_of[j]) terms.emplace_back(i, quotient(at(i, j), at(i, i)));
    const Index width = high.rows() - j;
    check_interrupt();
    parallel_ranges(width, kLanes, threads_for(40.0 * width * terms.size()),
                    [&](Index, Index begin, Index end) {
                      for (const auto& [i, factor] : terms) {
                        const DoubleDouble<simd::Vec> multiple{simd::splat(factor.high),
                                                               simd::splat(factor.low)};
                        for (Index c = j + begin; c < j + end; c += kLanes) {
                          DoubleDouble<simd::Vec> sum{simd::load(&high(j, c)),
                                                      simd::load(&low(j, c))};
                          subtract_wide_product(
                              multiple, {simd::load(&high(i, c)), simd::load(&low(i, c))}, sum);
                          simd::store(&high(j, c), sum.high);
                          simd::store(&low(j, c), sum.low);
                        }
                      }
                      for (Index c = j + begin; c < j + end; ++c) {
                        const Wide sum = at(j, c).normalised();
                        high(j, c) = sum.high;
                        low(j, c) = sum.low;
                      }
                    });
  }

  Matrix high, low;
  // The finished rows with an entry in each column, which are few for a banded matrix.
  std::vector<std::vector<int>> rows_of;
};

}  // namespace

ExactRoot::ExactRoot(ConstMatrixRef a, const Vector& scales, double tolerance) {
  const Index p = a.rows();
  // Powers of two bring the entries near 1 without rounding them.
  const Vector units = scales.unaryExpr(
      [](double scale) { return scale > 0 ? std::ldexp(1.0, -std::ilogb(scale)) : 0; });
  Indices order = index_range(p);
  std::vector<Wide> remaining(p);
  for (Index j = 0; j < p; ++j) remaining[j].high = a(j, j) * units[j] * units[j];
  // Of each place's diagonal entry, what the pivots so far leave.
  Vector shares(p);
  const auto update_share = [&](Index place) {
    const double scale = scales[order[place]] * units[order[place]];
    shares[place] = scale > 0 ? remaining[order[place]].rounded() / (scale * scale) : 0;
  };
  for (Index place = 0; place < p; ++place) update_share(place);
  WideElimination u(p);
  Index rank = 0;
  for (; rank < p; ++rank) {
    const Index pivot = std::max_element(&shares[rank], shares.data() + p) - shares.data();
    if (!(shares[pivot] > tolerance)) break;
    std::swap(order[rank], order[pivot]);
    std::swap(shares[rank], shares[pivot]);
    u.swap_columns(rank, pivot);
    for (Index c = rank; c < p; ++c)
      if (const double entry = a(order[rank], order[c]); entry != 0)
        u.high(rank, c) = entry * units[order[rank]] * units[order[c]];
    u.eliminate_row(rank);
    for (Index c = rank + 1; c < p; ++c) {
      if (u.high(rank, c) == 0) continue;
      subtract_wide_product(quotient(u.at(rank, c), u.at(rank, rank)), u.at(rank, c),
                            remaining[order[c]]);
      update_share(c);
      u.rows_of[c].push_back(rank);
    }
  }
  dependent.assign(order.begin() + rank, order.end());
  if (rank < p) remainder = shares.tail(p - rank).cwiseAbs().maxCoeff();
  u.low.resize(0, 0);
  rows = zeros(rank, p);
  for (Index i = 0; i < rank; ++i) {
    const double root = std::sqrt(u.high(i, i));
    for (Index c = i; c < p; ++c)
      if (u.high(i, c) != 0) rows(i, order[c]) = u.high(i, c) / root / units[order[c]];
  }
}

}  // namespace ridgekit
