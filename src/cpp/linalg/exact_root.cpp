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

// A row with fewer than one entry in this many is kept as a list.
constexpr Index kPlacesPerListedEntry = 16;

// U = D L' of the permuted matrix, a row at a time.
class WideElimination {
 public:
  struct Listed {
    Index column;  // of the matrix as it was given
    Wide value;
  };

  explicit WideElimination(Index size)
      : order(index_range(size)),
        place_of_(order),
        rows_of_(size),
        high_(size + kLanes),
        low_(size + kLanes) {}

  // Of two columns that have yet to be pivots.
  void swap_places(Index a, Index b) {
    for (const Index i : full_rows_) {
      std::swap(rows_[i].high[a - i], rows_[i].high[b - i]);
      std::swap(rows_[i].low[a - i], rows_[i].low[b - i]);
    }
    std::swap(order[a], order[b]);
    std::swap(place_of_[order[a]], place_of_[order[b]]);
  }

  // Makes the next row from that of diag(units) A diag(units).
  void add_row(ConstMatrixRef a, const Vector& units) {
    const Index j = std::ssize(rows_), p = a.rows(), pivot = order[j];
    const double* const given = a.row(pivot).data();
    for (Index c = 0; c < p; ++c)
      if (given[c] != 0 && place_of_[c] >= j)
        high_[place_of_[c]] = given[c] * units[pivot] * units[c];
    subtract_earlier_rows(j);
    Row row;
    for (Index c = j; c < p; ++c) {
      if (high_[c] == 0 && low_[c] == 0) continue;
      const Wide sum = Wide{high_[c], low_[c]}.normalised();
      high_[c] = sum.high;
      low_[c] = sum.low;
      row.entries.push_back({order[c], sum});
      rows_of_[order[c]].push_back(static_cast<int>(j));
    }
    row.pivot = {high_[j], low_[j]};
    const bool is_full = std::ssize(row.entries) * kPlacesPerListedEntry > p - j;
    if (is_full) {
      row.high.assign(high_.begin() + j, high_.end());
      row.low.assign(low_.begin() + j, low_.end());
      full_rows_.push_back(j);
    }
    for (const Listed& entry : row.entries)
      high_[place_of_[entry.column]] = low_[place_of_[entry.column]] = 0;
    if (is_full) row.entries = std::vector<Listed>();
    rows_.push_back(std::move(row));
  }

  Wide pivot(Index i) const { return rows_[i].pivot; }
  Index place_of(Index column) const { return place_of_[column]; }

  // Calls visit(column, value) for the entries of row i that are not zero.
  template <class Visit>
  void for_each_entry(Index i, const Visit& visit) const {
    const Row& row = rows_[i];
    for (const Listed& entry : row.entries) visit(entry.column, entry.value);
    for (Index c = 0; c + kLanes < std::ssize(row.high); ++c)
      if (row.high[c] != 0) visit(order[i + c], Wide{row.high[c], row.low[c]});
  }

  Indices order;  // the column at each place

 private:
  // Either a list, or the values at the places from its own on, padded by a vector of zeros.
  struct Row {
    Wide pivot;
    std::vector<Listed> entries;
    std::vector<double> high, low;
  };

  void subtract_earlier_rows(Index j) {
    std::vector<std::pair<Index, Wide>> terms;
    for (const Index i : rows_of_[order[j]]) {
      const Row& row = rows_[i];
      if (!row.high.empty()) {
        terms.emplace_back(i, quotient({row.high[j - i], row.low[j - i]}, row.pivot));
        continue;
      }
      const Wide factor =
          quotient(std::ranges::find(row.entries, order[j], &Listed::column)->value, row.pivot);
      for (const Listed& entry : row.entries) {
        const Index c = place_of_[entry.column];
        if (c < j) continue;
        Wide sum{high_[c], low_[c]};
        subtract_wide_product(factor, entry.value, sum);
        high_[c] = sum.high;
        low_[c] = sum.low;
      }
    }
    const Index width = std::ssize(order) - j;
    check_interrupt();
    parallel_ranges(width, kLanes, threads_for(40.0 * width * terms.size()),
                    [&](Index, Index begin, Index end) {
                      for (const auto& [i, factor] : terms) {
                        const DoubleDouble<simd::Vec> multiple{simd::splat(factor.high),
                                                               simd::splat(factor.low)};
                        const double *const from_high = &rows_[i].high[j - i],
                                            *from_low = &rows_[i].low[j - i];
                        double *const high = &high_[j], *const low = &low_[j];
                        for (Index c = begin; c < end; c += kLanes) {
                          DoubleDouble<simd::Vec> sum{simd::load(high + c), simd::load(low + c)};
                          subtract_wide_product(
                              multiple, {simd::load(from_high + c), simd::load(from_low + c)}, sum);
                          simd::store(high + c, sum.high);
                          simd::store(low + c, sum.low);
                        }
                      }
                    });
  }

