#include "lasso/face_cholesky.hpp"

#include "linalg/cholesky.hpp"
#include "linalg/product.hpp"
#include "linalg/qr.hpp"
#include "linalg/row_operations.hpp"
#include "linalg/triangular.hpp"
#include "runtime/memory.hpp"

namespace ridgekit {
namespace {

// Taking out a member costs this many multiply-adds for each entry of the square.
constexpr double kRemovalCost = 2;
// The same for the solves and copies of one Newton step, which wait on memory.
constexpr double kStepCost = 24;

double damping_for(Index size) { return 16 * kEpsilon * size; }

}  // namespace

Indices FaceCholesky::staying(const Indices& face, Index n_coefficients) const {
  std::vector<char> is_wanted(n_coefficients);
  for (const Index j : face) is_wanted[j] = true;
  Indices positions = index_range(size());
  std::erase_if(positions, [&](Index a) { return !is_wanted[members_[a]]; });
  const Index n_staying = std::ssize(positions);
  return kRemovalCost * (size() - n_staying) > n_staying / 6.0 ? Indices() : positions;
}

double FaceCholesky::cost(const Indices& face, const Quadratic& quadratic) const {
  const double m = face.size(), kept = staying(face, quadratic.diagonal.size()).size();
  return (kept < m ? quadratic.block_cost(face) : 0) + (m * m * m - kept * kept * kept) / 6 +
         kRemovalCost * (size() - kept) * kept * kept + kStepCost * m * m;
}

bool FaceCholesky::become(const Indices& face, Quadratic& quadratic, const Vector& curvature) {
  keep(staying(face, curvature.size()));
  const Index kept = size(), m = std::ssize(face), added = m - kept;
  if (added == 0) return true;
  std::vector<char> is_member(curvature.size());
  for (const Index j : members_) is_member[j] = true;
  std::ranges::copy_if(face, std::back_inserter(members_), [&](Index j) { return !is_member[j]; });
  inverse_norm_.reset();
  damping_ = std::max(damping_, damping_for(m));

  Matrix columns = quadratic.block(members_, kept);
  auto above = columns.topRows(kept), corner = columns.bottomRows(added);
  for (Index a = 0; a < added; ++a)
    corner(a, a) = curvature[members_[kept + a]] * (1 + damping_for(m));
  solve_upper_transposed(r_.topLeftCorner(kept, kept), above);
  add_product(-1, above.transpose(), above, corner, Part::upper);
  if (!cholesky(corner)) return clear(), false;
  if (kept == 0) return r_ = std::move(columns), true;
  if (m > r_.rows()) {
    const Index room = std::min(m + m / 2, curvature.size());
    Matrix larger = uninitialised(room, room);
    for (Index a = 0; a < kept; ++a) std::copy_n(&r_(a, a), kept - a, &larger(a, a));
    r_ = std::move(larger);
  }
  r_.block(0, kept, m, added) = columns;
  return true;
}

// The rows of those that leave are reflected into the rows below the first of them.
void FaceCholesky::keep(const Indices& positions) {
  const Index m = std::ssize(positions);
  if (m == size()) return;
  if (m == 0) return clear();
  Index first = 0;
  while (first < m && positions[first] == first) ++first;
  const auto gather = [&](Index row, Index from, double* into) {
    for (Index c = from; c < m; ++c) *into++ = positions[c] < row ? 0 : r_(row, positions[c]);
  };
  if (first < m) {
    Matrix leaving = uninitialised(positions.back() + 1 - m, m - first),
           corner = zeros(m - first, m - first);
    for (Index row = first, a = first; a < m; ++row) {
      if (row == positions[a])
        gather(row, a, &corner(a - first, a - first)), ++a;
      else
        gather(row, first, &leaving(row - a, 0));
    }
    absorb_rows(leaving, corner);
    for (Index row = 0; row < first; ++row) gather(row, first, &r_(row, first));
    r_.block(first, first, m - first, m - first) = corner;
  }
  for (Index a = first; a < m; ++a) members_[a] = members_[positions[a]];
  members_.resize(m);
  inverse_norm_.reset();
}

void FaceCholesky::clear() {
  members_.clear();
  damping_ = 0;
  inverse_norm_.reset();
}

Vector FaceCholesky::solve(Vector b) const {
  solve_factored(triangle(), Matrix::Map(b.data(), size(), 1));
  return b;
}

Vector FaceCholesky::times(const Vector& x) const {
  return Vector::NullaryExpr(size(), [&](Index a) { return dot(&r_(a, a), &x[a], size() - a); });
}

Vector FaceCholesky::transposed_times(const Vector& x) const {
  Vector image = Vector::Zero(size());
  for (Index a = 0; a < size(); ++a) add_scaled(x[a], &r_(a, a), size() - a, &image[a]);
  return image;
}

double FaceCholesky::inverse_norm(const Vector& norms) {
  constexpr double kHarmless = 100;
  if (!inverse_norm_)
    inverse_norm_ =
        size() ? scaled_inverse_norm(triangle(), take_columns(norms, members_), kHarmless) : 0;
  return *inverse_norm_;
}

}  // namespace ridgekit
