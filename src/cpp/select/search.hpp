// The one engine of cross-validation, for every scale of a model's prior.
#pragma once

#include "select/dual_form.hpp"
#include "select/validator.hpp"

namespace ridgekit {

// Sums over the splits, with a row for each scale and a column for each target, or one for all.
// Their ratio is the mean score, or for summed squares the pooled mean squared error.
struct Scores {
  Matrix totals, weights;
  FitNotes notes;
};

// Its calls share their summaries and factors, so only one thread may use it at a time.
class Search {
 public:
  // Makes the validator of some targets and scales, in place of the linear model's own.
  using MakeValidator = std::function<std::unique_ptr<Validator>(const Data&, Model, Vector scales,
                                                                 const std::vector<Split>&)>;

  // No splits stand for leaving out each row in turn, which counts as one split. The arrays of
  // `data` and of the splits must outlive this.
  Search(const Data& data, Model model, Vector scales, std::vector<Split> splits,
         MakeValidator make_validator = {});
  Search(const Search&) = delete;

  // If `errors` is given, it receives those of the last split, as from errors().
  Scores score(Metric metric, Matrix* errors = nullptr);

  // These need targets that share their rows. The first gives Y less its prediction for the test
  // rows of a split, and the second the fits to its training rows.
  FitNotes errors(Index split, Range scales, Matrix& found);
  Solution path(Index split, Range scales);

  // The fit to all the rows, for a model that differs only in alpha. It ends the search.
  Solution refit(Model model);

 private:
  Index n_splits() const { return std::max<Index>(std::ssize(splits_), 1); }
  std::unique_ptr<Validator> validator(const Data& data, Model model, Vector scales,
                                       bool is_coupled, SharedDual* shared = nullptr) const;
  Validator& whole();
  void hold_out(Validator& validator, const Data& data, Index split, Range scales, Metric metric,
                Matrix* errors, FunctionRef<void(const HeldOut&)> use) const;

  const Data data_;
  const Model model_;
  const Vector scales_;
  const std::vector<Split> splits_;
  const MakeValidator make_validator_;
  std::unique_ptr<Validator> whole_;    // for all the targets and scales
  std::unique_ptr<SharedDual> shared_;  // for blocks of targets that have the same rows and shifts
};

}  // namespace ridgekit
