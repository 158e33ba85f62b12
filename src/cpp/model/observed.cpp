#include "model/observed.hpp"

#include "data/row_noise.hpp"
#include "runtime/errors.hpp"
#include "runtime/memory.hpp"
#include "runtime/parallel.hpp"
#include "summary/data_rows.hpp"

namespace ridgekit {
namespace {

constexpr Index kNoisyRows = 64;

// Calls visit(first row, block) until that returns false.
void for_each_noisy_block(const Data& data, const Model& model,
                          FunctionRef<bool(Index, const NoisyBlock&)> visit) {
  const RowNoise noise(data, model.noise, model.noise_is_covariance);
  NoisyBlock block(data, kNoisyRows);
  for (Index first = 0; first < data.n_samples(); first += kNoisyRows) {
    check_interrupt();
    noise.read(first, std::min(kNoisyRows, data.n_samples() - first), block);
    if (!visit(first, block)) return;
  }
}

// The targets with data, and all that a chain of non-zero entries of H links to them.
Indices reached_targets(const Model& model, Indices reached) {
  const Semidefinite& ties = model.target_prior;
  if (ties.is_diagonal() || model.feature_prior.rank() == 0) return reached;
  std::vector<bool> is_reached(ties.size());
  for (const Index t : reached) is_reached[t] = true;
  for (size_t next = 0; next < reached.size(); ++next) {
    for (Index t = 0; t < ties.size(); ++t) {
      if (is_reached[t] || ties(reached[next], t) == 0) continue;
      is_reached[t] = true;
      reached.push_back(t);
    }
  }
  std::ranges::sort(reached);
  return reached;
}

}  // namespace

Indices usable_counts(const Data& data, const Model& model, Index enough) {
  const Index n = data.n_samples(), k = data.n_targets();
  if (!data.omit_nan && data.weights.empty() && data.noise.empty()) return Indices(k, n);
  Indices counts(k);
  const auto needs_more = [&] { return std::ranges::min(counts) < enough; };
  if (!data.noise.empty()) {
    for_each_noisy_block(data, model, [&](Index, const NoisyBlock& block) {
      for (Index i = 0; i < block.count; ++i)
        for (Index t = 0; t < k; ++t) counts[t] += block.precisions(i, t * k + t) > 0;
      return needs_more();
    });
    return counts;
  }
  // The first rows are usually enough, so the blocks start small.
  constexpr Index kFirstRows = 8, kMostValues = 4096;
  for (Index first = 0, count; first < n && needs_more(); first += count) {
    check_interrupt();
    count = std::min({kFirstRows + 8 * first, ceil_div(kMostValues, k), n - first});
    const Matrix weights = data.entry_weights(first, count),
                 y = data.omit_nan ? data.y.middle_rows(first, count).to_matrix() : weights;
    std::vector<Fault> faults(count);
    if (data.omit_nan) data.x.middle_rows(first, count).mark_faults(faults.data());
    for (Index i = 0; i < count; ++i) {
      if (faults[i] != Fault::none) continue;
      for (Index t = 0; t < k; ++t) counts[t] += weights(i, t) > 0 && !std::isnan(y(i, t));
    }
  }
  return counts;
}

std::unique_ptr<ObservedTargets> ObservedTargets::of(const Data& whole, const Model& model,
                                                     Index min_rows, Ties ties) {
  if (min_rows == 1 && (whole.n_targets() == 1 || whole.targets_share_rows())) return nullptr;
  Indices counts = usable_counts(whole, model, min_rows), kept;
  for (Index t = 0; t < whole.n_targets(); ++t)
    if (counts[t] >= min_rows) kept.push_back(t);
  if (std::ssize(kept) == whole.n_targets()) return nullptr;
  // No solver will read the targets that are left out.
  whole.check_all();
  if (kept.empty()) throw NoData();
  if (ties == Ties::kept) kept = reached_targets(model, std::move(kept));
  return std::unique_ptr<ObservedTargets>(
      new ObservedTargets(whole, model, std::move(kept), std::move(counts), min_rows));
}

ObservedTargets::ObservedTargets(const Data& whole, const Model& whole_model, Indices targets,
                                 Indices counts, Index min_rows)
    : kept(std::move(targets)),
      model(whole_model.pick(kept)),
      data(whole),
      counts_(std::move(counts)),
      min_rows_(min_rows) {
  require_memory(3.0 * whole.n_samples() * whole.n_targets(), "the targets that have data",
                 "drop the others from Y");
  Matrix y = whole.y.to_matrix();
  for (Index t = 0; t < y.cols(); ++t)
    if (counts_[t] < min_rows) y.col(t).setConstant(kNaN);
  data.y = y_ = take_columns(y, kept);
  data.omit_nan = true;
  if (whole.weights.cols > 1)
    data.weights = weights_ = take_columns(whole.weights.to_matrix(), kept);
  if (!whole.noise.empty()) marginalise_row_noise(whole, whole_model, y);
}

void ObservedTargets::marginalise_row_noise(const Data& whole, const Model& whole_model,
                                            const Matrix& y) {
  const Index k = y.cols(), m = std::ssize(kept);
  require_memory(double(y.rows()) * m * m, "the noise of the targets that have data",
                 "drop the others from Y");
  noise_ = uninitialised(y.rows(), m * m);
  const Data unweighted{whole.x.block(0, 0, y.rows(), 0), y, {}, whole.noise, true};
  for_each_noisy_block(unweighted, whole_model, [&](Index first, const NoisyBlock& block) {
    for (Index i = 0; i < block.count; ++i)
      for (Index entry = 0; entry < m * m; ++entry)
        noise_(first + i, entry) = block.precisions(i, kept[entry / m] * k + kept[entry % m]);
    return true;
  });
  data.noise = {noise_.leftCols(m), m * Index{sizeof(double)}};
  model.noise_is_covariance = false;
}

Matrix ObservedTargets::spread(ConstMatrixRef values) const {
  Matrix all = Matrix::Constant(values.rows(), std::ssize(counts_), kNaN);
  put_columns(values, kept, all);
  return all;
}

Solution ObservedTargets::spread(const Solution& path) const {
  const Index k = std::ssize(counts_), m = std::ssize(kept), n_scales = path.coef.cols() / m;
  Solution all(path.coef.rows(), n_scales * k);
  all.coef.setConstant(kNaN);
  all.intercept.setConstant(kNaN);
  const Indices columns = path_columns(kept, n_scales, k);
  all.put(path, columns);
  for (size_t c = 0; c < columns.size(); ++c)
    if (lacks_intercept(c % m)) all.intercept[columns[c]] = kNaN;
  all.n_samples = counts_;
  return all;
}

}  // namespace ridgekit
