#include "linalg/semidefinite.hpp"

#include <bit>
#include <cstring>

#include "linalg/cholesky.hpp"
#include "linalg/exact_root.hpp"
#include "linalg/product.hpp"
#include "linalg/qr.hpp"
#include "runtime/errors.hpp"
#include "runtime/memory.hpp"

namespace ridgekit {
namespace {

// What rounding leaves of a zero pivot when the diagonal is 1.
double zero_pivot(Index size) { return 32 * kEpsilon * size; }

// The same in double-double arithmetic, with room for long null vectors.
double exact_zero_pivot(Index size) { return 1e4 * kEpsilon * zero_pivot(size); }

// Past this condition Cholesky's root loses digits of the least eigenvalues. Up to this side, the
// exact one takes a few milliseconds.
constexpr double kRootLimit = 1e4;
constexpr Index kLargestCheapRoot = 256;

// Up to this bandwidth the exact root costs less than Cholesky's dense one, at any greater side.
constexpr Index kWidestCheapBand = 8;

// The greatest distance of a non-zero entry from the diagonal.
Index bandwidth_of(const Matrix& a) {
  Index width = 0;
  for (Index i = 0; i < a.rows(); ++i) {
    const auto row = a.row(i);
    const auto is_clear = [&] {
      const Index before = std::max<Index>(i - width, 0),
                  after = std::max<Index>(a.cols() - 1 - i - width, 0);
      return row.head(before).cwiseAbs().sum() + row.tail(after).cwiseAbs().sum() == 0;
    };
    if (is_clear()) continue;
    for (Index j = 0; j < a.cols(); ++j)
      if (row[j] != 0) width = std::max(width, std::abs(i - j));
  }
  return width;
}

// Of row i, the entries within this distance of the diagonal.
std::span<const double> band_of(const Matrix& a, Index i, Index width) {
  const double* const row = a.row(i).data();
  return {row + std::max<Index>(i - width, 0), row + std::min(i + width + 1, a.cols())};
}

// Entries of at most 20 bits, as in a difference penalty, have not been rounded: a tiny pivot is
// real.
bool has_short_entries(const Matrix& a, Index bandwidth) {
  std::uint64_t bits = 0;
  for (Index i = 0; i < a.rows(); ++i)
    for (const double entry : band_of(a, i, bandwidth)) bits |= std::bit_cast<std::uint64_t>(entry);
  return std::countr_zero(bits) >= 33;
}

// If every entry is within a few roundings of a whole multiple of the least, of at most 20 bits,
// that least one. Otherwise zero.
double common_unit(const Matrix& a, Index bandwidth) {
  constexpr double kGreatestMultiple = 0x1p20, kRoundings = 4 * kEpsilon;
  double unit = kInfinity;
  for (Index i = 0; i < a.rows(); ++i)
    for (const double entry : band_of(a, i, bandwidth))
      if (entry != 0) unit = std::min(unit, std::abs(entry));
  for (Index i = 0; i < a.rows(); ++i)
    for (const double entry : band_of(a, i, bandwidth))
      if (const double ratio = std::abs(entry) / unit;
          ratio > kGreatestMultiple || std::abs(ratio - std::rint(ratio)) > kRoundings * ratio)
        return 0;
  return unit;
}

double epsilon_of(ScalarType type) {
  if (type == ScalarType::float16) return 0x1p-10;
  return type == ScalarType::float32 ? 0x1p-23 : kEpsilon;
}

}  // namespace

void symmetrise(Matrix& a, ScalarType given_type, const std::string& name, Index bandwidth) {
  const double epsilon = epsilon_of(given_type);
  const Vector scales = a.diagonal().cwiseAbs().cwiseSqrt();
  // An inverse is asymmetric by its condition times epsilon.
  const double slack = std::cbrt(epsilon), noise = epsilon * a.rows() * a.diagonal().maxCoeff();
  // In bands of columns, so that the mirror entries stay in the cache.
  constexpr Index kBand = 16;
  Matrix mirrored(std::min(kBand, a.rows()), a.rows());
  for (Index first = 0; first < a.rows(); first += kBand) {
    const Index width = std::min(kBand, a.rows() - first), end = first + width,
                top = std::max<Index>(first - bandwidth, 0);
    ArrayView(a.block(top, first, end - top, width))
        .transposed()
        .copy_to(mirrored.data(), a.rows());
    const auto is_mirrored = [&](Index i) {
      return std::memcmp(&mirrored(i, 0), &a(first + i, top), (end - top) * sizeof(double)) == 0;
    };
    if (std::ranges::all_of(index_range(width), is_mirrored)) continue;
    for (Index i = top; i < end; ++i) {
      for (Index j = std::max(first, i + 1); j < end; ++j) {
        if (a(i, j) == a(j, i)) continue;
        if (std::abs(a(i, j) - a(j, i)) > std::max(slack * scales[i] * scales[j], noise))
          throw bad_value(
              name, a(i, j), i, j,
              "it must be symmetric, but the mirror entry is " + format_number(a(j, i)));
        a(i, j) = a(j, i) = a(i, j) + (a(j, i) - a(i, j)) / 2;
      }
    }
  }
}

Semidefinite::Semidefinite(const ArrayView& values, Index size, const std::string& name, Need need)
    : size_(size) {
  if (values.empty()) return;
  const bool is_vector = values.rows == 1;
  const auto require_copies = [&](double count) {
    require_memory(count * values.rows * values.cols, name.c_str(),
                   "pass a diagonal one as a vector");
  };
  require_copies(1);
  Matrix a = values.to_matrix();
  if (has_non_finite(a.data(), a.size())) {
    const Entry bad = *find_entry(a, [](double value) { return !std::isfinite(value); });
    throw bad_value(name, bad.value, is_vector ? kNoIndex : bad.row, bad.col, "it must be finite");
  }
  const std::string needed =
      need == Need::definite ? "positive definite" : "positive semi-definite";
  diagonal_ = is_vector ? Vector(a.row(0)) : Vector(a.diagonal());
  const Index bandwidth = is_vector ? 0 : bandwidth_of(a);
  if (bandwidth == 0) {
    for (Index i = 0; i < size; ++i)
      if (need == Need::definite ? diagonal_[i] <= 0 : diagonal_[i] < 0)
        throw bad_value(name, diagonal_[i], is_vector ? kNoIndex : i,
                        is_vector && values.col_stride == 0 ? kNoIndex : i, "it must be " + needed);
    return;
  }
  require_copies(3);
  const double epsilon = epsilon_of(values.type);
  symmetrise(a, values.type, name, bandwidth);
  full_ = std::move(a);
  if (!find_root(std::sqrt(epsilon), need, bandwidth))
    throw BadInput(name + " must be " + needed + ", but it has a negative " +
                   (need == Need::definite ? "or zero eigenvalue" : "eigenvalue"));
  if (is_defined_by_root()) sparse_root_ = SparseRoot::of(root_);
}

Semidefinite Semidefinite::of_root(Matrix rows, bool is_rounded) {
  Semidefinite result(rows.cols());
  result.full_ = zeros(rows.cols(), rows.cols());
  add_product(1, rows.transpose(), rows, result.full_, Part::upper);
  mirror_upper(result.full_);
  result.diagonal_ = result.full_.diagonal();
  result.root_ = std::move(rows);
  result.origin_of_root_ = is_rounded ? Root::truncated : Root::exact;
  return result;
}

bool Semidefinite::find_root(double slack, Need need, Index bandwidth) {
  diagonal_ = full_.diagonal().cwiseMax(0);
  const Vector scales = diagonal_.cwiseSqrt();
  const double singular = 1 / (need == Need::definite ? kEpsilon : zero_pivot(size_));
  origin_of_root_ = Root::cholesky;
  const bool may_be_exact = need == Need::semidefinite && size_ <= kLargestCheapRoot;
  double condition = kInfinity;
  // Rows that sum to zero, as in every difference penalty and Laplacian, show it singular already.
  const auto has_sum = [](const auto& row) { return row.sum() != 0; };
  const bool is_narrow =
      need == Need::semidefinite && !may_be_exact && bandwidth <= kWidestCheapBand;
  if (!is_narrow && std::ranges::any_of(full_.rowwise(), has_sum)) {
    root_ = uninitialised(size_, size_);
    root_ = full_;
    condition = cholesky_with_condition(root_, scales, may_be_exact ? kRootLimit : singular);
  }
  if (condition < singular) {
    zero_below_diagonal(root_);
    return !(may_be_exact && condition > kRootLimit) || find_exact_root(scales, 0, slack);
  }
  if (need == Need::definite) return false;
  const Index band = is_narrow ? bandwidth : 0;
  if (has_short_entries(full_, bandwidth) &&
      find_exact_root(scales, exact_zero_pivot(size_), zero_pivot(size_), band))
    return true;
  if (find_root_of_multiple(bandwidth, band)) return true;
  // A diagonal entry that is itself rounding noise is no scale for its row.
  return find_exact_root(scales, zero_pivot(size_), slack, band) ||
         find_exact_root(Vector::Constant(size_, scales.maxCoeff()), zero_pivot(size_),
                         zero_pivot(size_) * slack * slack / kEpsilon);
}

// Rounding 0.1 D'D turns its null space by epsilon times its condition, which grows as p^6 for
// third differences. The whole numbers still have it exactly.
bool Semidefinite::find_root_of_multiple(Index bandwidth, Index band_in_order) {
  const double unit = common_unit(full_, bandwidth);
  if (unit == 0) return false;
  Matrix other = zeros(size_, size_);
  for (Index i = 0; i < size_; ++i)
    for (const double& entry : band_of(full_, i, bandwidth))
      other.data()[&entry - full_.data()] = std::rint(entry / unit);
  full_.swap(other);
  const bool is_found = find_exact_root(full_.diagonal().cwiseMax(0).cwiseSqrt(),
                                        exact_zero_pivot(size_), zero_pivot(size_), band_in_order);
  full_.swap(other);
  if (is_found) root_ *= std::sqrt(unit);
  return is_found;
}

bool Semidefinite::find_exact_root(const Vector& scales, double tolerance, double slack,
                                   Index bandwidth) {
  for (Index i = 0; i < size_; ++i)
    if (scales[i] == 0 && !full_.row(i).isZero(0)) return false;
  ExactRoot root(full_, scales, tolerance, bandwidth);
  if (root.rows.rows() < size_) {
    // The pivots' rows and columns are reproduced by construction.
    const Vector inverse =
        take_columns((scales.array() > 0).select(scales.cwiseInverse(), 0), root.dependent);
    const Matrix columns = take_columns(root.rows, root.dependent);
    Matrix left = take_columns(take_rows(full_, root.dependent), root.dependent);
    add_product(-1, columns.transpose(), columns, left);
    const double misfit = (inverse.asDiagonal() * left * inverse.asDiagonal())
                              .cwiseAbs()
                              .maxCoeff<Eigen::PropagateNaN>();
    if (!(misfit <= slack)) return false;
    // What was forgiven must not reach the Gram matrix either.
    if (misfit > zero_pivot(size_)) {
      full_.setZero();
      add_product(1, root.rows.transpose(), root.rows, full_, Part::upper);
      mirror_upper(full_);
      diagonal_ = full_.diagonal();
    }
  }
  root_ = std::move(root.rows);
  origin_of_root_ = root.remainder > exact_zero_pivot(size_) ? Root::truncated : Root::exact;
  return true;
}

Index Semidefinite::rank() const {
  if (is_identity()) return size_;
  return is_diagonal() ? (diagonal_.array() > 0).count() : root_.rows();
}

bool Semidefinite::operator==(const Semidefinite& other) const {
  if (size_ != other.size_ || is_diagonal() != other.is_diagonal()) return false;
  for (Index i = 0; i < size_; ++i)
    if (diagonal(i) != other.diagonal(i)) return false;
  return is_diagonal() || full_ == other.full_;
}

Matrix Semidefinite::dense() const {
  if (!is_diagonal()) return full_;
  Matrix a = zeros(size_, size_);
  for (Index i = 0; i < size_; ++i) a(i, i) = diagonal(i);
  return a;
}

Matrix Semidefinite::root() const {
  if (!is_diagonal()) return root_;
  Matrix root = zeros(rank(), size_);
  for (Index i = 0, row = 0; i < size_; ++i)
    if (diagonal(i) > 0) root(row++, i) = std::sqrt(diagonal(i));
  return root;
}

Semidefinite Semidefinite::scaled(const Vector& factors) const {
  Semidefinite result(size_);
  result.diagonal_ = is_identity() ? factors : Vector(diagonal_.cwiseProduct(factors));
  if (is_diagonal()) return result;
  const Vector roots = factors.cwiseSqrt(), is_kept = (factors.array() > 0).cast<double>();
  // Zero factors can cut every tie. They can also lower the rank, which must be found before the
  // others round the entries.
  if (factors.minCoeff() == 0) {
    Semidefinite kept = *this;
    kept.full_ = is_kept.asDiagonal() * full_ * is_kept.asDiagonal();
    if (factors.maxCoeff() > 0 && kept.full_.isDiagonal(0)) return result;
    kept.find_root(kInfinity, Need::semidefinite, size_);
    result.root_ = std::move(kept.root_);
    result.origin_of_root_ = kept.origin_of_root_;
  } else {
    result.root_ = root_;
    result.origin_of_root_ = origin_of_root_;
  }
  result.full_ = roots.asDiagonal() * full_ * roots.asDiagonal();
  result.root_ *= roots.asDiagonal();
  return result;
}

double Semidefinite::log_determinant() const {
  if (is_diagonal())
    return diagonal_.unaryExpr([](double value) { return value > 0 ? std::log(value) : 0; }).sum();
  return log_gram_determinant(
      triangle_of(rank() < size_ ? ArrayView(root_).transposed() : ArrayView(root_)));
}

Semidefinite Semidefinite::pick(const Indices& indices) const {
  Semidefinite part(std::ssize(indices));
  if (!is_identity()) part.diagonal_ = take_columns(diagonal_, indices);
  if (is_diagonal()) return part;
  Matrix block = take_columns(take_rows(full_, indices), indices);
  if (block.isDiagonal(0)) return part;
  part.full_ = std::move(block);
  part.origin_of_root_ = origin_of_root_;
  // A block that nothing links to the rest has its own rows of the root.
  const Matrix columns = take_columns(root_, indices);
  Indices own;
  for (Index i = 0; i < root_.rows(); ++i)
    if (!columns.row(i).isZero(0)) own.push_back(i);
  part.root_ = take_rows(columns, own);
  if ((take_rows(root_, own).array() != 0).count() > (part.root_.array() != 0).count())
    part.find_root(kInfinity,
                   rank() == size_ && !is_defined_by_root() ? Need::definite : Need::semidefinite,
                   size_);
  return part;
}

}  // namespace ridgekit
