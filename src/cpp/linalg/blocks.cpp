#include "linalg/blocks.hpp"

#include "runtime/parallel.hpp"

namespace ridgekit {
namespace {

using simd::kLanes;
using simd::Vec;

// Where one vector of a block's entries lies: in one row, or down a single column.
template <bool IsColumn>
struct Place {
  Index row, column, offset, count;

  Vec entries(const Matrix& block) const { return read(block.data() + offset); }
  Vec of_row(const Vector& values) const {
    return IsColumn ? read(values.data() + row) : simd::splat(values[row]);
  }
  Vec of_column(const Vector& values) const {
    return IsColumn ? simd::splat(values[0]) : simd::load(values.data() + column);
  }
  void put(Vec value, Matrix& block) const {
    simd::store_first(block.data() + offset, value, count);
  }
  Vec read(const double* from) const { return simd::load_first(from, count); }
};

// Calls visit(place) for all of a block, and returns the sums of its results down each column.
template <class Visit>
Vector for_each_place(const Matrix& block, const Visit& visit) {
  const Index width = block.cols(), n_parts = threads_for(16.0 * block.size());
  Matrix parts = Matrix::Zero(n_parts, width);
  parallel_ranges(block.rows(), 64, n_parts, [&](Index part, Index begin, Index end) {
    std::vector<Vec> sums(ceil_div(width, kLanes));
    if (width == 1) {
      Vec sum{};
      Index i = begin;
      for (; i + kLanes <= end; i += kLanes) sum += visit(Place<true>{i, 0, i, kLanes});
      if (i < end) sum += visit(Place<true>{i, 0, i, end - i});
      parts(part, 0) = simd::sum(sum);
      return;
    }
    for (Index i = begin; i < end; ++i)
      for (Index j = 0; j < width; j += kLanes)
        sums[j / kLanes] += visit(Place<false>{i, j, i * width + j, kLanes});
    for (Index j = 0; j < width; j += kLanes) simd::store(&parts(part, j), sums[j / kLanes]);
  });
  return column_sums(parts);
}

template <class Value>
void assign(Matrix& into, const Value& value) {
  for_each_place(into, [&](auto at) {
    at.put(value(at), into);
    return Vec{};
  });
}

}  // namespace

Vector column_dots(const Matrix& a, const Matrix& b) {
  return for_each_place(a, [&](auto at) { return at.entries(a) * at.entries(b); });
}

Vector weighted_row_sum(const Vector& factors, const Matrix& rows) {
  return for_each_place(rows, [&](auto at) { return at.of_row(factors) * at.entries(rows); });
}

Vector weighted_squares(const Vector& factors, const Matrix& rows) {
  return for_each_place(
      rows, [&](auto at) { return at.of_row(factors) * at.entries(rows) * at.entries(rows); });
}

void combine(const Vector& keep, const Vector& add, const Matrix& from, Matrix& into) {
  assign(into, [&](auto at) {
    return simd::fma(at.of_column(add), at.entries(from), at.of_column(keep) * at.entries(into));
  });
}

void scale_rows(const Vector& factors, const Matrix& from, const Vector& shift, Matrix& into) {
  into.resizeLike(from);
  assign(into,
         [&](auto at) { return at.of_row(factors) * (at.entries(from) - at.of_column(shift)); });
}

void add_scaled_rows(const Vector& factors, const Matrix& from, Matrix& into) {
  assign(into, [&](auto at) {
    return simd::fma(at.of_row(factors), at.entries(from), at.entries(into));
  });
}

void add_outer(const Vector& factors, const Vector& row, Matrix& into) {
  assign(into, [&](auto at) {
    return simd::fma(at.of_row(factors), at.of_column(row), at.entries(into));
  });
}

}  // namespace ridgekit
