#include "inference/eliminated_sandwich.hpp"

#include "inference/scores.hpp"
#include "linalg/product.hpp"
#include "linalg/row_operations.hpp"
#include "runtime/memory.hpp"
#include "runtime/parallel.hpp"

// The inverse times the sums of scores is E + B Q, where E is sparse and B has few columns. Its
// square is E'E + H'Q + Q'H, with H = B'E + B'B Q / 2.

namespace ridgekit {
namespace {

// Each row's one entry in the eliminated block, times the diagonal and the row's amount.
struct LevelScores {
  LevelScores(const SparseParts& x, const Vector& diagonal, const Vector& amounts)
      : n_features(diagonal.size()),
        features(amounts.size(), 0),
        values(Vector::Zero(amounts.size())) {
    const Compressed& runs = x.scattered->by_rows();
    for (Index i = 0; i < amounts.size(); ++i) {
      for (Index e = runs.starts[i]; e < runs.starts[i + 1]; ++e) {
        const Index j = runs.indices[e];
        if (diagonal[j] == 0 || runs.values[e] == 0 || amounts[i] == 0) continue;
        features[i] = j;
        values[i] = diagonal[j] * runs.values[e] * amounts[i];
      }
    }
  }

  Index n_features;
  Indices features;
  Vector values;
};

// E for one term, without its weights and squares.
LevelSums sum_levels(const LevelScores& scores, const ScoreTerm& term) {
  const Index n = scores.values.size(), n_sums = term.n_sums(n);
  require_memory(4.0 * n * std::min(term.lags + 1, scores.n_features),
                 "the sums of the levels' scores", "use fewer lags");
  LevelSums sums{};
  Indices places(scores.n_features, -1);
  const auto add = [&](Index i) {
    if (scores.values[i] == 0) return;
    Index& place = places[scores.features[i]];
    if (place < sums.starts.back()) {
      place = std::ssize(sums.values);
      sums.features.push_back(scores.features[i]);
      sums.values.push_back(0);
    }
    sums.values[place] += scores.values[i];
  };
  const auto clusters = term.clusters.empty() ? std::nullopt : std::optional(ClusterRows(term));
  for (Index g = 0; g < n_sums; ++g) {
    if (g % 256 == 255) check_interrupt();
    if (clusters)
      for (const Index i : clusters->of(g)) add(i);
    else
      for (Index i = std::max<Index>(g - term.lags, 0); i <= std::min(g, n - 1); ++i) add(i);
    sums.starts.push_back(std::ssize(sums.values));
  }
  return sums;
}

void keep_levels(const LevelSums& of_term, double weight, LevelSums& kept) {
  for (size_t g = 0; g + 1 < of_term.starts.size(); ++g) {
    const Index begin = of_term.starts[g], end = of_term.starts[g + 1];
    for (Index e = begin; e < end; ++e)
      kept.squares[of_term.features[e]] += weight * of_term.values[e] * of_term.values[e];
    if (end - begin < 2) continue;
    kept.features.insert(kept.features.end(), &of_term.features[begin],
                         &of_term.features[end - 1] + 1);
    kept.values.insert(kept.values.end(), &of_term.values[begin], &of_term.values[end - 1] + 1);
    kept.starts.push_back(std::ssize(kept.values));
    kept.weights.push_back(weight);
  }
}

}  // namespace

void fill_eliminated(Sandwich& sandwich, const CovariancePart& part, const Matrix& loadings,
                     const ArrayView& x, const Vector& amounts,
                     const std::vector<ScoreTerm>& terms) {
  const Index p = x.cols, r = part.root.rows(), width = r + 2;
  // Constant columns are eliminated too, but are zero about their means and so have no scores.
  const ColumnRange levels = x.entries().profile().disjoint;
  Vector diagonal = Vector::Zero(p);
  for (Index j = 0; j < p; ++j)
    if (levels.holds(j) && part.diagonal[j] < kInfinity) diagonal[j] = part.diagonal[j];
  const Vector at_mean = diagonal.cwiseProduct(part.origin + part.offset);
  // E takes the rows as they are, so two more columns of B move both sides to the mean.
  Matrix functions = zeros(width, p + 1), &q = sandwich.root = functions;
  functions.topRows(r) = part.root;
  q.topRows(r) = loadings;
  functions.row(r) << at_mean, at_mean.dot(part.origin);
  q(r, p) = -1;
  functions(r + 1, p) = 1;
  q.row(r + 1) << -at_mean, at_mean.dot(part.offset);

  const RowMap map(x, part.origin, functions);
  const MappedScores scores(map, amounts);
  const LevelScores of_levels(x.entries().parts(), diagonal, amounts);
  sandwich.levels.squares.setZero(p);
  Matrix gram = zeros(width, width), cross = zeros(p, width);
  for (const ScoreTerm& term : terms) {
    const LevelSums e = sum_levels(of_levels, term);
    const ScoreSums b(scores, term);
    const Index n_parts = b.n_parts(width * (width / 2.0 + 8));
    std::vector<Matrix> grams(n_parts, zeros(width, width)), crosses(n_parts, zeros(p, width));
    b.for_each(n_parts, [&](Index own, Index first, MatrixRef block, Lookahead*) {
      add_block_product(block, block, grams[own]);
      for (Index i = 0; i < block.rows(); ++i)
        for (Index entry = e.starts[first + i]; entry < e.starts[first + i + 1]; ++entry)
          add_scaled(e.values[entry], &block(i, 0), width, &crosses[own](e.features[entry], 0));
    });
    for (Index own = 0; own < n_parts; ++own) {
      gram += term.weight * grams[own];
      cross += term.weight * crosses[own];
    }
    keep_levels(e, term.weight, sandwich.levels);
  }
  mirror_upper(gram);
  sandwich.partner = uninitialised(width, p + 1);
  sandwich.partner.leftCols(p) = transpose_of(cross);
  sandwich.partner.col(p) = product(part.origin, cross).transpose();
  add_product(0.5, gram, q, sandwich.partner);
  sandwich.weights.setConstant(width, 2);
}

}  // namespace ridgekit
