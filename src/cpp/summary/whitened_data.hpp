// Correlated rows as independent ones, for generalised least squares.
#pragma once

#include "data/shifted_rows.hpp"
#include "summary/sparse_summary.hpp"

namespace ridgekit {

// Between the rows: a matrix, or rho^|i - j|, or neither.
struct RowCovariance {
  bool empty() const { return matrix.empty() && !rho; }

  ArrayView matrix{};
  std::optional<double> rho{};
};

// A map T of the rows and new weights w, with T' diag(w) T = M = diag(m)^1/2 inverse diag(m)^1/2,
// for the inverse of the covariance of the rows of positive weight m. Where an intercept is fitted,
// T leaves a constant column as it is, so that the ordinary intercept is that of M.
class Whitening {
 public:
  // Throws BadInput for a covariance that is not positive definite.
  static std::unique_ptr<Whitening> of(const RowCovariance& covariance, const DataRows& rows,
                                       bool fit_intercept);
  virtual ~Whitening() = default;

  // T times an array that `name` stands for in messages.
  struct Mapped {
    ArrayView view() const { return lazy ? ArrayView(*lazy) : ArrayView(dense); }

    std::unique_ptr<LazyMatrix> lazy{};  // which refers to the array and to the whitening
    Matrix dense{};
  };
  virtual Mapped apply(const ArrayView& array, const char* name) const = 0;
  // M times each column.
  virtual Matrix precision_times(const Matrix& columns) const = 0;
  // ln |M| - ln |diag(w)|, over the rows that count: twice what T adds to each target's evidence.
  virtual double log_determinant() const = 0;

  // For each column, one of its values if they lie so close that the map would round away their
  // differences, and otherwise zero. The intercept makes up for it; without one, all are zero.
  Vector origin_of(const ArrayView& array) const;

  Mapped weights;   // one column
  Vector x_origin;  // that of the WhitenedData; empty for zero

 private:
  // A few rows that count, the heaviest first, and their weights.
  Indices probes_;
  Vector probe_weights_;
};

// An array less its origin, whitened.
class WhitenedArray {
 public:
  // The arguments must outlive this. A sparse array comes with its `rows`.
  WhitenedArray(const Whitening& whitening, const ArrayView& array, const char* name,
                const DataRows* rows = nullptr);
  WhitenedArray(const WhitenedArray&) = delete;

  ArrayView view() const { return mapped_.view(); }

  Vector origin;
  ArrayView centred;  // before whitening

 private:
  std::optional<SparseSummary> sparse_;
  ShiftedRows shifted_;
  Whitening::Mapped mapped_;
};

// A problem with the same fit about the origins, and with no missing values.
class WhitenedData {
  const DataRows correlated_;

 public:
  // The targets share their rows and weights. The arrays of `correlated` must outlive this.
  WhitenedData(const Data& correlated, const RowCovariance& covariance, bool fit_intercept);
  WhitenedData(const WhitenedData&) = delete;

  const std::unique_ptr<Whitening> whitening;
  const WhitenedArray x, y;
  const Data data;
};

}  // namespace ridgekit
