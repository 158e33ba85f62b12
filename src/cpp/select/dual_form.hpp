// Held-out errors from the dual of all the rows, in which nothing cancels.
#pragma once

#include "select/expansion.hpp"
#include "system/dual.hpp"

namespace ridgekit {

// What one block of targets leaves to the next, on the same rows and at the same shifts.
struct SharedDual {
  // Both must outlive this. The system has no rules until it is borrowed.
  SharedDual(const Data& data, const Model& model)
      : rows(data), system(rows, model.feature_prior, model.fit_intercept, {}) {}

  const DataRows rows;
  DualSystem system;
  std::optional<std::vector<Inverse>> inverses;
};

// Let C be the inverse of the dual's matrix, between the rows as they were given. Without the rows
// T, their errors are (C_TT)^-1 (C y)_T. That holds for any kernel.
class DualForm {
 public:
  // `by_sample` has a row for each sample and stands for the transposed roots of the expansion,
  // which may be gone. `is_safe` marks the rows for which it has kept its digits.
  DualForm(Expansion expansion, Expansion::Along by_sample, std::vector<bool> is_safe)
      : expansion_(std::move(expansion)),
        by_sample_(std::move(by_sample)),
        is_safe_(std::move(is_safe)) {}
  // Empty where the form does not give the fits of `solve`. The grid must outlive the result.
  static std::optional<DualForm> of(DualSystem& system, const DataRows& rows, const Grid& grid,
                                    SharedDual* shared = nullptr);

  const Expansion& expansion() const { return expansion_; }
  bool is_safe(Index row) const { return is_safe_[row]; }
  Expansion::Along along(std::span<const Index> rows) const;

  // Adds the errors of safe `rows`, left out together, which have these places among the rows of
  // the sums. Returns the scales at which that would lose digits.
  Indices leave_out(const Indices& rows, const Indices& places, HeldOut& sums) const;

  // The fit of many targets from the same basis, where that pays and keeps its digits. The form
  // must come from of(), and the model may differ only in taking its alphas from the grid.
  std::optional<Solution> refit(DualSystem& system, const DataRows& rows, const Model& model) const;

 private:
  std::optional<Matrix> errors_at(const Expansion::Along& along, Index scale) const;
  // The same as leave_out() for many targets. False, with nothing added, if it would not pay.
  bool leave_many_out(const Expansion::Along& along, const Indices& places, HeldOut& sums) const;

  Expansion expansion_;
  Expansion::Along by_sample_;
  std::vector<bool> is_safe_;
};

// Factorises the upper part of a symmetric matrix, and returns its condition at unit diagonal.
double factorise_scaled(Matrix& matrix, double harmless);

}  // namespace ridgekit
