#include "summary/autoregression.hpp"

#include "data/sparse_matrix.hpp"
#include "runtime/memory.hpp"
#include "runtime/parallel.hpp"
#include "runtime/simd.hpp"

namespace ridgekit {
namespace {

// Row i becomes x + gain (x - row `earlier`), which leaves a constant as it is. The first row that
// counts is its own earlier one.
struct Innovation {
  static constexpr Index kDropped = -1;

  // A light row after a heavy one ends near that, and would lose its own part from its own side.
  bool ends_near_earlier() const { return std::abs(share) < 0.125; }
  double of(double value, double previous) const {
    return ends_near_earlier() ? previous + share * (value - previous)
                               : value + gain * (value - previous);
  }

  Index earlier;
  double gain;
  double share = 1 + gain;
};

// The first row has weight 1, and all the others the same.
class EvenWeights final : public LazyMatrix {
 public:
  EvenWeights(Index n_rows, double weight) : LazyMatrix(n_rows, 1), weight_(weight) {}

  void copy_block(Index row, Index, MatrixRef out) const override {
    if (out.outerStride() == 1)
      std::fill_n(out.data(), out.rows(), weight_);
    else
      out.setConstant(weight_);
    if (row == 0) out.topRows(std::min<Index>(out.rows(), 1)).setOnes();
  }

 private:
  double weight_;
};

class Autoregression final : public Whitening {
 public:
  Autoregression(double rho, Index n_rows, const Vector& given)
      : rho_(rho), even_gain_(rho / (1 - rho)) {
    if (given.size() == 0) {
      weights.lazy = std::make_unique<EvenWeights>(n_rows, (1 - rho) / (1 + rho));
      return;
    }
    weights.dense = uninitialised(n_rows, 1);
    reserve_huge(steps_, n_rows);
    Index earlier = Innovation::kDropped;
    double earlier_root = 0;
    for (Index i = 0; i < n_rows; ++i) {
      if (given[i] == 0) {
        weights.dense(i) = 0;
        steps_.push_back({Innovation::kDropped, 0});
        continue;
      }
      const bool is_first = earlier == Innovation::kDropped;
      const double root = std::sqrt(given[i]), link = is_first ? 0
                                                      : i - earlier == 1
                                                          ? rho
                                                          : std::pow(rho, i - earlier);
      // Where the whitened constant vanishes, its weight moves by a rounding error instead.
      double constant = root - link * earlier_root;
      if (std::abs(constant) < kEpsilon * root) constant = kEpsilon * root;
      weights.dense(i) = constant * constant / ((1 - link) * (1 + link));
      steps_.push_back({is_first ? i : earlier, link * earlier_root / constant, root / constant});
      earlier = i;
      earlier_root = root;
    }
  }

  bool is_even() const { return steps_.empty(); }
  Innovation step(Index i) const {
    return steps_.empty() ? Innovation{i - (i > 0), i > 0 ? even_gain_ : 0} : steps_[i];
  }

  Mapped apply(const ArrayView& array, const char* name) const override;

  Matrix precision_times(const Matrix& columns) const override {
    Matrix found = zeros(columns.rows(), columns.cols());
    const Vector of_rows = transpose_of(weights.view());
    Vector white(columns.cols());
    for (Index i = 0; i < columns.rows(); ++i) {
      const Innovation own = step(i);
      if (own.earlier == Innovation::kDropped) continue;
      for (Index j = 0; j < white.size(); ++j)
        white[j] = of_rows[i] * own.of(columns(i, j), columns(own.earlier, j));
      found.row(i) += own.share * white;
      found.row(own.earlier) -= own.gain * white;
    }
    return found;
  }

  // T is triangular.
  double log_determinant() const override {
    if (steps_.empty()) return -2 * double(weights.view().rows - 1) * std::log1p(-rho_);
    double sum = 0;
    for (const Innovation& own : steps_) sum += 2 * std::log(std::abs(own.share));
    return sum;
  }

 private:
  double rho_, even_gain_;
  std::vector<Innovation> steps_;  // empty where all the rows count alike
};

// Whitens `count` rows with one gain, each after the row `step` doubles before it. It goes
// backwards if `from` is `into`. Returns whether all the rows were finite.
bool whiten_run(const double* from, Index stride, Index step, double gain, Index count, Index width,
                double* into, Index into_stride) {
  using namespace simd;
  if (from == into) {
    from = into += (count - 1) * stride;
    into_stride = stride = -stride;
  }
  if (width == 1) {
    bool is_finite = true;
    for (Index i = 0; i < count; ++i, from += stride, into += into_stride) {
      is_finite &= std::isfinite(*from);
      *into = *from + gain * (*from - from[-step]);
    }
    return is_finite;
  }
  const Index whole = width / kLanes * kLanes, rest = width - whole;
  const Vec gains = splat(gain);
  // These bits stay zero until a value is not finite, and are then those of a NaN.
  decltype(gains < gains) poison{};
  const auto whiten = [&](Vec value, Vec previous) {
    poison |= reinterpret_cast<decltype(poison)>(value - value);
    return fma(gains, value - previous, value);
  };
  for (Index i = 0; i < count; ++i, from += stride, into += into_stride) {
    for (Index j = 0; j < whole; j += kLanes)
      store(into + j, whiten(load(from + j), load(from - step + j)));
    if (rest)
      store_first(into + whole,
                  whiten(load_first(from + whole, rest), load_first(from - step + whole, rest)),
                  rest);
  }
  return sum(reinterpret_cast<Vec>(poison)) == 0;
}

class InnovationRows final : public LazyMatrix {
 public:
  InnovationRows(const Autoregression& process, const ArrayView& array, const char* name)
      : LazyMatrix(array.rows, array.cols), process_(process), array_(array), name_(name) {}

