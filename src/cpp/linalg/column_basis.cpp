#include "linalg/column_basis.hpp"

#include "linalg/cholesky.hpp"
#include "linalg/product.hpp"
#include "linalg/qr.hpp"
#include "linalg/row_operations.hpp"
#include "linalg/triangular.hpp"
#include "runtime/memory.hpp"
#include "runtime/parallel.hpp"

namespace ridgekit {
namespace {

// A mix of the basis is a few times less accurate than the rank is judged.
constexpr double kMixNoise = 4;
// A basis is much firmer than another if its least singular value is this many times greater.
constexpr double kFirmerBasis = 16;
// With a greater entry in Z, the normal equations of the shortest solution keep under ten digits.
constexpr double kLargestSquaredMix = 1e3;
// Of the fitted values, at the rank rule's threshold. The rounding itself is a hundredth of that.
constexpr double kMostShownRounding = 1e-4;

}  // namespace

ColumnBasis::ColumnBasis(Matrix columns, const Vector& norms, double threshold)
    : threshold_(threshold) {
  Matrix given = threshold > 0 ? columns : Matrix();
  const Indices firmer = firmer_basis(given, norms, pivot(columns, norms));
  if (!firmer.empty()) {
    *this = ColumnBasis(threshold);
    pivot(columns = std::move(given), norms, firmer);
  }
  given = Matrix();
  reflections_ = take_rows(columns, basis_);
  z_ = ArrayView(take_rows(columns.leftCols(rank()), dependent_)).transposed().to_matrix();
  solve_upper(triangle_, z_);
  // I + Z Z' as a QR factor, which cannot fail.
  spread_factor_ = Matrix::Identity(rank(), rank());
  absorb_rows(z_.transpose(), spread_factor_);
  if (!firmer.empty())
    most_shares_ = (kMostShownRounding / threshold / take_columns(norms, dependent_).array())
                       .min(std::numeric_limits<double>::max());
  if (!(z_.array().abs() > kLargestSquaredMix).any() || threshold == 0) return;
  Matrix collapsed(columns.rows(), rank());
  put_rows(Matrix::Identity(rank(), rank()), basis_, collapsed);
  put_rows(transpose_of(z_), dependent_, collapsed);
  of_collapse_ = std::make_shared<ColumnBasis>(std::move(collapsed), 0 * norms, 0);
}

Indices ColumnBasis::firmer_basis(const Matrix& given, const Vector& norms, Cuts cuts) const {
  // Rounding that one column inherits hides nothing, but two may differ by less than theirs.
  if (cuts.count < 2 && !cuts.has_data) return {};
  const Vector scales = (norms.array() > 0).select(norms.cwiseInverse(), 1),
               units = norms.cwiseProduct(scales);
  Matrix columns = scales.asDiagonal() * given;
  ColumnBasis scaled(threshold_);
  scaled.pivot(columns, units);
  const auto weakness = [](const ColumnBasis& of, const Vector& sizes) {
    return std::sqrt(scaled_inverse_norm(of.triangle_, take_columns(sizes, of.basis_), 0));
  };
  const bool is_firmer =
      scaled.rank() == rank()
          ? cuts.has_data && kFirmerBasis * weakness(scaled, units) < weakness(*this, norms)
          : scaled.rank() > rank();
  return is_firmer ? scaled.basis_ : Indices();
}

ColumnBasis::Cuts ColumnBasis::pivot(Matrix& columns, const Vector& norms,
                                     const Indices& preferred) {
  std::vector<bool> is_preferred(columns.rows());
  for (const Index j : preferred) is_preferred[j] = true;
  const Index length = columns.cols(), most = std::min(length, columns.rows());
  Matrix triangle = zeros(most, most);
  Vector remainder = columns.rowwise().norm();
  Indices open = index_range(columns.rows());
  // A small difference of large columns carries their rounding noise, not just its own. `noise`
  // tracks that scale roughly, and measure_noise() exactly.
  Vector noise = norms;
  const Vector lengths = remainder;
  const auto measure_noise = [&](Index j, const Vector& sizes) {
    Matrix mix = columns.row(j).head(rank()).transpose();
    solve_upper(triangle.topLeftCorner(rank(), rank()), mix);
    for (Index i = 0; i < rank(); ++i) mix(i) *= sizes[basis_[i]];
    return std::hypot(mix.norm(), sizes[j]);
  };
  Cuts cuts;
  const auto cut = [&](Index j, Index first, bool is_data) {
    columns.row(j).tail(length - first).setZero();
    if (remainder[j] > threshold_ * norms[j]) cuts = {cuts.count + 1, cuts.has_data || is_data};
  };
  // Columns whose remainder is real, and small only beside their mean, with the rank at the time.
  std::vector<std::pair<Index, Index>> swamped;
  const auto freeze_if_dependent = [&](Index j) {
    if (remainder[j] > threshold_ * norms[j] &&
        remainder[j] > threshold_ * (noise[j] = measure_noise(j, norms)))
      return false;
    if (remainder[j] > threshold_ * lengths[j] &&
        remainder[j] > threshold_ * measure_noise(j, lengths))
      swamped.emplace_back(j, rank());
    else
      cut(j, rank(), false);
    dependent_.push_back(j);
    return true;
  };
  while (true) {
    check_interrupt();
    std::erase_if(open, [&](Index j) {
      return remainder[j] <= threshold_ * noise[j] && freeze_if_dependent(j);
    });
    if (open.empty()) break;
    const auto largest = std::ranges::max_element(
        open, {}, [&](Index j) { return std::pair<bool, double>(is_preferred[j], remainder[j]); });
    const Index pivot = *largest, step = rank(), rest = length - step;
    open.erase(largest);
    if (freeze_if_dependent(pivot)) continue;

    double* const tail = &columns(pivot, step) + 1;
    const Reflection reflection(tail[-1], dot(tail, tail, rest - 1));
    columns.row(pivot).tail(rest - 1) *= reflection.tail_scale;
    tail[-1] = reflection.image;
    triangle.col(step).head(step + 1) = columns.row(pivot).head(step + 1);
    basis_.push_back(pivot);
    tau_.push_back(reflection.tau);
    const Index n_open = std::ssize(open);
    parallel_ranges(n_open, 1, threads_for(12.0 * n_open * rest),
                    [&](Index, Index begin, Index end) {
                      for (Index i = begin; i < end; ++i) {
                        double* const column = &columns(open[i], step);
                        reflect(reflection.tau, tail, rest, column);
                        remainder[open[i]] = std::sqrt(dot(column + 1, column + 1, rest - 1));
                        const double inherited = column[0] / reflection.image * noise[pivot];
                        noise[open[i]] = std::max(noise[open[i]], std::abs(inherited));
                      }
                    });
  }
  // Such a remainder is kept if the later columns of the basis explain all of it.
  for (const auto& [j, first] : swamped) {
    for (Index i = first; i < rank(); ++i)
      reflect(tau_[i], &columns(basis_[i], i) + 1, length - i, &columns(j, i));
    if (columns.row(j).tail(length - rank()).norm() > threshold_ * measure_noise(j, lengths))
      cut(j, first, true);
  }
  triangle_ = triangle.topLeftCorner(rank(), rank());
  return cuts;
}

void ColumnBasis::rotate_rows(MatrixRef rows) const {
  const Index length = rows.cols();
  for (Index i = 0; i < rows.rows(); ++i)
    for (Index j = 0; j < rank(); ++j)
      reflect(tau_[j], reflections_.data() + j * length + j + 1, length - j, &rows(i, j));
}

Matrix ColumnBasis::least_squares(ConstMatrixRef b, double shift, const Matrix& mean) const {
  const Index r = rank();
  Matrix rotated = transpose_of(b);
  rotate_rows(rotated);
  Matrix system(r, r + b.cols());
  system.leftCols(r) = triangle_;
  system.rightCols(b.cols()) = rotated.leftCols(r).transpose();
  if (shift > 0) {
    // The shortest x that gives t has |x|^2 = t' (I + Z Z')^-1 t.
    Matrix prior = Matrix::Zero(r, system.cols());
    prior.leftCols(r) = std::sqrt(shift) * inverse_transposed(spread_factor_);
    if (mean.size()) add_product(1, prior.leftCols(r), collapse(mean), prior.rightCols(b.cols()));
    absorb_rows(prior, system);
  }
  Matrix t = system.rightCols(b.cols());
  solve_upper(system.leftCols(r), t);
  return spread(t, mean, shift == 0);
}

void ColumnBasis::solve_normal_equations(MatrixRef g) const {
  Matrix t = take_rows(g, basis_);
  solve_factored(triangle_, t);
  g.setZero();
  put_rows(t, basis_, g);
}

Matrix ColumnBasis::shortest_equivalent(ConstMatrixRef x) const { return spread(collapse(x)); }

Matrix ColumnBasis::unseen_part(const Matrix& x) const {
  return spread(zeros(rank(), x.cols()), x);
}

Matrix ColumnBasis::collapse(ConstMatrixRef x) const {
  Matrix t = take_rows(x, basis_);
  add_product(1, z_, take_rows(x, dependent_), t);
  return t;
}

Matrix ColumnBasis::spread(const Matrix& t, const Matrix& mean, bool is_free) const {
  Matrix on_basis = t, on_dependent;
  if (of_collapse_) {
    on_dependent = take_rows(of_collapse_->least_squares(t, 0, mean), dependent_);
  } else {
    if (mean.size()) on_basis -= collapse(mean);
    solve_factored(spread_factor_, on_basis);
    on_dependent = product(z_.transpose(), on_basis);
    if (mean.size()) on_dependent += take_rows(mean, dependent_);
  }
  // The fit comes before its length, so a column takes no share in which its rounding would show.
  if (is_free && most_shares_.size()) {
    Vector squares = column_sums(product(triangle_, t).cwiseAbs2());
    if (mean.size()) squares += column_sums(product(triangle_, collapse(mean)).cwiseAbs2());
    const Matrix most = most_shares_.transpose() * squares.cwiseSqrt();
    on_dependent = on_dependent.cwiseMin(most).cwiseMax(-most);
  }
  // Taking the rest from t keeps the fitted values exact in every column's own scale.
  on_basis = t;
  add_product(-1, z_, on_dependent, on_basis);
  Matrix x(rank() + on_dependent.rows(), t.cols());
  put_rows(on_basis, basis_, x);
  put_rows(on_dependent, dependent_, x);
  return x;
}

void ColumnBasis::impose_dependence(MatrixRef rows) const {
  put_columns(product(take_columns(rows, basis_), z_), dependent_, rows);
}

double ColumnBasis::do_without(const Indices& spare, Vector& mix) const {
  Indices kept;
  std::ranges::set_difference(index_range(rank()), spare, std::back_inserter(kept));
  const Index m = std::ssize(kept);
  Matrix rows(rank(), m + 1), system = zeros(m, m + 1);
  rows.leftCols(m) = take_columns(triangle_, kept);
  rows.rightCols(1) = product(take_columns(triangle_, spare), take_columns(mix, spare).transpose());
  for (const Index i : spare) mix[i] = 0;
  if (m == 0) return rows.norm();
  const double left = absorb_rows(rows, system)[0];
  Matrix moves = system.rightCols(1);
  solve_upper(system.leftCols(m), moves);
  for (Index i = 0; i < m; ++i) mix[kept[i]] += moves(i, 0);
  return std::sqrt(left);
}

Matrix ColumnBasis::null_rows(const Vector& norms, Index most) const {
  const Index count = std::min(z_.cols(), most);
  Matrix rows = zeros(count, rank() + z_.cols());
  const Vector lengths = column_sums(triangle_.cwiseAbs2()).cwiseSqrt();
  Vector basis_norms, distances;  // of each column of the basis from the span of the others
  if (norms.size() && rank() > 0) {
    basis_norms = take_columns(norms, basis_);
    const Matrix unit_columns = triangle_ * lengths.cwiseInverse().asDiagonal();
    distances = lengths.cwiseQuotient(
        column_sums(inverse_transposed(unit_columns).cwiseAbs2()).cwiseSqrt());
  }
  for (Index d = 0; d < count; ++d) {
    check_interrupt();
    Vector mix = Vector::Zero(rank());
    for (Index e = d; e < z_.cols(); e += count) {
      double& share = rows(d, dependent_[e]) = 1;
      if (count < z_.cols() && norms[dependent_[e]] > 0)
        share = (2 + std::sin(double(e) * e)) / norms[dependent_[e]];
      mix += share * z_.col(e).transpose();
    }
    if (distances.size()) {
      const double noise =
          kMixNoise * threshold_ *
          std::hypot(rows.row(d).cwiseProduct(norms).norm(), mix.cwiseProduct(basis_norms).norm());
      Indices spare;
      bool others_make_up = false;
      for (Index i = 0; i < rank(); ++i) {
        if (std::abs(mix[i]) * distances[i] > noise) continue;
        // No term of a column that barely passed the rank rule could exceed the noise that it adds.
        if (distances[i] <= kMixNoise * threshold_ * basis_norms[i]) continue;
        spare.push_back(i);
        if (std::abs(mix[i]) * lengths[i] <= noise)
          mix[i] = 0;
        else
          others_make_up = true;
      }
      // Nearly collinear columns carry large errors that cancel. Each may be spare, but not all.
      if (Vector without = mix; others_make_up && do_without(spare, without) <= noise)
        mix = std::move(without);
    }
    for (Index i = 0; i < rank(); ++i) rows(d, basis_[i]) = -mix[i];
  }
  return rows;
}

void ColumnBasis::rotate_rows_back(MatrixRef rows) const {
  const Index length = rows.cols();
  for (Index i = 0; i < rows.rows(); ++i)
    for (Index j = rank() - 1; j >= 0; --j)
      reflect(tau_[j], reflections_.data() + j * length + j + 1, length - j, &rows(i, j));
}

}  // namespace ridgekit
