#include "evidence/penalty_sum.hpp"

#include "linalg/column_basis.hpp"
#include "linalg/jacobi.hpp"
#include "linalg/product.hpp"
#include "linalg/qr.hpp"
#include "runtime/memory.hpp"

namespace ridgekit {
namespace {

// A row of one penalty's root lies in the span of the others if no more than this share is left.
// The null spaces of matrices that came rounded agree no better.
constexpr double kSharedSpan = 1e-8;

// The sets of columns that full penalties link, each rising.
std::vector<Indices> linked_columns(const std::vector<PenaltyTerm>& terms, Index n_features) {
  Indices labels(n_features, -1);
  for (Index j = 0; j < std::ssize(terms); ++j) {
    const auto& [columns, matrix] = terms[j];
    for (Index i = 0; i < matrix.size() && !matrix.is_diagonal(); ++i) {
      if (matrix.diagonal(i) == 0) continue;
      const Index earlier = std::exchange(labels[columns[i]], j);
      if (earlier >= 0 && earlier != j) std::ranges::replace(labels, earlier, j);
    }
  }
  std::vector<Indices> sets(terms.size());
  for (Index c = 0; c < n_features; ++c)
    if (labels[c] >= 0) sets[labels[c]].push_back(c);
  std::erase_if(sets, [](const Indices& set) { return set.empty(); });
  return sets;
}

// The root of a term's share in these columns. It has no rows if the term has no share.
Matrix root_on(const PenaltyTerm& term, const Indices& columns) {
  Indices own, places;
  for (Index i = 0; i < term.matrix.size(); ++i) {
    const auto found = std::ranges::lower_bound(columns, term.columns[i]);
    if (term.matrix.diagonal(i) == 0 || found == columns.end() || *found != term.columns[i])
      continue;
    own.push_back(i);
    places.push_back(found - columns.begin());
  }
  if (own.empty()) return Matrix(0, std::ssize(columns));
  const Matrix rows = term.matrix.is_diagonal() ? term.matrix.pick(own).root()
                                                : take_columns(term.matrix.full_root(), own);
  Matrix root = zeros(rows.rows(), std::ssize(columns));
  put_columns(rows, places, root);
  return root;
}

}  // namespace

PenaltySum::PenaltySum(const std::vector<PenaltyTerm>& terms, Index p)
    : weights(zeros(std::ssize(terms), p)), is_mixed_(p) {
  for (Indices& columns : linked_columns(terms, p)) add_block(terms, std::move(columns));
  for (Index j = 0; j < size(); ++j) {
    const auto& [columns, matrix] = terms[j];
    is_rounded_ |= matrix.has_rounded_null_space();
    for (Index i = 0; i < matrix.size(); ++i)
      if (keeps(columns[i])) weights(j, columns[i]) = matrix.diagonal(i);
  }
  Vector held = column_sums(weights);
  for (const Index c : tangled) held[c] = 1;
  for (Index c = 0; c < p; ++c)
    if (held[c] == 0) unpenalised.push_back(c);
}

void PenaltySum::add_block(const std::vector<PenaltyTerm>& terms, Indices columns) {
  const Index width = std::ssize(columns);
  require_memory(6.0 * width * width, "the coordinates of a full penalty", "use fewer features");
  for (const Index c : columns) is_mixed_[c] = true;
  std::vector<Matrix> roots;
  Vector scales = Vector::Zero(width);
  for (const PenaltyTerm& term : terms)
    if (const Matrix& own = roots.emplace_back(root_on(term, columns)); own.rows() > 0)
      scales += column_sums(own.cwiseAbs2()) / own.squaredNorm();
  // On the penalty's own scale, the rotation does not depend on the columns' units.
  scales = scales.cwiseSqrt();
  Matrix root(0, width);
  Indices row_owners;
  for (Index j = 0; j < size(); ++j) {
    Matrix own = roots[j] * scales.cwiseInverse().asDiagonal();
    if (own.rows() == 0) continue;
    if (!terms[j].matrix.is_diagonal()) {
      nearly_orthogonalise_rows(own, width, kInfinity);
      orthogonalise_rows(own, width);
    }
    root.conservativeResize(root.rows() + own.rows(), width);
    root.bottomRows(own.rows()) = own;
    row_owners.resize(root.rows(), j);
  }
  const bool is_tangled = row_owners.front() != row_owners.back();
  const Vector norms = root.rowwise().norm().transpose();
  const Matrix directions = norms.cwiseInverse().asDiagonal() * root;
  const ColumnBasis span(directions, Vector::Ones(root.rows()), kSharedSpan);
  const Index rank = span.rank();
  Matrix basis = Matrix::Identity(width, width);
  span.rotate_rows_back(basis.bottomRows(is_tangled ? width : width - rank));
  if (is_tangled) {
    Matrix grown = zeros(tangled_root.rows() + root.rows(), tangled_root.cols() + rank);
    grown.topLeftCorner(tangled_root.rows(), tangled_root.cols()) = tangled_root;
    grown.bottomRightCorner(root.rows(), rank) = product(root, basis.topRows(rank).transpose());
    tangled_root = std::move(grown);
    tangled.insert(tangled.end(), columns.begin(), columns.begin() + rank);
    owners.insert(owners.end(), row_owners.begin(), row_owners.end());
  } else {
    basis.topRows(rank) = directions;
    for (Index i = 0; i < rank; ++i) weights(row_owners[0], columns[i]) = norms[i] * norms[i];
  }
  Matrix dual = basis.topRows(rank) * scales.asDiagonal();
  basis *= scales.cwiseInverse().asDiagonal();
  log_basis -= 2 * scales.array().log().sum();
  if (rank < width)
    log_volume += log_gram_determinant(triangle_of(basis.bottomRows(width - rank).transpose()));
  blocks_.push_back({std::move(columns), std::move(basis), std::move(dual)});
}

void PenaltySum::to_coordinates(MatrixRef rows, const Indices& places) const {
  for (const Block& block : blocks_) {
    const Indices own = take(places, block.columns);
    put_columns(product(take_columns(rows, own), block.basis.transpose()), own, rows);
  }
}

void PenaltySum::to_features(MatrixRef rows) const {
  for (const Block& block : blocks_)
    put_columns(product(take_columns(rows, block.columns), block.basis), block.columns, rows);
}

Indices PenaltySum::mixed_features() const {
  Indices mixed = index_range(n_features());
  std::erase_if(mixed, [&](Index j) { return keeps(j); });
  return mixed;
}

Matrix PenaltySum::mixed_basis() const {
  const Indices mixed = mixed_features();
  Indices places(n_features());
  for (Index i = 0; i < std::ssize(mixed); ++i) places[mixed[i]] = i;
  Matrix by_feature = Matrix::Identity(std::ssize(mixed), std::ssize(mixed));
  to_coordinates(by_feature, places);
  return transpose_of(by_feature);
}

void PenaltySum::to_coordinate_squares(MatrixRef squares, const Indices& places) const {
  for (const Block& block : blocks_) {
    const Indices own = take(places, block.columns);
    const Matrix shares = block.basis.cwiseAbs2();
    put_columns(product(take_columns(squares, own), shares.transpose()), own, squares);
  }
}

Matrix PenaltySum::tangled_root_at(const Vector& alphas) const {
  return Vector(take_columns(alphas, owners)).cwiseSqrt().asDiagonal() * tangled_root;
}

Semidefinite PenaltySum::at(const Vector& alphas) const {
  const Index p = n_features();
  const Vector diagonal = product(alphas, weights);
  if (is_diagonal()) return Semidefinite(p).scaled(diagonal);
  require_memory(2.0 * p * p, "the sum of the penalties", "use diagonal ones");
  Matrix root = zeros(p - std::ssize(unpenalised), p);
  Index row = 0;
  for (Index c = 0; c < p; ++c)
    if (diagonal[c] > 0) root(row++, c) = std::sqrt(diagonal[c]);
  if (!tangled.empty())
    put_columns(triangle_of(tangled_root_at(alphas)), tangled,
                root.bottomRows(std::ssize(tangled)));
  for (const Block& block : blocks_) {
    const auto penalised = std::span(block.columns).first(block.dual.rows());
    put_columns(product(take_columns(root, penalised), block.dual), block.columns, root);
  }
  return Semidefinite::of_root(std::move(root), is_rounded_);
}

}  // namespace ridgekit
