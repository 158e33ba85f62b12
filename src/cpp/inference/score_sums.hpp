// The middle of a sandwich. Every kind is a weighted sum of terms T'T, where the rows of T are sums
// of scores: of one row, of a cluster, or of a moving window.
#pragma once

#include "inference/error_kind.hpp"
#include "runtime/function_ref.hpp"
#include "runtime/lookahead.hpp"

namespace ridgekit {

struct ScoreTerm {
  static constexpr Index kDropped = -1;

  bool is_of_single_rows() const { return lags == 0 && clusters.empty(); }
  Index n_sums(Index n_rows) const { return clusters.empty() ? n_rows + lags : n_clusters; }

  double weight = 1;
  // Sum t is of the rows from t - lags to t. Two rows then meet as often as Bartlett's kernel says.
  Index lags = 0;
  Indices clusters{};  // empty, or for each row
  Index n_clusters = 0;
};

// The rows of cluster g are order[starts[g]] up to order[starts[g + 1]].
struct ClusterRows {
  explicit ClusterRows(const ScoreTerm& term);
  std::span<const Index> of(Index g) const {
    return std::span(order).subspan(starts[g], starts[g + 1] - starts[g]);
  }

  Indices starts, order;
};

// The `errors` argument.
struct ErrorRequest {
  ErrorRule rule;
  // For each way of clustering, a code for each row: a small number, from 0.
  std::vector<std::span<const Index>> labels{};
  // Whether a leverage of 1, or no residual degrees of freedom, gives NaN errors and no exception.
  bool gives_nan = false;
};

struct ScoreTerms {
  // Without weights, every row counts. Throws BadInput if a way has only one cluster.
  ScoreTerms(const ErrorRequest& request, Index n_rows, const Vector& weights);

  std::vector<ScoreTerm> terms;
  Index least_clusters = 0;
};

// Rows times their residuals, in any coordinates. Several threads read them at once.
class ScoreRows {
 public:
  ScoreRows(Index rows, Index columns, double work)
      : n_rows(rows), width(columns), row_work(work) {}
  virtual ~ScoreRows() = default;

  // Each row of `out` is followed by finite values, at least one and up to a whole vector, which
  // may be overwritten with others.
  virtual void read(Index first, MatrixRef out) const = 0;
  virtual void announce(Index /*first*/, Index /*count*/, Lookahead&) const {}

  Index n_rows, width;
  double row_work;  // in multiply-adds
};

// The matrix T of one term, without its weight.
class ScoreSums {
 public:
  // Both must outlive this.
  ScoreSums(const ScoreRows& scores, const ScoreTerm& term);

  using Visit = FunctionRef<void(Index part, Index first, MatrixRef block, Lookahead* ahead)>;
  // For a visit that does `work` multiply-adds on each row.
  Index n_parts(double work) const;
  // Gives padded blocks of T, which `visit` may overwrite, on a thread for each part.
  void for_each(Index n_parts, Visit visit) const;

  // A square R with R'R = T'T, by QR where the Gram matrix would lose digits.
  Matrix root() const;
  Matrix to_matrix() const;
  Vector column_squares() const;

 private:
  Matrix padded_rows(Index count) const;
  Index block_height() const;
  void for_each_of_part(Index part, Index begin, Index end, Visit visit) const;
  void for_each_in(const ScoreRows& scores, Index part, Index begin, Index end, Visit visit) const;
  void for_each_window(Index part, Index begin, Index end, Visit visit) const;

  const ScoreRows& scores_;
  const ScoreTerm& term_;
  Matrix of_clusters_;
};

}  // namespace ridgekit
