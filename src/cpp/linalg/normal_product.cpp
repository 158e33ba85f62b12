#include "linalg/normal_product.hpp"

#include "linalg/product.hpp"
#include "runtime/parallel.hpp"
#include "runtime/simd.hpp"

namespace ridgekit {
namespace {

// Up to this many vectors go through a block one by one. More fill enough of a tile.
constexpr Index kMostSingleVectors = 3;
// A block stays in the second cache level between its two products, unless that would cut the
// memory of a matrix that lies by columns into runs too short to stream.
constexpr Index kCachedValues = 24'000, kLeastRun = 256, kLeastTileRows = 64;

// A block of `count` contiguous runs, each of `length` values.
template <class Stored>
class Runs {
 public:
  Runs(const ArrayView& block, Lookahead& ahead, double share_to_fetch)
      : block_(block),
        ahead_(ahead),
        pace_(share_to_fetch * kAtOnce * simd::kLanes * sizeof(Stored)) {}

  // out[i] += run i times `vector`
  void add_dots(const double* vector, double* out) const {
    for_each_group([&](Index first, auto count, const auto& sweep) {
      simd::Vec sums[kAtOnce] = {};
      sweep([&](Index j, Index width, const simd::Vec* values) __attribute__((always_inline)) {
        const simd::Vec factor = read<double>(vector + j, width);
        RIDGEKIT_UNROLL
        for (int r = 0; r < kAtOnce; ++r) sums[r] = simd::fma(values[r], factor, sums[r]);
      });
      RIDGEKIT_UNROLL
      for (int r = 0; r < kAtOnce; ++r)
        if (r < count) out[first + r] += simd::sum(sums[r]);
    });
  }

  // out += the sum of factors[i] times run i
  void add_combination(const double* factors, double* out) const {
    for_each_group([&](Index first, auto count, const auto& sweep) {
      simd::Vec own[kAtOnce];
      RIDGEKIT_UNROLL
      for (int r = 0; r < kAtOnce; ++r) own[r] = simd::splat(r < count ? factors[first + r] : 0);
      sweep([&](Index j, Index width, const simd::Vec* values) __attribute__((always_inline)) {
        simd::Vec sum = read<double>(out + j, width);
        RIDGEKIT_UNROLL
        for (int r = 0; r < kAtOnce; ++r) sum = simd::fma(values[r], own[r], sum);
        if (width == simd::kLanes)
          simd::store(out + j, sum);
        else
          simd::store_first(out + j, sum, width);
      });
    });
  }

 private:
  static constexpr int kAtOnce = 8;

  template <class Scalar>
  static RIDGEKIT_INLINE simd::Vec read(const void* from, Index width) {
    return width == simd::kLanes ? simd::load<Scalar>(from) : simd::load_first<Scalar>(from, width);
  }

  // A last group that is short repeats its last run.
  template <class Visit>
  RIDGEKIT_INLINE void for_each_group(const Visit& visit) const {
    Lookahead::Cursor cursor = ahead_.cursor;
    const Index length = block_.cols;
    for (Index first = 0; first < block_.rows; first += kAtOnce) {
      const Index count = std::min<Index>(kAtOnce, block_.rows - first);
      const char* runs[kAtOnce];
      RIDGEKIT_UNROLL
      for (int r = 0; r < kAtOnce; ++r)
        runs[r] = block_.data + (first + std::min<Index>(r, count - 1)) * block_.row_stride;
      visit(first, count, [&](const auto& use) __attribute__((always_inline)) {
        const auto step = [&](Index j, Index width) __attribute__((always_inline)) {
          simd::Vec values[kAtOnce];
          RIDGEKIT_UNROLL
          for (int r = 0; r < kAtOnce; ++r)
            values[r] = read<Stored>(runs[r] + j * sizeof(Stored), width);
          use(j, width, values);
        };
        Index j = 0;
        for (; j + simd::kLanes <= length; j += simd::kLanes) {
          cursor.fetch(pace_);
          step(j, simd::kLanes);
        }
        if (j < length) step(j, length - j);
      });
    }
    ahead_.cursor = cursor;
  }

  ArrayView block_;
  Lookahead& ahead_;
  Lookahead::Pace pace_;
};

// Each row of `out` gains `block` times that row of `vectors`.
template <class Stored>
void multiply_each(const ArrayView& block, ConstMatrixRef vectors, MatrixRef out,
                   Lookahead& ahead) {
  const bool by_rows = block.col_stride == sizeof(Stored);
  const Runs<Stored> runs(by_rows ? block : block.transposed(), ahead, 0.5 / vectors.rows());
  for (Index c = 0; c < vectors.rows(); ++c) {
    if (by_rows)
      runs.add_dots(vectors.row(c).data(), out.row(c).data());
    else
      runs.add_combination(vectors.row(c).data(), out.row(c).data());
  }
}

template <class Stored>
bool has_runs(const ArrayView& a) {
  return a.is_native<Stored>() &&
         (a.col_stride == sizeof(Stored) || a.row_stride == sizeof(Stored));
}

}  // namespace

Matrix normal_product(const ArrayView& a, ConstMatrixRef v,
                      FunctionRef<void(Index, MatrixRef)> change) {
  const Index k = v.cols(), n_parts = threads_for(2.0 * a.rows * a.cols * (4 + k));
  const bool one_by_one = k <= kMostSingleVectors, is_single = one_by_one && has_runs<float>(a),
             is_converted = !is_single && !has_runs<double>(a);
  const Index least = !a.lies_by_rows() ? kLeastRun
                      : one_by_one      ? 8
                                        : kLeastTileRows,
              step = std::min(a.rows, std::max(round_up(kCachedValues / a.cols, 8), least));
  const auto multiply = is_single ? multiply_each<float> : multiply_each<double>;
  const Matrix v_rows = one_by_one ? transpose_of(v) : Matrix();
  Matrix sum = one_by_one ? Matrix::Zero(k, a.cols) : Matrix::Zero(a.cols, k);
  parallel_sum(a.rows, 8, n_parts, sum, [&](Index begin, Index end, MatrixRef total) {
    Matrix image, image_rows, converted;
    Lookahead ahead;
    for (Index first = begin; first < end; first += step) {
      check_interrupt();
      const Index count = std::min(step, end - first);
      ahead.clear();
      a.middle_rows(first + count, std::min(step, end - first - count)).announce(ahead);
      ArrayView block = a.middle_rows(first, count);
      if (is_converted) {
        const ArrayView runs = a.lies_by_rows() ? block : block.transposed();
        converted.resize(runs.rows, runs.cols);
        runs.copy_to(converted.data(), runs.cols);
        block = a.lies_by_rows() ? ArrayView(converted) : ArrayView(converted).transposed();
      }
      if (one_by_one) {
        multiply(block, v_rows, image_rows.setZero(k, count), ahead);
        change(first, image = image_rows.transpose());
        multiply(block.transposed(), image_rows = image.transpose(), total, ahead);
      } else {
        add_product(1, block, v, image.setZero(count, k));
        change(first, image);
        add_product(1, block.transposed(), image, total, Part::whole, &ahead);
      }
    }
  });
  return one_by_one ? transpose_of(sum) : std::move(sum);
}

}  // namespace ridgekit
