#include "summary/own_rows.hpp"

#include "runtime/parallel.hpp"
#include "runtime/simd.hpp"
#include "summary/moments.hpp"

namespace ridgekit {
namespace {

// An origin is the mean of about this many rows.
constexpr Index kOriginRows = 16;
// Products of two values of X are formed before they are weighted, so a total weight must lie
// within this factor of 1.
constexpr double kWeightRange = 1e25;

}  // namespace

CommonRows::CommonRows(const Data& all, bool centre, Vector column_scales)
    : LazyMatrix(all.n_samples(), all.n_features()),
      data(all),
      is_centred(centre),
      scales(std::move(column_scales)),
      origin(Vector::Zero(cols)),
      weights(Vector::Ones(rows)) {
  if (data.weights.cols == 1) {
    data.check_weights();
    data.weights.copy_to(weights.data(), 1);
  }
  if (data.omit_nan) drop_rows_with_nan();
  if (!centre) return;
  Vector row(cols);
  Index count = 0;
  for (Index i = 0; i < rows; ++i) {
    if (weights[i] == 0) continue;
    data.x.middle_rows(i, 1).copy_to(row.data(), cols);
    origin += (row - origin) / double(++count);
    i += rows / kOriginRows;
  }
}

void CommonRows::drop_rows_with_nan() {
  faults_.resize(rows);
  parallel_ranges(rows, simd::kLanes, threads_for(8.0 * rows * cols),
                  [&](Index, Index begin, Index end) {
                    data.x.middle_rows(begin, end - begin).mark_faults(faults_.data() + begin);
                  });
  const Fault worst = std::ranges::max(faults_);
  if (worst == Fault::infinity) data.check_all();
  if (worst == Fault::none) return faults_.clear();
  for (Index i = 0; i < rows; ++i)
    if (faults_[i] != Fault::none) weights[i] = 0;
}

void CommonRows::copy_block(Index row, Index col, MatrixRef out) const {
  data.x.block(row, col, out.rows(), out.cols()).copy_to(out.data(), out.outerStride());
  if (!is_centred && scales.size() == 0 && faults_.empty()) return;
  for (Index i = 0; i < out.rows(); ++i) {
    if (is_centred) out.row(i) -= origin.segment(col, out.cols());
    if (scales.size()) out.row(i).array() *= scales.segment(col, out.cols()).array();
    if (!faults_.empty() && faults_[row + i] != Fault::none) out.row(i).setZero();
  }
}

ArrayView CommonRows::view() const {
  return is_centred || scales.size() || !faults_.empty() ? ArrayView(*this) : data.x;
}

OwnTargets::OwnTargets(const CommonRows& rows, Indices targets)
    : columns(std::move(targets)), origin(Vector::Zero(size())), rows_(rows) {
  for (Index c = 0; c <= size(); ++c)
    if (c == 0 || c == size() || columns[c] != columns[c - 1] + 1) run_starts_.push_back(c);
  if (rows.is_centred) find_origin();
}

// Each target takes its mean over the first block of rows in which it has a weight.
void OwnTargets::find_origin() {
  Matrix weights(kOriginRows, size()), y(kOriginRows, size());
  Vector found = Vector::Constant(size(), kNaN);
  for (Index first = 0, left = size(); first < rows_.rows && left > 0; first += kOriginRows) {
    check_interrupt();
    const Index count = std::min(kOriginRows, rows_.rows - first);
    read(first, weights.topRows(count), y.topRows(count));
    const Vector totals = column_sums(weights.topRows(count)),
                 sums = column_sums(weights.topRows(count).cwiseProduct(y.topRows(count)));
    for (Index c = 0; c < size(); ++c)
      if (std::isnan(found[c]) && totals[c] > 0) found[c] = sums[c] / totals[c];
    left = found.array().isNaN().count();
  }
  origin = found;
}

ConstMatrixRef OwnTargets::view_columns(const ArrayView& from, Index first,
                                        MatrixRef buffer) const {
  using InPlace = Eigen::Map<const Matrix, 0, Eigen::OuterStride<>>;
  constexpr Index kSize = sizeof(double);
  if (run_starts_.size() == 2 && from.is_native() && from.col_stride == kSize &&
      from.row_stride > 0)
    return InPlace(reinterpret_cast<const double*>(from.block(first, columns[0], 1, 1).data),
                   buffer.rows(), size(), Eigen::OuterStride<>(from.row_stride / kSize));
  for (size_t run = 0; run + 1 < run_starts_.size(); ++run) {
    const Index start = run_starts_[run];
    from.block(first, columns[start], buffer.rows(), run_starts_[run + 1] - start)
        .copy_to(buffer.data() + start, buffer.outerStride());
  }
  return buffer;
}

void OwnTargets::announce(Index first, Index count, Lookahead& ahead) const {
  const Data& data = rows_.data;
  data.x.middle_rows(first, count).announce(ahead);
  if (run_starts_.size() > 2) return;
  data.y.block(first, columns[0], count, size()).announce(ahead);
  if (data.weights.cols > 1) data.weights.block(first, columns[0], count, size()).announce(ahead);
}

void OwnTargets::read(Index first, MatrixRef weights, MatrixRef y, TargetTotals* totals) const {
  using namespace simd;
  constexpr Index kBand = 8;
  const Data& data = rows_.data;
  const bool has_entry_weights = data.weights.cols > 1, omits = data.omit_nan;
  const ConstMatrixRef values = view_columns(data.y, first, y),
                       own =
                           has_entry_weights ? view_columns(data.weights, first, weights) : values;
  const Index y_step = values.outerStride(), own_step = own.outerStride(),
              to_y_step = y.outerStride(), to_step = weights.outerStride();
  for (Index top = 0; top < y.rows(); top += kBand) {
    const Index height = std::min(kBand, y.rows() - top);
    const double *const from_y = values.row(top).data(), *const from = own.row(top).data(),
                        *const shared = &rows_.weights[first + top];
    double *const to_y = &y(top, 0), *const to = &weights(top, 0);
    const auto convert = [&](Index c, Index width) __attribute__((always_inline)) {
      const Vec centre = load_first(&origin[c], width);
      Vec count{}, total{}, sum{}, square{};
      for (Index i = 0; i < height; ++i) {
        Vec value = load_first(from_y + i * y_step + c, width), weight = splat(shared[i]);
        if (has_entry_weights) weight *= load_first(from + i * own_step + c, width);
        if (omits) {
          weight = value == value ? weight : Vec{};
          value = value == value ? value : centre;
        }
        value -= centre;
        const Vec weighted = weight * value;
        count += weight > 0 ? splat(1) : Vec{};
        total += weight < 0 ? splat(kNaN) : weight;
        sum += weighted;
        square = fma(weighted, value, square);
        store_first(to + i * to_step + c, weight, width);
        store_first(to_y + i * to_y_step + c, totals ? weighted : value, width);
      }
      if (!totals) return;
      const auto add = [c](Vector& into, Vec part) { store(&into[c], load(&into[c]) + part); };
      add(totals->counts, count);
      add(totals->weights, total);
      add(totals->linear, sum);
      add(totals->squares, square);
    };
    Index c = 0;
    for (; c + kLanes <= size(); c += kLanes) convert(c, kLanes);
    if (c < size()) convert(c, size() - c);
  }
}

TargetTotals::TargetTotals(Index size)
    : counts(Vector::Zero(simd::padded(size))), weights(counts), linear(counts), squares(counts) {}

void TargetTotals::add(const TargetTotals& other) {
  counts += other.counts;
  weights += other.weights;
  linear += other.linear;
  squares += other.squares;
}

bool TargetTotals::is_near_mean(Index target) const {
  return linear[target] / weights[target] * linear[target] <
         (1 - 1 / kMostCancellation) * squares[target];
}

bool TargetTotals::is_in_range(Index target) const {
  return weights[target] > 1 / kWeightRange && weights[target] < kWeightRange &&
         squares[target] > kLeastSquare && squares[target] < kGreatestSquare;
}

}  // namespace ridgekit
