// The accuracy ladder: which factorisation of A + shift * Penalty may be trusted.
#pragma once

#include "factor/rungs.hpp"

namespace ridgekit {

// The columns of each distinct shift, by rising shift.
std::vector<Indices> group_by_shift(const Vector& shifts);

// Its rungs are one factor for many shifts, Cholesky, a careful one such as QR, and QR that has
// reflected the targets. The first two may be provisional: of rounded rows, or without a Gram
// matrix.
class Ladder {
 public:
  struct Rules {
    double gram_limit;   // the condition up to which a factor of the Gram matrix serves
    bool shares_shifts;  // whether to start with the spectral factor
    bool keeps_factors;  // for later climbs; the one without a shift is always kept
    double direct_limit = kDirectLimit;  // the condition up to which solutions need no refinement
  };

  struct Rung {
    const Factor& factor;
    const Indices& columns;
    const Matrix* coefficients;  // of the columns, if the factorisation gave them
  };
  // Returns whether the rung served; if not, its columns go on to the next.
  using Use = FunctionRef<bool(const Rung&)>;

  Ladder(std::unique_ptr<Rungs> rungs, const Rules& rules)
      : rungs_(std::move(rungs)), rules_(rules) {}
  // The summary and the penalty's matrices must outlive this.
  Ladder(Summary& summary, const Penalty& penalty, const Rules& rules)
      : Ladder(std::make_unique<SummaryRungs>(summary, penalty), rules) {}

  // Returns the columns that no rung served, grouped by shift. If they are `fitted` problems, a QR
  // rung may come with their coefficients. A climb for `other_targets` than the summary's, or
  // without problems, changes nothing if the factors of its shifts are kept.
  std::vector<Indices> climb(const Vector& shifts, Use use, const Problems* fitted = nullptr,
                             Summary* other_targets = nullptr);

  // Takes a Cholesky factor that was made elsewhere for later climbs, if it can be trusted.
  bool offer(double shift, std::shared_ptr<const Factor> factor);
  // For a shift at which Cholesky has failed elsewhere.
  void skip_cholesky(double shift) { keep(shift, nullptr); }
  // The Cholesky rung of the exact matrix, which is kept for later climbs. Null if it is not
  // trusted.
  const Factor* cholesky(double shift);
  // The rung for many shifts, which is kept too, or null. Only the first one made has this anchor.
  const Factor* shared(double anchor);
  const Rules& rules() const { return rules_; }
  // For another job on the same matrix. The kept factors stay, if these rules trust them.
  void set_rules(const Rules& rules);

  // A QR rung solves the `expected` problems on its way, at its own shift, for later climbs.
  std::vector<Inverse> inverses(const Vector& shifts, const Problems* expected = nullptr);
  // That of the spectral factor, for the shifts at which its condition is within `limit`, if any.
  std::vector<Inverse> shared_inverse(const Vector& shifts, double limit);
  // Gives up a provisional matrix and its factors.
  void make_exact();

 private:
  // One climb, whose groups leave as they are served.
  struct Climb {
    const Vector& shifts;
    Use use;
    std::vector<Indices> groups;
  };

  struct Kept {
    // Those of these problems, if each was solved.
    std::optional<Matrix> coefficients_for(const Problems& problems) const;

    double shift;
    std::shared_ptr<const Factor> factor;  // null if Cholesky has failed
    const Matrix* coefficients = nullptr;  // owned by the factor
    Problems solved{};
  };

  Inverse inverse_on(const Factor& factor, const Indices& columns, const Vector& shifts) const;
  // Those that the spectral factor serves within `limit`.
  Indices spectral_columns(const Vector& shifts, const std::vector<Indices>& groups, double limit);
  void try_spectral(Climb& climb);
  bool try_cholesky(const Climb& climb, const Indices& group);
  bool try_provisional(Climb& climb);
  bool try_careful(const Climb& climb, const Indices& group, const Problems* fitted,
                   Summary* other_targets = nullptr);
  const Kept* kept(double shift) const;
  void keep(double shift, std::shared_ptr<const Factor> factor);
  bool keeps(double shift) const { return rules_.keeps_factors || shift == 0; }

  std::unique_ptr<Rungs> rungs_;
  Rules rules_;
  std::shared_ptr<const Factor> spectral_;
  bool has_tried_spectral_ = false;
  std::vector<Kept> kept_;
};

// The rung's columns in one or two parts: a shared factor needs refinement only at some shifts.
std::vector<Indices> split_by_refinement(const Ladder::Rung& rung, const Vector& shifts);

// The ladder for a root alone: an upper triangular R with R'R = A, from QR where Cholesky's would
// have a condition above `limit`.
struct GramRoot {
  // The summary's `own` ladder may have the factor already.
  GramRoot(Summary& summary, double limit, Ladder* own = nullptr);
  // From the upper part of A, whose columns have these norms as their rounding goes.
  GramRoot(Matrix upper, const Vector& norms, double limit, FunctionRef<Matrix()> by_qr);

  Matrix r;
  double condition = kInfinity;  // if it is Cholesky's
};

}  // namespace ridgekit
