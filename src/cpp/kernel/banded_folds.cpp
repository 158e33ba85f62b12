#include "kernel/banded_folds.hpp"

#include "data/shifted_rows.hpp"
#include "linalg/product.hpp"
#include "linalg/row_operations.hpp"
#include "runtime/errors.hpp"
#include "runtime/memory.hpp"
#include "runtime/parallel.hpp"
#include "select/training.hpp"
#include "system/primal.hpp"
#include "system/solve.hpp"

namespace ridgekit {
namespace {

// The conditions up to which a kernel, which has no rows to refine against, keeps the promises:
// on held-out errors and on coefficients for float64 X, and on both for float32 X.
constexpr double kBandErrorsLimit = 1e7, kBandFitLimit = kVarianceLimit, kSingleBandLimit = 1e9;

// Stands for a weight of zero where the penalty must be finite. Such a band then changes no digit.
constexpr double kLeastBandWeight = 1e-100;

// The columns of a band are gathered this many at a time, from this many rows at a time.
constexpr Index kGatheredColumns = 1024, kGatheredRows = 16;

// The n x n matrices that a candidate holds beside the bands' own.
constexpr double kCandidateMatrices = 6;

// A system for each training set, from sums that it does not own.
class SharedFolds final : public Validator {
 public:
  SharedFolds(const Data& data, Model model, Vector scales, const std::vector<Split>& splits,
              const BlockMoments* blocks)
      : Validator(data, std::move(model), std::move(scales), false),
        splits_(splits),
        blocks_(blocks) {}

  void hold_out(Index split, HeldOut& sums) override {
    Training(data_, grid_, splits_[split], blocks_).hold_out(sums.scales, sums);
  }
  Solution refit(const Model& model) override { return solve(data_, model); }