  Indices place_of_, full_rows_;
  std::vector<Row> rows_;
  // The finished rows with an entry in each column, which are few for a banded matrix.
  std::vector<std::vector<int>> rows_of_;
  std::vector<double> high_, low_;  // the row in the making, by place; otherwise zeros
};

// Pivoting fills in any band but a tridiagonal one. Only this many columns, evenly spread, and
// those at the end, are left to it: enough to pin the null space down with short vectors.
constexpr Index kPivotedInBand = 12;
// A smaller pivot among the others shows that they were not enough.
constexpr double kLeastShareInOrder = 1e-4;

Indices taken_in_order(Index size, Index bandwidth) {
  Indices columns;
  for (Index j = 0; bandwidth > 1 && j < size - bandwidth; ++j)
    if (j % ceil_div(size, kPivotedInBand) != 0) columns.push_back(j);
  return columns;
}

}  // namespace

ExactRoot::ExactRoot(ConstMatrixRef a, const Vector& scales, double tolerance, Index bandwidth) {
  const Index p = a.rows();
  // Powers of two bring the entries near 1 without rounding them.
  const Vector units = scales.unaryExpr(
      [](double scale) { return scale > 0 ? std::ldexp(1.0, -std::ilogb(scale)) : 0; });
  WideElimination u(p);
  const Indices& order = u.order;
  std::vector<Wide> remaining(p);
  for (Index j = 0; j < p; ++j) remaining[j].high = a(j, j) * units[j] * units[j];
  // Of each place's diagonal entry, what the pivots so far leave.
  Vector shares(p);
  const auto update_share = [&](Index place) {
    const double scale = scales[order[place]] * units[order[place]];
    shares[place] = scale > 0 ? remaining[order[place]].rounded() / (scale * scale) : 0;
  };
  for (Index place = 0; place < p; ++place) update_share(place);
  Index rank = 0;
  for (const Indices in_order = taken_in_order(p, bandwidth); rank < p; ++rank) {
    const bool is_in_order = rank < std::ssize(in_order);
    const Index pivot = is_in_order ? u.place_of(in_order[rank])
                                    : std::find(&shares[rank], shares.data() + p,
                                                shares.tail(p - rank).maxCoeff()) -
                                          shares.data();
    if (is_in_order && !(shares[pivot] > kLeastShareInOrder)) {
      *this = ExactRoot(a, scales, tolerance);
      return;
    }
    if (pivot == p || !(shares[pivot] > tolerance)) break;
    std::swap(shares[rank], shares[pivot]);
    u.swap_places(rank, pivot);
    u.add_row(a, units);
    u.for_each_entry(rank, [&](Index column, Wide entry) {
      subtract_wide_product(quotient(entry, u.pivot(rank)), entry, remaining[column]);
      update_share(u.place_of(column));
    });
  }
  dependent.assign(order.begin() + rank, order.end());
  if (rank < p) remainder = shares.tail(p - rank).cwiseAbs().maxCoeff();
  rows = zeros(rank, p);
  for (Index i = 0; i < rank; ++i) {
    const double root = std::sqrt(u.pivot(i).high);
    u.for_each_entry(
        i, [&](Index column, Wide entry) { rows(i, column) = entry.high / root / units[column]; });
  }
}

}  // namespace ridgekit
