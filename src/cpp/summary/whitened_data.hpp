// Correlated rows as independent ones, for generalised least squares.
#pragma once

#include "summary/data_rows.hpp"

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

  Mapped weights;  // one column
};

// A problem with the same fit, and with no missing values.
class WhitenedData {
 public:
  // The targets share their rows and weights. The arrays of `correlated` must outlive this.
  WhitenedData(const Data& correlated, const RowCovariance& covariance, bool fit_intercept);
  WhitenedData(const WhitenedData&) = delete;

  const std::unique_ptr<Whitening> whitening;

 private:
  const Whitening::Mapped x_, y_;

 public:
  const Data data;
};

}  // namespace ridgekit
