// The choice of route: a pure function of sizes, which docs/architecture.md spells out.
#pragma once

#include "data/sparse_matrix.hpp"
#include "factor/ladder.hpp"
#include "factor/rounded.hpp"
#include "summary/data_rows.hpp"

namespace ridgekit {

enum class Form { primal, dual, iterative, eliminated };

// What the caller will ask of the factors.
enum class Need {
  coefficients,
  variances,  // and coefficients, for these targets or for others
  leverages,  // of every row at every shift, and coefficients
};

struct Job {
  // For the problems that these shifts stand for.
  static Job of(const DataRows& rows, const Semidefinite& prior, const Vector& shifts, Need need);
  static Job of(const DataRows& rows, const Semidefinite& prior, const Problems& problems);
  static Job of(const Summary& summary, const Vector& shifts, Need need);
  static Job of_kernel(Index n_rows, bool has_even_weights, const Vector& shifts, Need need);

  Index n_rows, n_features;
  Index n_problems = 1, n_shifts = 1;
  Need need = Need::coefficients;
  bool is_sparse = false;
  bool has_diagonal_prior = true;  // which the dual and the iteration need
  bool is_penalised = false;       // every feature, at every shift
  bool has_rows = true;            // and not just their summary
  bool is_kernel = false;          // only the dual's matrix is known
  bool has_even_weights = true;    // which eigenvectors of a kernel need
  SparseProfile profile{};         // of a sparse X
  bool may_iterate = true;
  ScalarType type = ScalarType::float64;  // of X
  // Whether the answers will be rotated, which hands the error of a large target to a small one.
  bool mixes_targets = false;
  Index n_root_entries = 0;  // of the prior, if it has a sparse root
  bool is_plain = false;     // see are_plain()
};

// Whether X and Y are whole arrays, and each problem is one target with no prior mean.
bool are_plain(const DataRows& rows, const Problems& problems);

// How targets that are too many to refine share a factor that needs no refinement.
struct ManyTargets {
  bool solves_rows;      // for the operator from Y to the coefficients, and not for each target
  bool is_single;        // whether to try the product with Y in float32
  bool has_single_gram;  // and the Gram matrix too
};

struct Plan {
  Form form;
  Ladder::Rules rules;
  double cost;                            // in multiply-adds, of the direct form
  Index most_rank = 0;                    // up to which to try a low-rank factor of a kernel first
  std::optional<RoundedRules> rounded{};  // if System::of should start from rounded rows
  bool defers_gram = false;               // whether System::of should start from a WoodburyFactor
  std::optional<ManyTargets> many{};
};

Plan plan(const Job& job);

// For a job whose form is settled. A factor must serve all its shifts.
std::optional<ManyTargets> plan_many_targets(const Job& job, Form form);
// The condition up to which the fits of many targets to an X of this type need no refinement.
double direct_limit_of_many(ScalarType type);

// Whether to reflect new rows into a kept QR factor for each shift, and not factorise again.
bool prefers_updating(Index n_features, Index n_shifts, Index n_new_rows);

// Whether a training set's many fits should predict its held-out rows through eigenvectors, with no
// coefficients.
bool pays_to_expand(const Job& training, Index n_held_out);

struct Splitting {
  Index n_splits, n_held_out;  // in all the splits together
  bool are_complements;        // whether each split trains on all the rows that it does not test
};

enum class FoldRoute {
  apart,       // a system for each training set
  row_space,   // the same, in the coordinates of the span of a wide X's rows
  whole_dual,  // a closed form on the dual of all the rows
};

FoldRoute plan_folds(const Job& job, const Splitting& splitting);

// Sets the side up to which sparse X is factorised, and returns the previous one. A negative one
// leaves that to the cost. For tests.
Index set_largest_direct_side(Index side);

enum class Rounding { by_cost, always, never };
// Sets when dense fits start from rounded rows, and returns the previous rule. For tests.
Rounding set_rounding(Rounding rule);

}  // namespace ridgekit