  void copy_block(Index row, Index col, MatrixRef out) const override {
    const Index width = out.cols(), count = out.rows();
    if (out.size() == 0) return;
    const bool in_place = array_.is_native() && (width == 1 || array_.col_stride == sizeof(double));
    ArrayView from = array_.block(row, col, count, width);
    if (!in_place) {
      from.copy_to(out.data(), out.outerStride());
      from = out;
    }
    const auto* const values = reinterpret_cast<const double*>(from.data);
    const Index stride = from.row_stride / Index{sizeof(double)};
    bool is_finite = true;
    // Backwards, since `from` may be `out`.
    for (Index end = count, i; end > 0; end = i) {
      i = process_.is_even() && end > 1 ? 1 : end - 1;
      const Innovation own = process_.step(row + i);
      const Index earlier = own.earlier;
      if (earlier == Innovation::kDropped) {
        out.row(i).setZero();
      } else if ((in_place || earlier >= row) && !own.ends_near_earlier()) {
        is_finite &= whiten_run(values + i * stride, stride, (row + i - earlier) * stride, own.gain,
                                end - i, width, &out(i, 0), out.outerStride());
      } else {
        const Vector previous = array_.block(earlier, col, 1, width).to_matrix();
        for (Index j = 0; j < width; ++j) {
          const double value = values[i * stride + j];
          is_finite &= std::isfinite(value);
          out(i, j) = own.of(value, previous[j]);
        }
      }
    }
    if (!is_finite) Data{}.check_values(array_, name_);
  }

  void announce(const ArrayView& part, Lookahead& ahead) const override {
    const ArrayView own = part.is_flipped ? part.transposed() : part;
    array_.block(own.first_row, own.first_col, own.rows, own.cols).announce(ahead);
  }

 private:
  const Autoregression& process_;
  ArrayView array_;
  const char* name_;
};

// Each row has the entries of two.
std::unique_ptr<LazyMatrix> sparse_innovations(const Autoregression& process,
                                               const SparseMatrix& x) {
  const Compressed& runs = x.by_rows();
  require_memory(3.0 * runs.size(), "the whitened copy of X", "use fewer rows");
  Compressed built;
  built.owned_indices.reserve(2 * runs.size());
  built.owned_values.reserve(2 * runs.size());
  for (Index i = 0; i < x.rows; ++i, built.starts.push_back(std::ssize(built.owned_values))) {
    if (i % 4096 == 4095) check_interrupt();
    const Innovation step = process.step(i);
    const Index earlier = step.earlier;
    if (earlier == Innovation::kDropped) continue;
    const Index own_end = runs.starts[i + 1], before_end = runs.starts[earlier + 1];
    for (Index own = runs.starts[i], before = runs.starts[earlier];
         own < own_end || before < before_end;) {
      const Index j = std::min(own < own_end ? Index{runs.indices[own]} : x.cols,
                               before < before_end ? Index{runs.indices[before]} : x.cols);
      const double value = own < own_end && runs.indices[own] == j ? runs.values[own++] : 0;
      const double previous =
          before < before_end && runs.indices[before] == j ? runs.values[before++] : 0;
      if (!std::isfinite(value)) Data{}.check_values(x, "X");
      if (const double white = step.of(value, previous); white != 0) {
        built.owned_indices.push_back(static_cast<std::int32_t>(j));
        built.owned_values.push_back(white);
      }
    }
  }
  built.own();
  return std::make_unique<SparseMatrix>(x.rows, x.cols, std::move(built), true);
}

Whitening::Mapped Autoregression::apply(const ArrayView& array, const char* name) const {
  if (array.is_sparse()) return {sparse_innovations(*this, array.entries())};
  return {std::make_unique<InnovationRows>(*this, array, name)};
}

}  // namespace

std::unique_ptr<Whitening> whiten_autoregression(double rho, Index n_rows, const Vector& weights) {
  return std::make_unique<Autoregression>(rho, n_rows, weights);
}

}  // namespace ridgekit
