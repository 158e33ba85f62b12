// Where a ladder's matrix comes from, and the factorisations that it allows.
#pragma once

#include "factor/factor.hpp"
#include "summary/summary.hpp"

namespace ridgekit {

// Each factor is of A + shift * penalty(). A `limit` is the greatest condition that may serve.
class Rungs {
 public:
  struct Careful {
    std::shared_ptr<const Factor> factor;
    const Matrix* coefficients = nullptr;  // of the `fitted` problems, owned by the factor
  };

  virtual ~Rungs() = default;

  virtual Penalty penalty() const = 0;
  // Whether shared() and cholesky() only guide refinement, until make_exact().
  virtual bool is_provisional() const { return false; }
  virtual void make_exact() {}
  // One factor for the shifts around `anchor`, or null.
  virtual std::shared_ptr<const Factor> shared(double /*anchor*/, double /*limit*/) {
    return nullptr;
  }
  virtual bool serves(const Factor& /*shared*/, double /*shift*/, double /*limit*/) const {
    return false;
  }
  // Null if it cannot be trusted.
  virtual std::shared_ptr<const Factor> cholesky(double shift, double limit) = 0;
  // The last resort, which takes any matrix. The limit is for a start from the Gram matrix.
  virtual Careful careful(double shift, double limit, const Problems* fitted) = 0;
  // A careful factor that has reflected these targets, for problems that one without them could not
  // serve; or none. They are the matrix's own targets if null.
  virtual Careful reflecting(Summary* /*targets*/, double /*shift*/, const Problems& /*fitted*/) {
    return {};
  }
  // From a Cholesky or careful factor, one for the inverses at greater shifts too; or null.
  virtual std::shared_ptr<const Factor> widened(const Factor& /*factor*/, double /*shift*/) {
    return nullptr;
  }
};

// For the Gram matrix of a design: its tridiagonal form, Cholesky, and QR of the design itself.
class SummaryRungs final : public Rungs {
 public:
  // The summary and the penalty's matrices must outlive this.
  SummaryRungs(Summary& summary, const Penalty& penalty) : summary_(summary), penalty_(penalty) {}

  Penalty penalty() const override { return penalty_; }
  bool is_provisional() const override { return summary_.is_provisional(); }
  void make_exact() override { summary_.make_exact(); }
  std::shared_ptr<const Factor> shared(double anchor, double limit) override;
  bool serves(const Factor& shared, double shift, double limit) const override;
  std::shared_ptr<const Factor> cholesky(double shift, double limit) override;
  Careful careful(double shift, double limit, const Problems* fitted) override;
  Careful reflecting(Summary* targets, double shift, const Problems& fitted) override;
  std::shared_ptr<const Factor> widened(const Factor& factor, double shift) override;

 private:
  Careful from_gram_root(double shift, double limit, const Problems* fitted);

  Summary& summary_;
  Penalty penalty_;
  double failed_anchor_ = -1;  // whose Cholesky factor shared() could not trust
  // With a triangle that came from the Gram matrix; null if it has none.
  std::optional<std::unique_ptr<Summary>> rooted_;
};

}  // namespace ridgekit
