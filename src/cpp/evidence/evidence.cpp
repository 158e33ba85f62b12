#include "evidence/evidence.hpp"

#include <numbers>

#include "data/sparse_matrix.hpp"
#include "data/subset.hpp"
#include "evidence/eliminated_search.hpp"
#include "evidence/final_fit.hpp"
#include "evidence/one_penalty.hpp"
#include "evidence/several_penalties.hpp"
#include "linalg/qr.hpp"
#include "runtime/errors.hpp"
#include "runtime/memory.hpp"
#include "runtime/parallel.hpp"
#include "runtime/simd.hpp"
#include "system/solve.hpp"

namespace ridgekit {
namespace {

// Beside all the features.
Moments moments_of_target(const Moments& all, Index t) {
  const Index p = all.n_features;
  Moments one{p, 1, all.n_samples, all.total_weight, all.is_centred, {}, {}, {}, {}, {}};
  for (const auto field :
       {&Moments::origin, &Moments::offset, &Moments::summed_squares, &Moments::raw_squares}) {
    (one.*field).setZero(simd::padded(p + 1));
    (one.*field).head(p) = (all.*field).head(p);
    (one.*field)[p] = (all.*field)[p + t];
  }
  one.products.resize(p, p + 1);
  one.products << all.gram(), all.cross().col(t);
  return one;
}

// A search has one triangle for all targets, so a row cannot count for only some of them.
void require_whole_rows(const Data& data) {
  if (!data.omit_nan || data.n_targets() == 1) return;
  const std::vector<Indices> patterns = target_patterns(data);
  if (patterns.size() == 1) return;
  const Vector whole = DataRows(data).all_weights();
  for (const Indices& targets : patterns) {
    const Vector own = DataRows(data, targets).all_weights();
    for (Index i = 0; i < own.size(); ++i)
      if (own[i] != whole[i])
        throw BadInput("row " + std::to_string(i) +
                       " of Y lacks only some of its targets, but a full noise precision is learnt "
                       "from whole rows; drop such rows, or use per_target=True");
  }
}

// The posterior of some targets.
struct Piece {
  Indices targets;
  Posterior posterior;
};

// Every target has data.
class Learner {
 public:
  // `columns` names the targets in errors.
  Learner(const Data& data, const Model& model, const PenaltySum* penalties, bool is_per_target,
          Indices columns)
      : data_(data),
        model_(model),
        penalties_(penalties),
        is_per_target_(is_per_target),
        columns_(std::move(columns)),
        best_{Matrix(penalties ? penalties->size() : 1, is_per_target ? data.n_targets() : 1),
              {},
              Matrix(1, data.n_targets()),
              {},
              true,
              penalties ? penalties->unpenalised.empty() : model.has_proper_prior(),
              Posterior(0, 0)} {
    best_.penalty_dof = best_.alphas;
  }

  BestEvidence run() && {
    if (!is_per_target_) require_whole_rows(data_);
    const std::vector<Indices> groups =
        is_per_target_ ? separable_groups(data_, model_) : std::vector<Indices>(1);
    if (groups.size() == 1) {
      learn(data_, model_, index_range(data_.n_targets()));
    } else {
      for (const Indices& group : groups)
        learn(Subset::of_targets(data_, group).data, model_.pick(group), group);
    }
    Posterior& result = best_.posterior =
        pieces_.size() == 1 ? std::move(pieces_[0].posterior) : joined();
    if (result.why_no_evidence == kImproperPrior) {
      result.log_evidence = restricted_evidence_;
      result.why_no_evidence = result.solution.any_rank_deficient()
                                   ? "the data leave an unpenalised direction undetermined"
                                   : "";
    }
    return std::move(best_);
  }

 private:
  bool is_sum() const { return best_.alphas.rows() > 1; }

  // For targets that share their rows.
  void learn(const Data& data, const Model& model, const Indices& targets) {
    const DataRows rows(data);
    if (!is_per_target_ && rows.n_targets > rows.n_rows)
      require_enough_rows(rows.n_targets, rows.n_rows - model.fit_intercept);
    Searches searches(take(columns_, targets), is_per_target_);
    const auto note_and_model = [&](const Searches&) {
      note(rows, searches, targets);
      return model_of(targets);
    };
    if (penalties_) search_eliminated(rows, model, *penalties_, searches);
    if (!is_sum() && !searches.is_done())
      return pieces_.push_back({targets, search_spectrum(rows, model, searches, note_and_model)});
    std::optional<Summary> summary =
        searches.is_done() ? std::nullopt : search_surface(rows, model, *penalties_, searches);
    if (searches.size() == 1 || !is_sum()) {
      const Model best = note_and_model(searches);
      return pieces_.push_back(
          {targets, summary ? posterior_on(std::move(*summary), best, rows.log_weights())
                            : posterior(data, best)});
    }
    note(rows, searches, targets);
    const double log_weights = rows.log_weights(), side = std::min(rows.n_rows, rows.n_features);
    if (summary || !sparse_of(data.x))
      require_memory(2 * side * side * rows.n_targets, "a covariance for each target",
                     "fit fewer targets at a time");
    const Index first = std::ssize(pieces_);
    for (const Index t : targets) pieces_.push_back({{t}, Posterior(0, 0)});
    parallel_for(rows.n_targets, threads_for(std::pow(side, 3) * rows.n_targets), [&](Index t) {
      check_interrupt();
      const Model best = model_of({targets[t]});
      const DataRows own(data, {t});
      pieces_[first + t].posterior =
          summary ? posterior_on({own, moments_of_target(summary->moments(), t)}, best, log_weights)
                  : posterior(Subset::of_targets(data, {t}).data, best);
    });
  }

