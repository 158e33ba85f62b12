#include "batch/pool_likelihood.hpp"

#include <array>

#include "linalg/jacobi.hpp"
#include "linalg/product.hpp"
#include "linalg/qr.hpp"
#include "linalg/triangular.hpp"
#include "runtime/memory.hpp"
#include "runtime/parallel_reduce.hpp"
#include "summary/moments.hpp"

namespace ridgekit {
namespace {

// Of entry (a, b) of a symmetric matrix, in its lower triangle row by row.
Index packed_place(Index a, Index b) {
  return std::max(a, b) * (std::max(a, b) + 1) / 2 + std::min(a, b);
}

template <class Term>
Strip strip_sum(Index begin, Index end, const Term& term) {
  Strip sum = Strip::Zero();
  for (Index c = begin; c < end; ++c) sum += term(c);
  return sum;
}

// For each group, reflects `count` rows into a square triangle, by Householder's method. The rows
// are overwritten. Cholesky's would square the ratio of the spread's scales, which may be large.
void absorb_strips(Strips& rows, Index count, Index width, Strips& triangle) {
  for (Index j = 0; j < width; ++j) {
    const Strip squares = strip_sum(0, count, [&](Index i) { return rows(i, j).square(); });
    // The diagonal is not negative, and stays so: each row of the triangle changes its sign.
    const Strip norm = (triangle(j, j).square() + squares + kFaintSquare).sqrt();
    const Strip head = triangle(j, j) + norm, factor = (norm * head).inverse();
    triangle(j, j) = norm;
    for (Index c = j + 1; c < width; ++c) {
      const Strip along = factor * (head * triangle(j, c) + strip_sum(0, count, [&](Index i) {
                                      return rows(i, j) * rows(i, c);
                                    }));
      triangle(j, c) = along * head - triangle(j, c);
      for (Index i = 0; i < count; ++i) rows(i, c) -= along * rows(i, j);
    }
  }
}

// The triangle of I + rows' rows, with the inverses of its diagonal entries in their place.
void factorise_strips(Strips& rows, Index size, Strips& triangle) {
  for (Index i = 0; i < size; ++i)
    for (Index j = i; j < size; ++j) triangle(i, j).setConstant(i == j);
  absorb_strips(rows, size, size, triangle);
  for (Index i = 0; i < size; ++i) triangle(i, i) = triangle(i, i).inverse();
}

// With that triangle's transpose, for one column.
void solve_strips(const Strips& triangle, Index size, Index column, Strips& values) {
  for (Index i = 0; i < size; ++i)
    values(i, column) = triangle(i, i) * (values(i, column) - strip_sum(0, i, [&](Index c) {
                                            return triangle(c, i) * values(c, column);
                                          }));
}

// `add` adds one strip's terms to a thread's sums, after it has been whitened.
template <class Sums, class Add, class Merge>
Sums sum_over_strips(const PooledRows& rows, const Spread& spread, const Sums& zero, const Add& add,
                     const Merge& merge) {
  const auto sum_between = [&](Index begin, Index end) {
    Sums sums = zero;
    GroupTerms terms(rows, spread);
    for (Index s = begin; s < end; ++s) {
      if (s % 16 == 0) check_interrupt();
      add(terms, terms.whiten(rows.heads[s]), sums);
    }
    return sums;
  };
  return parallel_reduce(std::ssize(rows.heads), 1, threads_for_strips(rows), sum_between, merge);
}

}  // namespace

Index threads_for_strips(const PooledRows& rows) {
  const double entries = rows.n_varying * rows.width();
  return threads_for(rows.heads.size() * kStripGroups * entries * (64 + entries));
}

Spread Spread::moved_to(const Matrix& root) const {
  const Index q = scales.size();
  Matrix rows(q, 2 * q);
  rows << root, axes;
  orthogonalise_rows(rows, q);
  const Vector norms = rows.leftCols(q).rowwise().norm();
  Indices order = index_range(q);
  std::ranges::stable_sort(order, {}, [&](Index i) { return -norms[i]; });
  return {take_rows(rows.rightCols(q), order), take_columns(norms, order)};
}

GroupTerms::GroupTerms(const PooledRows& rows, const Spread& spread)
    : whitened(rows.n_varying, rows.width()),
      precision(rows.n_varying, rows.n_varying),
      scores(whitened),
      spread_(spread),
      q_(rows.n_varying),
      width_(rows.width()),
      varying_(precision),
      work_(precision),
      triangle_(precision) {}

double GroupTerms::whiten(const Strips& head) {
  for (Index i = 0; i < q_; ++i) {
    for (Index a = 0; a < q_; ++a) {
      varying_(i, a) = strip_sum(i, q_, [&](Index c) { return spread_.axes(a, c) * head(i, c); });
      work_(a, i) = spread_.scales[a] * varying_(i, a);
    }
  }
  factorise_strips(work_, q_, triangle_);
  whitened = head;
  for (Index j = 0; j < width_; ++j) solve_strips(triangle_, q_, j, whitened);
  return -2 * strip_sum(0, q_, [&](Index i) { return triangle_(i, i).log(); }).sum();
}

void GroupTerms::find_scores(const Matrix& by) {
  Strips& z = work_ = varying_;
  for (Index a = 0; a < q_; ++a) solve_strips(triangle_, q_, a, z);
  for (Index a = 0; a < q_; ++a) {
    for (Index b = 0; b <= a; ++b)
      precision(b, a) = precision(a, b) =
          strip_sum(0, q_, [&](Index i) { return z(i, a) * z(i, b); });
    for (Index j = 0; j < width_; ++j)
      scores(a, j) = strip_sum(0, q_, [&](Index i) { return z(i, a) * whitened(i, j); });
    for (Index j = width_ - 1; j >= 0; --j)
      scores(a, j) = strip_sum(0, j + 1, [&](Index c) { return by(c, j) * scores(a, c); });
  }
}

Strips GroupTerms::effect_variances(const Matrix& loadings) const {
  Strips scaled(q_, q_), information(q_, q_), solved(q_, 1), variances(loadings.rows(), 1);
  for (Index i = 0; i < q_; ++i)
    for (Index a = 0; a < q_; ++a) scaled(i, a) = spread_.scales[a] * varying_(i, a);
  factorise_strips(scaled, q_, information);
  for (Index row = 0; row < loadings.rows(); ++row) {
    for (Index a = 0; a < q_; ++a) solved(a, 0).setConstant(loadings(row, a));
    solve_strips(information, q_, 0, solved);
    variances(row, 0) = strip_sum(0, q_, [&](Index a) { return solved(a, 0).square(); });
  }
  return variances;
}

PoolPoint::PoolPoint(const PooledRows& rows, Spread at, Index n_free) : spread(std::move(at)) {
  const Index q = rows.n_varying, width = rows.width();
  using Sums = std::pair<Strips, double>;
  const auto add = [&](GroupTerms& terms, double of_strip, Sums& sums) {
    absorb_strips(terms.whitened, q, width, sums.first);
    sums.second += of_strip;
  };
  const auto merge = [&](Sums& sums, Sums& other) {
    absorb_strips(other.first, width, width, sums.first);
    sums.second += other.second;
  };
  const auto [strips, log_determinant] =
      sum_over_strips(rows, spread, Sums(Strips(width, width), 0), add, merge);
  triangle = rows.within;
  // A view has one row of every group's triangle.
  for (Index i = 0; i < width; ++i)
    absorb_rows(strips.flat().middle_rows(i * width, width).transposed(), triangle);
  for (Index i = 0; i < width; ++i)
    if (triangle(i, i) < 0) triangle.row(i) *= -1;
  inverse = transpose_of(inverse_transposed(triangle));
  if (!inverse.allFinite()) return;
  value = -log_determinant - log_gram_determinant(triangle) -
          (n_free - 1) * 2 * std::log(triangle(width - 1, width - 1));
}

// With P the precision, H the scores times `inverse`, and K = H diag(1, ..., 1, n_free) H', the
// slope along a change E of the covariance is the sum of tr((K - P) E). The curvature along E and F
// is that of tr((P - 2 K) E P F), plus the products of the sums of H'EH and H'FH, weighted as in K.
void PoolPoint::differentiate(const PooledRows& rows, Index n_free) {
  const Index q = rows.n_varying, width = rows.width(), y = width - 1, size = packed_place(q, 0);
  require_memory(4.0 * (size * size + std::pow(q * width, 2)), "the covariance between groups",
                 "let fewer columns vary");
  const auto add = [&](GroupTerms& terms, double, std::array<Matrix, 3>& into) {
    terms.find_scores(inverse);
    const Strips& h = terms.scores;
    Strips p(size, 1), mixed(size, 1);
    for (Index a = 0, e = 0; a < q; ++a) {
      for (Index b = 0; b <= a; ++b, ++e) {
        p(e, 0) = terms.precision(a, b);
        mixed(e, 0) = p(e, 0) - 2 * (double(n_free) * h(a, y) * h(b, y) +
                                     strip_sum(0, y, [&](Index c) { return h(a, c) * h(b, c); }));
        into[2](0, e) += p(e, 0).sum();
      }
    }
    add_product(1, p.flat(), mixed.flat().transposed(), into[0]);
    add_product(1, h.flat(), h.flat().transposed(), into[1], Part::upper);
  };
  auto sums = sum_over_strips(
      rows, spread, std::array{zeros(size, size), zeros(q * width, q * width), zeros(1, size)}, add,
      [](auto& into, const auto& other) {
        for (size_t i = 0; i < into.size(); ++i) into[i] += other[i];
      });
  const Matrix& pairs = sums[0];
  mirror_upper(sums[1]);
  Matrix roots = Matrix::Constant(width, width, std::sqrt(n_free));
  roots.topLeftCorner(y, y).setOnes();
  Matrix changes(size, width * width);
  observed = expected = Matrix(q, q);
  for (Index a = 0, e = 0; a < q; ++a) {
    for (Index b = 0; b <= a; ++b, ++e) {
      const auto block = sums[1].block(a * width, b * width, width, width);
      observed(b, a) = observed(a, b) = n_free * block(y, y);
      expected(b, a) = expected(a, b) = sums[2](0, e) - block.diagonal().head(y).sum();
      Matrix::Map(&changes(e, 0), width, width) = roots.cwiseProduct(block + block.transpose());
    }
  }
  const Matrix slopes = observed - expected;
  const Vector& scales = spread.scales;
  gradient.resize(size);
  hessian = product(changes, changes.transpose());
  const auto pair = [&](Index a, Index b, Index c, Index d) {
    return pairs(packed_place(b, c), packed_place(d, a));
  };
  for (Index i = 0, e = 0; i < q; ++i) {
    for (Index j = 0; j <= i; ++j, ++e) {
      gradient[e] = 2 * scales[j] * slopes(i, j);
      for (Index k = 0, f = 0; k < q; ++k)
        for (Index l = 0; l <= k; ++l, ++f)
          hessian(e, f) = scales[j] * scales[l] *
                              (hessian(e, f) + pair(i, j, k, l) + pair(j, i, k, l) +
                               pair(i, j, l, k) + pair(j, i, l, k)) +
                          (j == l ? 2 * slopes(i, k) : 0);
    }
  }
}

}  // namespace ridgekit