 private:
  const std::vector<Split>& splits_;
  const BlockMoments* blocks_;
};

}  // namespace

BandedFolds::BandedFolds(const Data& data, bool fit_intercept, Indices bands, Matrix candidates,
                         Vector alphas, std::vector<Split> splits)
    : data_(data),
      fit_intercept_(fit_intercept),
      bands_(std::move(bands)),
      candidates_(std::move(candidates)),
      alphas_(std::move(alphas)),
      splits_(std::move(splits)),
      preferred_(data.n_targets()),
      places_(data.n_targets()),
      has_dual_(data.n_targets()) {
  const DataRows rows(data_);
  weights_ = rows.all_weights();
  const Moments moments = summarise(rows, fit_intercept, Extent::none);
  if (moments.n_samples == 0) throw NoData();
  mean_ = moments.mean();
  if (prefers_kernels()) {
    for (Index band = 0; band < candidates_.cols(); ++band) kernels_.push_back(kernel_of(band));
    duals_ = zeros(data.n_samples(), data.n_targets());
  } else if (!splits_.empty() && data.n_features() <= data.n_samples()) {
    blocks_ = BlockMoments::of(data_, splits_, fit_intercept);
  }
}

// A candidate decomposes one kernel, or a Gram matrix for each split.
bool BandedFolds::prefers_kernels() const {
  const double n = data_.n_samples(), p = data_.n_features();
  return !data_.x.lazy && n * n * n < std::max<double>(splits_.size(), 1) * p * p * p &&
         fits_in_memory((candidates_.cols() + kCandidateMatrices) * n * n);
}

Matrix BandedFolds::kernel_of(Index band) const {
  const Index n = data_.n_samples();
  Indices columns = index_range(data_.n_features());
  std::erase_if(columns, [&](Index j) { return bands_[j] != band; });
  Matrix kernel = zeros(n, n);
  for_each_part({0, std::ssize(columns)}, kGatheredColumns, [&](Range part) {
    const auto own = std::span(columns).subspan(part.first, part.count);
    const Vector mean = take_columns(mean_, own);
    Matrix x = uninitialised(n, part.count);
    parallel_for(ceil_div(n, kGatheredRows), threads_for(32.0 * x.size()), [&](Index task) {
      const Index first = task * kGatheredRows, count = std::min(kGatheredRows, n - first);
      data_.x.middle_rows(first, count).transposed().copy_rows_to(own, &x(first, 0), 1, x.cols());
      x.middleRows(first, count).rowwise() -= mean;
    });
    add_row_gram(x, kernel);
  });
  mirror_upper(kernel);
  return kernel;
}

std::unique_ptr<KernelFolds> BandedFolds::on_kernel(Index candidate) {
  if (kernels_.empty()) return nullptr;
  const Index n = data_.n_samples();
  // Centring leaves the ones in the null space. A constant, which the intercept undoes, lifts them
  // to a typical eigenvalue.
  double lift = 0;
  for (Index band = 0; band < candidates_.cols() && fit_intercept_; ++band)
    lift += candidates_(candidate, band) * weights_.dot(kernels_[band].diagonal()) /
            (n * weights_.sum());
  if (kernel_.size() == 0) kernel_ = uninitialised(n, n);
  Vector squares(n);
  parallel_for(n, threads_for(8.0 * kernels_.size() * n * n), [&](Index i) {
    kernel_.row(i).setConstant(lift);
    for (Index band = 0; band < candidates_.cols(); ++band)
      add_scaled(candidates_(candidate, band), &kernels_[band](i, 0), n, &kernel_(i, 0));
    squares[i] = kernel_.row(i).cwiseAbs2().dot(weights_);
  });
  const double norm = std::sqrt(squares.dot(weights_));
  if (!(norm < kInfinity)) return nullptr;

  const bool is_single = data_.x.type == ScalarType::float32;
  using Intercept = KernelFolds::Intercept;
  auto search = std::make_unique<KernelFolds>(
      Data{kernel_, data_.y, data_.weights}, fit_intercept_ ? Intercept::centred : Intercept::none,
      alphas_, splits_, is_single ? Precision::float32 : Precision::float64);
  conditions_ = (norm + alphas_.array()) * search->inverse_norms().array();
  if (!(conditions_.array() <= (is_single ? kSingleBandLimit : kBandErrorsLimit)).all())
    return nullptr;
  return search;
}

Model BandedFolds::model_of(Index candidate, const Vector& alphas, Index n_targets) const {
  const Vector precisions =
      take_columns(candidates_.row(candidate), bands_).cwiseMax(kLeastBandWeight).cwiseInverse();
  return Model({.alpha = alphas, .prior_precision = precisions, .fit_intercept = fit_intercept_},
               data_.n_features(), n_targets);
}

std::unique_ptr<Search> BandedFolds::on_features(Index candidate) const {
  Search::MakeValidator on_blocks;
  if (blocks_)
    on_blocks = [this](const Data& some, Model model, Vector scales,
                       const std::vector<Split>& all) {
      const bool is_whole = some.n_targets() == data_.n_targets();
      return std::make_unique<SharedFolds>(some, std::move(model), std::move(scales), all,
                                           is_whole ? &*blocks_ : nullptr);
    };
  return std::make_unique<Search>(data_, model_of(candidate, Vector::Ones(1), data_.n_targets()),
                                  alphas_, splits_, std::move(on_blocks));
}

void BandedFolds::prefer(Index candidate, const Indices& targets, const Indices& places,
                         KernelFolds* search) {
  const double limit = data_.x.type == ScalarType::float32 ? kSingleBandLimit : kBandFitLimit;
  const auto duals = search && !targets.empty() ? search->fit(targets, places) : std::nullopt;
  if (duals) put_columns(duals->coef, targets, duals_);
  for (size_t c = 0; c < targets.size(); ++c) {
    preferred_[targets[c]] = candidate;
    places_[targets[c]] = places[c];
    has_dual_[targets[c]] = duals && conditions_[places[c]] <= limit;
  }
}

void BandedFolds::fit_from_duals(Solution& solution) const {
  const Index p = data_.n_features();
  const ShiftedRows centred(data_.x, mean_);
  const Matrix weights = transpose_of(take_rows(candidates_, preferred_));
  solution.coef = product(ArrayView(centred).transposed(), duals_);
  for (Index j = 0; j < p; ++j) solution.coef.row(j).array() *= weights.row(bands_[j]).array();
  solution.intercept = mean_.segment(p, data_.n_targets()) - product(mean_.head(p), solution.coef);
  solution.methods = kDual;
}

void BandedFolds::fit_afresh(Index candidate, const Indices& targets, Solution& solution) const {
  const Index k = data_.n_targets();
  const Model model = model_of(candidate, take_columns(alphas_, places_), k);
  if (blocks_) {
    const DataRows rows(data_);
    Summary summary(rows, blocks_->of(index_range(data_.n_samples())));
    const Problems problems = problems_for(model, {}, Vector::Ones(1)).subset(targets);
    PrimalSystem system(std::move(summary), Penalty(model.feature_prior), problems.shifts,
                        Need::coefficients);
    solution.put(system.fit(problems), targets);
  } else {
    solution.put(solve(Subset::of_targets(data_, targets).data, model.pick(targets)), targets);
  }
  for (Index j = 0; j < data_.n_features(); ++j)
    if (candidates_(candidate, bands_[j]) == 0)
      for (const Index t : targets) solution.coef(j, t) = 0;
}

Solution BandedFolds::fit() const {
  const Index k = data_.n_targets();
  require_memory(2.0 * k * data_.n_features(), "the coefficients", "fit fewer targets at a time");
  Solution solution(data_.n_features(), k);
  if (std::ranges::count(has_dual_, true) > 0) fit_from_duals(solution);
  std::vector<Indices> others(candidates_.rows());
  for (Index t = 0; t < k; ++t)
    if (!has_dual_[t]) others[preferred_[t]].push_back(t);
  for (Index candidate = 0; candidate < candidates_.rows(); ++candidate)
    if (!others[candidate].empty()) fit_afresh(candidate, others[candidate], solution);
  solution.n_samples = {(weights_.array() > 0).count()};
  return require_finite(std::move(solution));
}

}  // namespace ridgekit
