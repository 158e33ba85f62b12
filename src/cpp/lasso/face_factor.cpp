#include "lasso/face_factor.hpp"

#include <Eigen/Jacobi>

#include "linalg/row_operations.hpp"
#include "runtime/array_view.hpp"

namespace ridgekit {

FaceFactor::FaceFactor(const Matrix& triangle, Index n_leading)
    : columns_(transpose_of(triangle)), face_(index_range(n_leading)) {}

void FaceFactor::add(Index column) {
  const Index top = std::ssize(face_);
  face_.push_back(column);
  Index end = columns_.cols();
  while (end > top + 1 && columns_(column, end - 1) == 0) --end;
  auto below = columns_.row(column).segment(top + 1, end - top - 1);
  const Reflection reflection(columns_(column, top), below.squaredNorm());
  const Vector tail = reflection.tail_scale * below;
  for (Index other = 0; other < columns_.rows(); ++other)
    reflect(reflection.tau, tail.data(), end - top, &columns_(other, top));
  columns_(column, top) = reflection.image;
  below.setZero();
}

// The later columns of the face move left, and Givens rotations make them triangular again.
void FaceFactor::remove(Index column) {
  const auto gap = face_.erase(std::ranges::find(face_, column));
  const Index first = gap - face_.begin();
  std::vector<Eigen::JacobiRotation<double>> rotations;
  const auto rotate = [&](Index other) {
    double* entry = &columns_(other, first);
    for (const auto& rotation : rotations) {
      const double upper = entry[0], lower = entry[1];
      entry[0] = rotation.c() * upper - rotation.s() * lower;
      *++entry = rotation.s() * upper + rotation.c() * lower;
    }
  };
  for (Index at = first; at < std::ssize(face_); ++at) {
    rotate(face_[at]);
    double* const diagonal = &columns_(face_[at], at);
    rotations.emplace_back().makeGivens(double{diagonal[0]}, double{diagonal[1]}, diagonal);
    diagonal[1] = 0;
  }
  std::vector<bool> is_in_face(columns_.rows());
  for (const Index member : face_) is_in_face[member] = true;
  for (Index other = 0; other < columns_.rows(); ++other)
    if (!is_in_face[other]) rotate(other);
}

double FaceFactor::unexplained_norm(Index column) const {
  return columns_.row(column).tail(columns_.cols() - face_.size()).norm();
}

Vector FaceFactor::solve(Vector b) const {
  for (Index at = b.size() - 1; at >= 0; --at) {
    b[at] /= columns_(face_[at], at);
    add_scaled(-b[at], &columns_(face_[at], 0), at, b.data());
  }
  return b;
}

Vector FaceFactor::solve_transposed(Vector b) const {
  for (Index at = 0; at < b.size(); ++at)
    b[at] = (b[at] - dot(&columns_(face_[at], 0), b.data(), at)) / columns_(face_[at], at);
  return b;
}

Vector FaceFactor::products_with(const Vector& image) const {
  return Vector::NullaryExpr(columns_.rows(), [&](Index column) {
    return dot(&columns_(column, 0), image.data(), image.size());
  });
}

}  // namespace ridgekit
