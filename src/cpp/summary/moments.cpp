#include "summary/moments.hpp"

#include "linalg/product.hpp"
#include "linalg/row_operations.hpp"
#include "runtime/double_double.hpp"
#include "runtime/errors.hpp"
#include "runtime/memory.hpp"
#include "runtime/parallel.hpp"
#include "runtime/stage.hpp"
#include "summary/narrow_sums.hpp"
#include "summary/packed_sums.hpp"

namespace ridgekit {
namespace {

// Sums go into a total every so many blocks, so that rounding does not grow with the rows.
constexpr Index kBlocksPerRun = 512;
// Past this many doubles, threads share one matrix of products instead of each having their own.
constexpr double kMostPrivateProducts = 64e6;
// With fewer features, float64 products keep up with reading the rows.
constexpr Index kLeastByteFeatures = 40;

struct PartialSums {
  ColumnSums columns;
  Matrix products;

  void add(const PartialSums& other) {
    columns.n_samples += other.columns.n_samples;
    columns.total_weight += other.columns.total_weight;
    columns.linear += other.columns.linear;
    columns.squares += other.columns.squares;
    add_scaled(1, other.products.data(), products.size(), products.data());
  }
};

// A point near the mean, which is exact in a constant column.
Vector provisional_origin(const RowSource& source) {
  const Index q = source.n_columns();
  Vector origin = Vector::Zero(simd::padded(q)), drift = origin;
  RowBlock block(source, 16);
  double total = 0;
  for (Index first = 0; first < source.n_rows && !(total > 0); first += 16) {
    if (first % 4096 == 4080) check_interrupt();
    block.read(first, std::min<Index>(16, source.n_rows - first));
    Index heaviest = 0;
    for (Index i = 0; i < block.size(); ++i)
      if (block.weight(i) > block.weight(heaviest)) heaviest = i;
    if (!(block.weight(heaviest) > 0)) continue;
    origin.head(q) = block.rows().row(heaviest);
    for (Index i = 0; i < block.size(); ++i) {
      if (!(block.weight(i) > 0)) continue;
      drift.head(q) += block.weight(i) * (block.rows().row(i) - origin.head(q));
      total += block.weight(i);
    }
    origin += drift / total;
  }
  return origin;
}

PartialSums sum_range(const RowSource& source, const Vector& origin, Index n_leading,
                      Arithmetic arithmetic, Index begin, Index end) {
  const Index q = source.n_columns(), step = block_rows_for(q, n_leading);
  if (end - begin > kBlocksPerRun * step &&
      (q <= 1024 || end - begin > 16 * kBlocksPerRun * step)) {
    const Index middle = begin + round_up((end - begin) / 2, step);
    Stage halves("rows", 2);
    PartialSums sums = sum_range(source, origin, n_leading, arithmetic, begin, middle);
    halves.advance();
    sums.add(sum_range(source, origin, n_leading, arithmetic, middle, end));
    return sums;
  }
  PartialSums sums{ColumnSums(q), zeros(n_leading, q)};
  if (arithmetic != Arithmetic::float64) {
    add_packed_sums(source, origin, arithmetic, begin, end, sums.columns, sums.products);
    return sums;
  }
  if (is_narrow(source, n_leading)) {
    add_narrow_sums(source, origin, begin, end, sums.columns, sums.products);
    return sums;
  }
  RowBlock block(source, step);
  block.for_each_centred(begin, end, origin, sums.columns, [&] {
    add_block_product(block.rows().leftCols(n_leading), block.rows(), sums.products,
                      &block.upcoming);
  });
  return sums;
}

PartialSums sum_rows(const RowSource& source, const Vector& origin, Index n_leading,
                     Arithmetic arithmetic) {
  const Index q = source.n_columns();
  Index n_parts = threads_for_pass(source, n_leading / 2.0);
  if (double(n_parts) * n_leading * q > kMostPrivateProducts || source.n_rows < 16 * n_parts ||
      (arithmetic != Arithmetic::float64 && n_leading > PackedGram::kWidestPrivate))
    n_parts = 1;
  require_memory((n_parts + 1.0) * n_leading * q, "the Gram matrix and its factor",
                 "use fewer features, or a diagonal prior_precision if there are few samples");
  if (n_parts == 1) return sum_range(source, origin, n_leading, arithmetic, 0, source.n_rows);
  std::vector<std::optional<PartialSums>> parts(n_parts);
  parallel_ranges(source.n_rows, 8, n_parts, [&](Index part, Index begin, Index end) {
    parts[part] = sum_range(source, origin, n_leading, arithmetic, begin, end);
  });
  for (Index part = 1; part < n_parts; ++part) parts[0]->add(*parts[part]);
  return std::move(*parts[0]);
}

void require_in_range(const RowSource& source, const Moments& moments) {
  if (moments.total_weight < kGreatestSquare &&
      (moments.raw_squares.array() < kGreatestSquare).all())
    return;
  source.explain_non_finite();
  if (!(moments.total_weight < kGreatestSquare)) throw out_of_range("sample_weight", "too large");
  Index column = 0;
  while (moments.raw_squares[column] < kGreatestSquare) ++column;
  throw out_of_range(source.column_name(column), "too large");
}

}  // namespace

Moments summarise(const RowSource& source, bool centre, Extent extent, bool may_round) {
  const Index p = source.n_features, q = source.n_columns();
  const Index n_leading = extent == Extent::none ? 0 : extent == Extent::features ? p : q;
  Moments moments;
  moments.is_rounded = may_round;
  if (source.summarise_itself(centre, extent, moments)) return moments;
  const Arithmetic arithmetic =
      n_leading >= kLeastByteFeatures && p >= kLeastByteFeatures && has_byte_rows(source)
          ? Arithmetic::bytes
      : may_round ? Arithmetic::rounded
                  : Arithmetic::float64;
  moments.is_rounded = arithmetic == Arithmetic::rounded;
  moments.n_features = p;
  moments.n_targets = source.n_targets;
  moments.is_centred = centre;
  moments.offset.setZero(simd::padded(q));
  moments.origin = centre ? provisional_origin(source) : moments.offset;
  for (int attempt = 0;; ++attempt) {
    if (arithmetic == Arithmetic::bytes)
      for (Index j = 0; j < p; ++j) moments.origin[j] = std::round(moments.origin[j]);
    PartialSums sums = sum_rows(source, moments.origin, n_leading, arithmetic);
    const double total = moments.total_weight = sums.columns.total_weight;
    moments.n_samples = sums.columns.n_samples;
    moments.products = std::move(sums.products);
    moments.summed_squares = std::move(sums.columns.squares);
    moments.raw_squares = moments.summed_squares;
    const Vector& linear = sums.columns.linear;
    if (centre && total > 0) {
      moments.offset = linear / total;
      moments.raw_squares += moments.origin.cwiseProduct(2 * linear + total * moments.origin);
      moments.raw_squares = (moments.raw_squares.array() < 0).select(0, moments.raw_squares);
    }
    require_in_range(source, moments);
    if (!centre) break;
    const bool cancels = (linear.cwiseProduct(moments.offset).array() >
                          (1 - 1 / kMostCancellation) * moments.summed_squares.array())
                             .any();
    if (cancels && attempt == 0) {
      moments.origin += moments.offset;
      continue;
    }
    for (Index i = 0; i < n_leading; ++i)
      add_scaled(-linear[i], &moments.offset[i], q - i, &moments.products(i, i));
    break;
  }
  if (moments.n_samples > 0 && moments.total_weight < kLeastSquare)
    throw out_of_range("sample_weight", "too small");
  Indices faint_targets;
  for (Index j = p; j < q; ++j)
    if (moments.summed_squares[j] < kLeastSquare) faint_targets.push_back(j);
  require_constant(source, moments, faint_targets);
  return moments;
}

Indices varying_columns(const RowSource& source, const Moments& moments, Indices columns) {
  Indices varying;
  if (columns.empty()) return varying;
  RowBlock block(source, block_rows_for(source.n_columns(), 0));
  block.for_each(0, source.n_rows, [&](Index) {
    std::erase_if(columns, [&](Index j) {
      for (Index i = 0; i < block.size(); ++i)
        if (block.weight(i) > 0 && block.rows()(i, j) != moments.origin[j])
          return varying.push_back(j), true;
      return false;
    });
  });
  return varying;
}

void require_constant(const RowSource& source, const Moments& moments, const Indices& columns) {
  for (const Index j : varying_columns(source, moments, columns))
    throw out_of_range(source.column_name(j), "too small");
}

Moments Moments::beside(const Moments& of_targets) const {
  const Index p = n_features, k = of_targets.n_targets;
  Moments whole{
      p,  k, of_targets.n_samples, of_targets.total_weight, of_targets.is_centred, {}, {}, {},
      {}, {}};
  for (const auto field :
       {&Moments::origin, &Moments::offset, &Moments::summed_squares, &Moments::raw_squares}) {
    (whole.*field).setZero(simd::padded(p + k));
    (whole.*field).head(p + k) << (this->*field).head(p), (of_targets.*field).head(k);
  }
  return whole;
}

Vector Moments::merge_means(const Moments& other) {
  const double total = total_weight + other.total_weight;
  const Vector gap = (other.origin - origin) + (other.offset - offset);
  const Vector between =
      total > 0 ? Vector(std::sqrt(total_weight * (other.total_weight / total)) * gap) : 0 * gap;
  summed_squares = centred_squares() + other.centred_squares() + between.cwiseAbs2();
  raw_squares += other.raw_squares;
  // Moving the heavier mean is the smaller step.
  const bool is_lighter = total_weight < other.total_weight;
  const Moments& heavier = is_lighter ? other : *this;
  const double share = total > 0 ? (is_lighter ? -total_weight : other.total_weight) / total : 0;
  for (Index j = 0; j < origin.size(); ++j) {
    const auto mean =
        DoubleDouble<>{heavier.origin[j], heavier.offset[j] + share * gap[j]}.normalised();
    if (between[j] != 0) summed_squares[j] = std::max(summed_squares[j], kFaintSquare);
    origin[j] = mean.high;
    offset[j] = mean.low;
  }
  total_weight = total;
  n_samples += other.n_samples;
  return between;
}

void Moments::merge(const Moments& other) {
  const Vector between = merge_means(other);
  for (Index i = 0, q = products.cols(); i < products.rows(); ++i)
    products.row(i).tail(q - i) +=
        other.products.row(i).tail(q - i) + between[i] * between.segment(i, q - i);
}

}  // namespace ridgekit
