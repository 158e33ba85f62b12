#include "evidence/evidence.hpp"

#include <numbers>

#include "data/subset.hpp"
#include "evidence/eliminated_search.hpp"
#include "evidence/in_coordinates.hpp"
#include "evidence/one_penalty.hpp"
#include "evidence/several_penalties.hpp"
#include "linalg/qr.hpp"
#include "runtime/errors.hpp"
#include "runtime/parallel.hpp"
#include "system/evidence_plan.hpp"
#include "system/solve.hpp"

namespace ridgekit {
namespace {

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

// What is to be learnt.
struct Task {
  const RowCovariance& covariance;
  const PenaltySum* penalties;  // null only if the feature prior is the one penalty
  bool is_sum;                  // whether they stand for the feature prior
  bool is_per_target;
};

// Every target has data.
class Learner {
 public:
  // `columns` names the targets in errors.
  Learner(const Data& data, const Model& model, const Task& task, Indices columns)
      : data_(data),
        model_(model),
        covariance_(task.covariance),
        penalties_(task.penalties),
        is_sum_(task.is_sum),
        is_per_target_(task.is_per_target),
        columns_(std::move(columns)),
        best_{Matrix(is_sum_ ? penalties_->size() : 1, is_per_target_ ? data.n_targets() : 1),
              {},
              Matrix(1, data.n_targets()),
              {},
              {},
              true,
              penalties_ ? penalties_->unpenalised.empty() : model.has_proper_prior(),
              Posterior(0, 0)} {
    best_.penalty_dof = best_.alphas;
  }

