#include "select/block_moments.hpp"

#include "data/subset.hpp"
#include "summary/data_rows.hpp"

namespace ridgekit {
namespace {

// The most memory, in doubles, that the summaries of all blocks may take.
constexpr double kMostBlockMemory = 1e8;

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

}  // namespace

std::optional<BlockMoments> BlockMoments::of(const Data& data, const std::vector<Split>& splits,
                                             bool centre) {
  const Index n = data.n_samples(), p = data.n_features();
  const auto most = std::min<Index>(n / 4, kMostBlockMemory / (p * double(p + data.n_targets())));
  const std::vector<Indices> blocks = common_blocks(n, splits, most);
  if (blocks.empty()) return {};
  BlockMoments found;
  found.block_at_.assign(n, -1);
  for (const Indices& block : blocks) {
    found.block_at_[block[0]] = std::ssize(found.moments_);
    found.moments_.push_back(summarise(DataRows(Subset::of_rows(data, block).data), centre));
  }
  return found;
}

Moments BlockMoments::of(std::span<const Index> rows) const {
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

}  // namespace ridgekit
