#include "summary/eliminated_gram.hpp"

#include <bit>

#include "linalg/product.hpp"
#include "linalg/row_operations.hpp"
#include "runtime/errors.hpp"
#include "runtime/memory.hpp"
#include "runtime/parallel.hpp"

namespace ridgekit {

EliminatedGram::EliminatedGram(const SplitSummary& summary)
    : split(summary), faint(split.faint_columns()) {
  const Moments& moments = split.moments;
  if (moments.n_samples == 0) throw NoData();
  const Indices& dense = split.parts().dense_columns;
  const Index p = moments.n_features;
  std::vector<bool> is_empty(p);
  for (Index j = 0; j < p; ++j) is_empty[j] = moments.summed_squares[j] == 0;
  for (const Index j : faint) is_empty[j] = false;
  // A place in the rest, or the complement of one among the levels.
  std::vector<std::int32_t> places(p);
  const ColumnRange disjoint = split.x().profile().disjoint;
  for (Index j = 0, d = 0; j < p; ++j) {
    const bool is_dense = d < std::ssize(dense) && dense[d] == j;
    if (is_empty[j] || (disjoint.holds(j) && !is_dense)) {
      places[j] = ~static_cast<std::int32_t>(levels.size());
      levels.push_back(j);
    } else if (is_dense) {
      dense_places.push_back(d);
    } else {
      places[j] = static_cast<std::int32_t>(rest.size());
      rest.push_back(j);
    }
    d += is_dense;
  }
  const Index s = std::ssize(rest), d = std::ssize(dense_places), q = s + d + moments.is_centred;
  require_memory(4.0 * q * q, "the Gram matrix and its factor", "use fewer features");
  level_squares = take_columns(moments.summed_squares, levels);
  separate_rows(places, s);
  scattered_coupling =
      std::make_unique<SparseMatrix>(std::ssize(levels), s, couple_scattered(s), true);

  const auto couple_dense = [&](const Indices& features) {
    Matrix products(std::ssize(features), q - s);
    products.leftCols(d) = take_columns(take_rows(split.with_dense, features), dense_places);
    for (Index i = 0; i < products.rows() && moments.is_centred; ++i)
      products(i, d) = moments.total_weight * moments.offset[features[i]];
    return products;
  };
  dense_coupling = couple_dense(levels);
  rest_gram = zeros(q, q);
  if (s > 0) add_sparse_gram(row_rest, split.weights, rest_gram.topLeftCorner(s, s));
  rest_gram.topRightCorner(s, q - s) = couple_dense(rest);
  rest_gram.block(s, s, d, d) =
      take_columns(take_rows(split.dense_gram, dense_places), dense_places);
  for (const Index place : dense_places) rest.push_back(dense[place]);
  if (!moments.is_centred) return;
  rest_gram(q - 1, q - 1) = moments.total_weight;
  Vector slopes = Vector::Zero(level_squares.size() + 1);
  for (Index l = 0; l < level_squares.size(); ++l)
    if (level_squares[l] > 0) slopes[l] = dense_coupling(l, d) / level_squares[l];
  for (Index i = 0; i < row_values.size(); ++i)
    ones_within += split.weights[i] * std::pow(1 - row_values[i] * slopes[row_levels[i]], 2);
}

void EliminatedGram::separate_rows(const std::vector<std::int32_t>& places, Index n_scattered) {
  const Compressed& runs = split.parts().scattered->by_rows();
  const Index n = runs.n_runs();
  row_levels.resize(n);
  row_values.setZero(n);
  row_rest.starts.resize(n + 1);
  row_rest.owned_indices.reserve(n_scattered > 0 ? runs.size() : 0);
  reserve_huge(row_rest.owned_values, n_scattered > 0 ? runs.size() : 0);
  for (Index i = 0; i < n; row_rest.starts[++i] = std::ssize(row_rest.owned_values)) {
    if (i % 4096 == 4095) check_interrupt();
    if (split.weights[i] == 0) continue;
    for (Index e = runs.starts[i], stop = runs.starts[i + 1]; e < stop; ++e) {
      if (const std::int32_t place = places[runs.indices[e]]; place >= 0) {
        row_rest.owned_indices.push_back(place);
        row_rest.owned_values.push_back(runs.values[e]);
      } else if (runs.values[e] != 0) {
        row_levels[i] = ~place;
        row_values[i] = runs.values[e];
      }
    }
  }
  row_rest.own();
}

Compressed EliminatedGram::couple_scattered(Index n_scattered) const {
  const Index n = row_values.size(), n_levels = std::ssize(levels);
  Compressed coupling;
  coupling.starts.resize(n_levels + 1);
  if (n_scattered == 0 || n_levels == 0) return coupling;
  const auto add_row = [&](Index i, double* sums) {
    const double factor = split.weights[i] * row_values[i];
    for (Index e = row_rest.starts[i], stop = row_rest.starts[i + 1]; e < stop; ++e)
      sums[row_rest.indices[e]] += factor * row_rest.values[e];
  };
  const auto take = [&](std::int32_t j, double* sums) {
    if (sums[j] == 0) return;
    coupling.owned_indices.push_back(j);
    coupling.owned_values.push_back(std::exchange(sums[j], 0));
  };
  // A table of all the sums is quickest, while it is no larger than the entries.
  if (double(n_levels) * n_scattered <= row_rest.size()) {
    Matrix table = zeros(n_levels, n_scattered);
    for (Index i = 0; i < n; ++i) add_row(i, &table(row_levels[i], 0));
    for (Index l = 0; l < n_levels; coupling.starts[++l] = std::ssize(coupling.owned_values))
      for (std::int32_t j = 0; j < n_scattered; ++j) take(j, &table(l, 0));
    coupling.own();
    return coupling;
  }
  Indices ends(n_levels + 1), order(n);
  for (const Index level : row_levels) ++ends[level + 1];
  std::partial_sum(ends.begin(), ends.end(), ends.begin());
  for (Index i = 0; i < n; ++i) order[ends[row_levels[i]]++] = i;
  Vector sums = Vector::Zero(n_scattered);
  std::vector<std::uint64_t> is_touched(ceil_div(n_scattered, 64));
  for (Index l = 0, at = 0; l < n_levels;
       coupling.starts[++l] = std::ssize(coupling.owned_values)) {
    if (l % 256 == 255) check_interrupt();
    for (; at < ends[l]; ++at) {
      const Index i = order[at];
      add_row(i, sums.data());
      for (Index e = row_rest.starts[i]; e < row_rest.starts[i + 1]; ++e)
        is_touched[row_rest.indices[e] / 64] |= std::uint64_t{1} << row_rest.indices[e] % 64;
    }
    for (std::int32_t word = 0; word < std::ssize(is_touched); ++word)
      for (std::uint64_t& bits = is_touched[word]; bits; bits &= bits - 1)
        take(64 * word + std::countr_zero(bits), sums.data());
  }
  coupling.own();
  return coupling;
}

void EliminatedGram::add_coupled(double scale, ConstMatrixRef of_rest, MatrixRef into) const {
  add_product(scale, *scattered_coupling, of_rest.topRows(n_scattered()), into);
  add_product(scale, dense_coupling, of_rest.bottomRows(dense_coupling.cols()), into);
}

void EliminatedGram::add_coupled_back(double scale, ConstMatrixRef of_levels,
                                      MatrixRef into) const {
  add_product(scale, ArrayView(*scattered_coupling).transposed(), of_levels,
              into.topRows(n_scattered()));
  add_product(scale, dense_coupling.transpose(), of_levels, into.bottomRows(dense_coupling.cols()));
}

void EliminatedGram::add_coupling_row(double scale, Index level, double* row) const {
  const Compressed& runs = scattered_coupling->by_rows();
  for (Index e = runs.starts[level]; e < runs.starts[level + 1]; ++e)
    row[runs.indices[e]] += scale * runs.values[e];
  add_scaled(scale, dense_coupling.row(level).data(), dense_coupling.cols(), row + n_scattered());
}

Matrix EliminatedGram::complement(const Vector& factors) const {
  const Index s = n_scattered();
  Matrix gram = rest_gram;
  add_coupled_back(-1, factors.asDiagonal() * dense_coupling, gram.rightCols(n_rest() - s));
  if (s == 0) return gram;
  const Compressed& runs = scattered_coupling->by_rows();
  if (is_worth_sparse_gram(runs, s)) {
    add_sparse_gram(runs, -factors, gram.topLeftCorner(s, s));
    return gram;
  }
  constexpr Index kStep = 512;
  for (Index first = 0; first < factors.size(); first += kStep) {
    const Index count = std::min(kStep, factors.size() - first);
    Matrix block = ArrayView(*scattered_coupling).middle_rows(first, count).to_matrix();
    block = factors.segment(first, count).cwiseSqrt().asDiagonal() * block;
    add_product(-1, block.transpose(), block, gram.topLeftCorner(s, s), Part::upper);
  }
  return gram;
}

}  // namespace ridgekit