  void note(const DataRows& rows, const Searches& searches, const Indices& targets) {
    const double of_weights =
        best_.is_proper
            ? 0
            : rows.log_weights() - (model_.fit_intercept ? std::log(rows.all_weights().sum()) : 0);
    for (Index s = 0; s < searches.size(); ++s) {
      const Peak& peak = searches[s];
      const Index column = is_per_target_ ? targets[s] : 0, k = peak.triangle.rows();
      best_.alphas.col(column) = peak.alphas;
      best_.penalty_dof.col(column) = peak.penalty_dof;
      if (is_per_target_)
        best_.noise_precision.col(column) = peak.noise_precision();
      else
        best_.noise_precision = peak.noise_precision();
      best_.ends.push_back(peak.end);
      best_.is_converged &= peak.is_converged;
      const double n = peak.n_free;
      restricted_evidence_ +=
          (k * (of_weights + peak.log_shrinkage + n * (std::log(n / (2 * std::numbers::pi)) - 1)) -
           n * log_gram_determinant(peak.triangle)) /
          2;
    }
  }

  // Where each has its own sum of penalties, the feature prior is that of the first.
  Model model_of(const Indices& targets) const {
    const Matrix noise =
        is_per_target_ ? take_columns(best_.noise_precision, targets) : best_.noise_precision;
    const Matrix alphas = is_per_target_ ? take_columns(best_.alphas, targets) : best_.alphas;
    const Matrix scales = is_sum() ? Matrix::Ones(1, 1) : alphas;
    Model best({.alpha = scales,
                .noise = noise,
                .prior_target_precision = noise,
                .fit_intercept = model_.fit_intercept},
               data_.n_features(), std::ssize(targets));
    if (model_.prior_mean.size()) best.prior_mean = take_columns(model_.prior_mean, targets);
    best.feature_prior =
        is_sum() ? penalties_->at(alphas.col(0).transpose()) : model_.feature_prior;
    return best;
  }

  Posterior joined() {
    const Model whole = model_of(index_range(data_.n_targets()));
    const bool is_dual = pieces_[0].posterior.covariance.is_dual();
    const auto stands_apart = [&](const Piece& piece) {
      return piece.posterior.covariance.unseen || piece.posterior.covariance.is_dual() != is_dual;
    };
    if (std::ranges::any_of(pieces_, stands_apart)) {
      if (!is_sum()) return posterior(data_, whole);
      for (auto& [targets, own] : pieces_)
        own = primal_posterior(Subset::of_targets(data_, targets).data, model_of(targets),
                               NoiseCorrelation::unwanted);
    }
    Posterior result(data_.n_features(), data_.n_targets());
    result.solution.n_samples.resize(data_.n_targets());
    for (auto& [targets, own] : pieces_) {
      result.solution.put(own.solution, targets);
      for (const Index t : targets) result.solution.n_samples[t] = own.solution.n_samples[0];
      result.put(std::move(own), targets);
    }
    result.set_noise(whole);
    return result;
  }

  const Data& data_;
  const Model& model_;
  const PenaltySum* const penalties_;
  const bool is_per_target_;
  const Indices columns_;
  BestEvidence best_;
  std::vector<Piece> pieces_;
  double restricted_evidence_ = 0;
};

}  // namespace

BestEvidence maximize_evidence(const Data& data, Model model, const std::vector<PenaltyTerm>& terms,
                               bool is_per_target) {
  if (data.weights.cols > 1 && !is_per_target)
    throw BadInput(
        "sample_weight must have one weight per row to learn a full noise precision; or use "
        "per_target=True");
  std::optional<PenaltySum> sum;
  if (!terms.empty()) sum.emplace(terms, data.n_features());
  if (terms.size() == 1) model.feature_prior = sum->at(Vector::Ones(1));
  if (model.feature_prior.rank() == 0)
    throw BadInput("prior_precision is zero, so there is no alpha to learn");
  if (!sum && sparse_of(data.x) && model.feature_prior.is_diagonal())
    sum.emplace(std::vector{PenaltyTerm{index_range(data.n_features()), model.feature_prior}},
                data.n_features());
  const PenaltySum* const penalties = sum ? &*sum : nullptr;
  const auto observed = ObservedTargets::of(data, model, 1);
  if (!observed)
    return Learner(data, model, penalties, is_per_target, index_range(data.n_targets())).run();
  BestEvidence best =
      Learner(observed->data, observed->model, penalties, is_per_target, observed->kept).run();
  best.noise_precision = observed->spread(best.noise_precision);
  if (is_per_target) {
    best.alphas = observed->spread(best.alphas);
    best.penalty_dof = observed->spread(best.penalty_dof);
  } else {
    best.noise_precision = observed->spread(transpose_of(best.noise_precision));
  }
  best.posterior.spread(*observed);
  return best;
}

}  // namespace ridgekit
