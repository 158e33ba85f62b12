#include "validate/folds.hpp"

#include "gram/subset.hpp"
#include "runtime/errors.hpp"
#include "runtime/parallel.hpp"
#include "solve/dual.hpp"
#include "solve/residuals.hpp"
#include "solve/row_space.hpp"
#include "solve/solve.hpp"

namespace ridgekit {
namespace {

// The most memory, in doubles, that the summaries of all blocks may take.
constexpr double kMostBlockMemory = 1e8;

BadInput empty_fold(size_t split) {
  return BadInput("the training rows of split " + std::to_string(split) +
                  " of cv are empty: none has a positive weight and an observed target");
}

// The coarsest blocks of rows of which every training and test set is a union. Empty if there are
// more than `most`, or if a set repeats a row.
std::vector<Indices> common_blocks(Index n, const std::vector<Split>& splits, Index most) {
  Indices block_of(n, 0), last_set(n, -1);
  Index n_blocks = 1, set = 0;
  for (const Split& split : splits) {
    for (const auto rows : {split.train, split.test}) {
      Indices renamed(2 * n_blocks, -1);
      for (const Index i : rows)
        if (std::exchange(last_set[i], set) == set) return {};
      n_blocks = 0;
      for (Index i = 0; i < n; ++i) {
        Index& name = renamed[2 * block_of[i] + (last_set[i] == set)];
        if (name < 0) name = n_blocks++;
        block_of[i] = name;
      }
      if (n_blocks > most) return {};
      ++set;
    }
  }
  std::vector<Indices> blocks(n_blocks);
  for (Index i = 0; i < n; ++i) blocks[block_of[i]].push_back(i);
  return blocks;
}

class BlockMoments {
 public:
  BlockMoments(const Data& data, const std::vector<Indices>& blocks, bool centre)
      : block_at_(data.n_samples(), -1) {
    for (const Indices& block : blocks) {
      block_at_[block[0]] = std::ssize(moments_);
      moments_.push_back(summarise(DataRows(Subset::of_rows(data, block).data), centre));
    }
  }

  // `rows` is a union of blocks, and not empty.
  Moments of(std::span<const Index> rows) const {
    std::optional<Moments> total;
    for (const Index i : rows) {
      if (block_at_[i] < 0) continue;
      if (total)
        total->merge(moments_[block_at_[i]]);
      else
        total = moments_[block_at_[i]];
    }
    return std::move(*total);
  }

 private:
  Indices block_at_;  // for the first row of each block
  std::vector<Moments> moments_;
};

HeldOut validate_by_moments(const Data& data, const Model& model, const Vector& scales,
                            const Split& split, const BlockMoments& moments) {
  const Subset train = Subset::of_rows(data, split.train), test = Subset::of_rows(data, split.test);
  const DataRows train_rows(train.data), test_rows(test.data);
  Design design(train_rows, moments.of(split.train));
  if (design.moments().n_samples == 0) throw NoData();
  const Solution path = solve(std::move(design), model, scales);
  if (std::ssize(split.test) <= data.n_features()) return score(test.data, path);
  Design held_out(test_rows, moments.of(split.test));
  const Index k = data.n_targets();
  Columns columns{Vector::Zero(path.coef.cols())};
  for (Index c = 0; c < columns.size(); ++c) columns.targets.push_back(c % k);
  HeldOut sums(scales.size(), k);
  sums.squares = residual_squares(held_out, columns, path.coef, path.intercept);
  sums.weights.setConstant(held_out.moments().total_weight);
  sums.note(path);
  return sums;
}

std::vector<HeldOut> validate_together(const Data& data, const Model& model, const Vector& scales,
                                       const std::vector<Split>& splits, bool is_coupled) {
  const Index n = data.n_samples(), p = data.n_features();
  std::optional<BlockMoments> moments;
  if (!is_coupled && plan_for(DataRows(data), model, Need::coefficients).form == Form::primal) {
    const auto most = std::min<Index>(n / 4, kMostBlockMemory / (p * double(p + data.n_targets())));
    if (const auto blocks = common_blocks(n, splits, most); !blocks.empty())
      moments.emplace(data, blocks, model.fit_intercept);
  }
  if (!moments) data.check_all();
  std::vector<HeldOut> sums;
  for (const Split& split : splits) {
    check_interrupt();
    try {
      sums.push_back(moments
                         ? validate_by_moments(data, model, scales, split, *moments)
                         : score(Subset::of_rows(data, split.test).data,
                                 solve(Subset::of_rows(data, split.train).data, model, scales)));
    } catch (const NoData&) {
      sums.emplace_back(scales.size(), data.n_targets());
    }
  }
  return sums;
}

std::vector<HeldOut> validate_by_groups(const Data& data, const Model& model, const Vector& scales,
                                        const std::vector<Split>& splits) {
  const std::vector<Indices> groups = separable_groups(data, model);
  if (groups.size() <= 1) return validate_together(data, model, scales, splits, groups.empty());
  std::vector<HeldOut> sums(splits.size(), HeldOut(scales.size(), data.n_targets()));
  for (const Indices& group : groups) {
    const auto part = validate_together(Subset::of_targets(data, group).data, model.pick(group),
                                        scales, splits, false);
    for (size_t i = 0; i < splits.size(); ++i) sums[i].put(part[i], group);
  }
  return sums;
}

std::vector<HeldOut> require_fitted(std::vector<HeldOut> sums) {
  for (size_t i = 0; i < sums.size(); ++i)
    if (!sums[i].is_fitted) throw empty_fold(i);
  return sums;
}

}  // namespace

std::vector<HeldOut> validate_splits(const Data& data, const Model& model, const Vector& scales,
                                     const std::vector<Split>& splits) {
  for (size_t i = 0; i < splits.size(); ++i)
    if (splits[i].train.empty()) throw empty_fold(i);
  // The shortest fit is Euclidean, which the coordinates keep only for the identity.
  const bool keeps_fits =
      model.feature_prior.is_identity() || (model.has_proper_prior() && scales.minCoeff() > 0);
  try {
    if (2 * data.n_samples() < data.n_features() && model.feature_prior.is_diagonal() &&
        keeps_fits && !data.x.lazy && !prior_mean_swamps(data, model.prior_mean)) {
      const RowSpace space(data, model, RowSpace::Basis::unwanted);
      return require_fitted(validate_by_groups(space.data, space.model, scales, splits));
    }
    return require_fitted(validate_by_groups(data, model, scales, splits));
  } catch (const BadInput&) {
    check_whole(data, model);
    throw;
  }
}

}  // namespace ridgekit
