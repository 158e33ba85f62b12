#include "linalg/probes.hpp"

#include <array>

#include "runtime/simd.hpp"

namespace ridgekit {
namespace {

constexpr double kMostDoubtfulShare = 0.25;

struct ProbeEntry {
  Index probe;
  double factor;
};

// The finaliser of SplitMix64.
std::uint64_t scrambled(std::uint64_t bits) {
  bits = (bits + 1) * 0x9E3779B97F4A7C15;
  bits = (bits ^ bits >> 30) * 0xBF58476D1CE4E5B9;
  bits = (bits ^ bits >> 27) * 0x94D049BB133111EB;
  return bits ^ bits >> 31;
}

// The factors differ in size too, so that the errors of equal rows cannot cancel.
std::array<ProbeEntry, 2> entries_of(Index row, Index n_probes) {
  const std::uint64_t bits = scrambled(row), half = n_probes / 2;
  const auto entry = [&](std::uint64_t own, Index first) -> ProbeEntry {
    const double size = 0.55 + 0.3 * double(own >> 1 & 0x7FFF) * 0x1p-15;
    return {first + Index((own >> 16 & 0xFFFF) * half >> 16), own & 1 ? size : -size};
  };
  return {entry(bits, 0), entry(bits >> 32, half)};
}

template <class Scalar>
void add_row_probes(const ArrayView& rows, Index first, MatrixRef probes, const double* scales) {
  using namespace simd;
  const Index whole = rows.cols / kLanes * kLanes, rest = rows.cols - whole;
  for (Index i = 0; i < rows.rows; ++i) {
    const auto [one, other] = entries_of(first + i, probes.rows());
    const double scale = scales ? scales[i] : 1;
    const auto* row = reinterpret_cast<const Scalar*>(rows.data + i * rows.row_stride);
    double *a = &probes(one.probe, 0), *b = &probes(other.probe, 0);
    const Vec to_a = splat(scale * one.factor), to_b = splat(scale * other.factor);
    for (Index j = 0; j < whole; j += kLanes) {
      const Vec values = load<Scalar>(row + j);
      store(a + j, fma(to_a, values, load(a + j)));
      store(b + j, fma(to_b, values, load(b + j)));
    }
    if (rest == 0) continue;
    const Vec values = load_first<Scalar>(row + whole, rest);
    store_first(a + whole, fma(to_a, values, load_first(a + whole, rest)), rest);
    store_first(b + whole, fma(to_b, values, load_first(b + whole, rest)), rest);
  }
}

}  // namespace

void add_probes(const ArrayView& rows, Index first, MatrixRef probes, const double* scales) {
  if (rows.empty()) return;
  if (rows.is_native() && rows.col_stride == sizeof(double))
    return add_row_probes<double>(rows, first, probes, scales);
  if (rows.is_native<float>() && rows.col_stride == sizeof(float))
    return add_row_probes<float>(rows, first, probes, scales);
  constexpr Index kHeight = 64, kWidth = 256;
  Matrix block(std::min(kHeight, rows.rows), std::min(kWidth, rows.cols));
  for (Index j = 0; j < rows.cols; j += kWidth) {
    for (Index i = 0; i < rows.rows; i += kHeight) {
      auto part =
          block.topLeftCorner(std::min(kHeight, rows.rows - i), std::min(kWidth, rows.cols - j));
      rows.block(i, j, part.rows(), part.cols()).copy_to(part.data(), part.outerStride());
      add_row_probes<double>(part, first + i, probes.middleCols(j, part.cols()),
                             scales ? scales + i : nullptr);
    }
  }
}

Matrix probes_of_diagonal(const Vector& scales, Index n_probes) {
  Matrix probes = Matrix::Zero(n_probes, scales.size());
  for (Index i = 0; i < scales.size(); ++i)
    for (const auto [probe, factor] : entries_of(i, n_probes))
      probes(probe, i) = factor * scales[i];
  return probes;
}

Vector column_squares(ConstMatrixRef columns) { return column_sums(columns.cwiseAbs2()); }

Indices doubtful_columns(const Vector& misses, const Vector& allowed) {
  Indices found;
  for (Index c = 0; c < misses.size(); ++c)
    if (!(misses[c] <= allowed[c] && allowed[c] < kInfinity)) found.push_back(c);
  return found.size() > kMostDoubtfulShare * misses.size() ? index_range(misses.size()) : found;
}

}  // namespace ridgekit
