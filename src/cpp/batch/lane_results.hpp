// The results of one problem in each SIMD lane, on their way to the caller's arrays.
#pragma once

#include "batch/lane_model.hpp"

namespace ridgekit {

class LaneResults {
 public:
  // Both must outlive this.
  LaneResults(const MemberSolver& members, const LaneModel& model);

  // Turns `variances` into standard errors. Robust ones are complete, and others for unit noise.
  void find_errors();

  // Writes every lane, with NaN where it has too few rows. Returns a bit for each lane that is not
  // safe, and must be solved again.
  unsigned write(const LaneJob& job, simd::Vec n_samples, LaneMask is_safe, LaneMask is_deficient);

  // These have a row for each feature and then one for the intercept, and a column for each target.
  LaneVector coef, variances;
  LaneVector rss, total_squares, dof;

 private:
  void write(const LaneJob& job, const simd::Vec* values, Index n_rows, double* field) const;

  const MemberSolver& members_;
  const LaneModel& model_;
  const Matrix squared_back_;
  LaneVector noise_, r_squared_, row_;
};

// Each row of k numbers times a k x k matrix, in place. `spare` has room for one row.
template <class Number>
void multiply_rows(Number* rows, Index n_rows, const Matrix& by, Number* spare) {
  const Index k = by.rows();
  for (Index i = 0; i < n_rows && k > 0; ++i, rows += k) {
    std::copy_n(rows, k, spare);
    std::fill_n(rows, k, Number{});
    for (Index s = 0; s < k; ++s)
      for (Index t = 0; t < k; ++t) rows[t] = fused(spare[s], simd::splat(by(s, t)), rows[t]);
  }
}

}  // namespace ridgekit