  BestEvidence run() && {
    if (!is_per_target_) require_whole_rows(data_);
    std::vector<Indices> groups(1);
    if (is_per_target_) groups = separable_groups(data_, model_);
    if (groups.size() == 1) {
      learn_whitened(data_, model_, index_range(data_.n_targets()));
    } else {
      data_.check_all();  // the errors of a group would count its own columns
      for (const Indices& group : groups)
        learn_whitened(Subset::of_targets(data_, group).data, model_.pick(group), group);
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
  // These two take targets that share their rows.
  void learn_whitened(const Data& data, const Model& model, const Indices& targets) {
    if (covariance_.empty()) return learn(data, model, targets);
    const auto whitened = std::make_shared<WhitenedData>(data, covariance_, model.fit_intercept);
    const size_t first = pieces_.size();
    learn(whitened->data, model, targets);
    restricted_evidence_ += targets.size() * whitened->whitening->log_determinant() / 2;
    for (Piece& piece : std::span(pieces_).subspan(first)) {
      Posterior& found = piece.posterior;
      found.undo_whitening(*whitened->whitening);
      const Index place = std::ranges::find(targets, piece.targets[0]) - targets.begin();
      found.solution.intercept += whitened->y.origin.segment(place, piece.targets.size());
      if (found.covariance.is_dual()) found.covariance.owners.push_back(whitened);
    }
  }

  void learn(const Data& data, const Model& model, const Indices& targets) {
    const DataRows rows(data);
    if (!is_per_target_ && rows.n_targets > rows.n_rows)
      require_enough_rows(rows.n_targets, rows.n_rows - model.fit_intercept);
    Searches searches(take(columns_, targets), is_per_target_);
    // Each search ends at a shift of its own.
    Job job = Job::of(rows, model.feature_prior,
                      Vector::LinSpaced(searches.size(), 1, searches.size()), Need::variances);
    if (is_sum_) job.has_diagonal_prior = penalties_->is_diagonal();
    const EvidencePlan route = plan_evidence(job, penalties_ ? penalties_->size() : 1);
    Summaries summaries(rows, model, searches.extent());
    if (penalties_ && route.elimination_cost)
      search_eliminated(summaries, *penalties_, *route.elimination_cost, searches);
    if (!is_sum_ && !searches.is_done()) {
      const auto note_and_model = [&](const Searches&) {
        note(rows, searches, targets);
        return model_of(targets);
      };
      return pieces_.push_back(
          {targets, search_spectrum(summaries, route.spectrum, searches, note_and_model)});
    }
    if (!searches.is_done()) search_surface(summaries, *penalties_, route.most_bands, searches);
    note(rows, searches, targets);

    const bool changes_coordinates =
        is_sum_ && !summaries.has_primal() && pays_to_change_coordinates(data, model_, *penalties_);
    const auto fit = [&](const DataRows& own, Index first, const Indices& some) {
      std::vector<Peak> peaks;
      for (Index s = first; s < first + (is_per_target_ ? own.n_targets : 1); ++s)
        peaks.push_back(searches.take(s));
      const auto in_coordinates = [&](const Data& turned, const Model& best) {
        return summaries.fit_in_coordinates(DataRows(turned), first, best, *penalties_, peaks[0]);
      };
      if (changes_coordinates)
        if (auto found = posterior_in_coordinates(own.data(), noise_model_of(some), *penalties_,
                                                  alphas_of(some), in_coordinates))
          return std::move(*found);
      return summaries.fit(own, first, model_of(some), *penalties_, peaks);
    };
    if (searches.size() == 1 || !is_sum_)
      return pieces_.push_back({targets, fit(rows, 0, targets)});
    const double side = std::min(rows.n_rows, rows.n_features);
    const Index first = std::ssize(pieces_);
    for (const Index t : targets) pieces_.push_back({{t}, Posterior(0, 0)});
    parallel_for(rows.n_targets, threads_for(std::pow(side, 3) * rows.n_targets), [&](Index t) {
      check_interrupt();
      const Subset own = Subset::of_targets(data, {t});
      pieces_[first + t].posterior = fit(DataRows(own.data), t, {targets[t]});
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
      best_.idle.insert(best_.idle.end(), peak.idle.begin(), peak.idle.end());
      best_.is_converged &= peak.is_converged;
      const double n = peak.n_free;
      restricted_evidence_ +=
          (k * (of_weights + peak.log_shrinkage + n * (std::log(n / (2 * std::numbers::pi)) - 1)) -
           n * log_gram_determinant(peak.triangle)) /
          2;
    }
  }

  // Of the first, where each target has its own.
  Vector alphas_of(const Indices& targets) const {
    return best_.alphas.col(is_per_target_ ? targets[0] : 0).transpose();
  }

  // All but the feature prior.
  Model noise_model_of(const Indices& targets) const {
    const Matrix noise =
        is_per_target_ ? take_columns(best_.noise_precision, targets) : best_.noise_precision;
    const Matrix alphas = is_sum_          ? Matrix(Matrix::Ones(1, 1))
                          : is_per_target_ ? take_columns(best_.alphas, targets)
                                           : best_.alphas;
    Model best({.alpha = alphas,
                .noise = noise,
                .prior_target_precision = noise,
                .fit_intercept = model_.fit_intercept},
               data_.n_features(), std::ssize(targets));
    if (model_.prior_mean.size()) best.prior_mean = take_columns(model_.prior_mean, targets);
    return best;
  }

  Model model_of(const Indices& targets) const {
    Model best = noise_model_of(targets);
    best.feature_prior = is_sum_ ? penalties_->at(alphas_of(targets)) : model_.feature_prior;
    return best;
  }

  Posterior fit_in_primal_form(const Indices& targets) const {
    const Subset own = Subset::of_targets(data_, targets);
    if (covariance_.empty())
      return primal_posterior(own.data, model_of(targets), NoiseCorrelation::unwanted);
    const WhitenedData whitened(own.data, covariance_, model_.fit_intercept);
    Posterior found =
        primal_posterior(whitened.data, model_of(targets), NoiseCorrelation::unwanted);
    found.undo_whitening(*whitened.whitening);
    found.solution.intercept += whitened.y.origin;
    return found;
  }

  Posterior joined() {
    const Indices all = index_range(data_.n_targets());
    const bool is_dual = pieces_[0].posterior.covariance.is_dual();
    const auto stands_apart = [&](const Piece& piece) {
      return piece.posterior.covariance.unseen || piece.posterior.covariance.is_dual() != is_dual;
    };
    if (std::ranges::any_of(pieces_, stands_apart)) {
      if (!is_sum_) return posterior(data_, covariance_, model_of(all), NoiseCorrelation::unwanted);
      for (Piece& piece : pieces_) piece.posterior = fit_in_primal_form(piece.targets);
    }
    Posterior result(data_.n_features(), data_.n_targets());
    result.solution.n_samples.resize(data_.n_targets());
    for (auto& [targets, own] : pieces_) {
      result.solution.put(own.solution, targets);
      for (const Index t : targets) result.solution.n_samples[t] = own.solution.n_samples[0];
      result.put(std::move(own), targets);
    }
    result.set_noise(noise_model_of(all));
    return result;
  }

  const Data& data_;
  const Model& model_;
  const RowCovariance& covariance_;
  const PenaltySum* const penalties_;
  const bool is_sum_, is_per_target_;
  const Indices columns_;
  BestEvidence best_;
  std::vector<Piece> pieces_;
  double restricted_evidence_ = 0;
};

}  // namespace

BestEvidence maximize_evidence(const Data& data, const RowCovariance& covariance, Model model,
                               const std::vector<PenaltyTerm>& terms, bool is_per_target) {
  if (data.weights.cols > 1 && !is_per_target)
    throw BadInput(
        "sample_weight must have one weight per row to learn a full noise precision; or use "
        "per_target=True");
  std::optional<PenaltySum> sum;
  if (!terms.empty()) sum.emplace(terms, data.n_features());
  const bool is_sum = terms.size() > 1 || (sum && pays_to_change_coordinates(data, model, *sum));
  if (sum && !is_sum) model.feature_prior = sum->at(Vector::Ones(1));
  if (model.feature_prior.rank() == 0)
    throw BadInput("prior_precision is zero, so there is no alpha to learn");
  if (!sum && data.x.is_sparse() && model.feature_prior.is_diagonal())
    sum.emplace(std::vector{PenaltyTerm{index_range(data.n_features()), model.feature_prior}},
                data.n_features());
  const Task task{covariance, sum ? &*sum : nullptr, is_sum, is_per_target};
  const auto observed = ObservedTargets::of(data, model, 1);
  if (!observed) return Learner(data, model, task, index_range(data.n_targets())).run();
  BestEvidence best = Learner(observed->data, observed->model, task, observed->kept).run();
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
