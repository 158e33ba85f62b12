#include "inference/score_sums.hpp"

#include "factor/ladder.hpp"
#include "linalg/product.hpp"
#include "linalg/qr.hpp"
#include "linalg/row_operations.hpp"
#include "runtime/errors.hpp"
#include "runtime/memory.hpp"
#include "runtime/parallel_reduce.hpp"
#include "summary/moments.hpp"

namespace ridgekit {
namespace {

// A thread has its own sums of all the clusters while they are this many times fewer than its rows.
constexpr Index kRowsPerPrivateCluster = 4;

// Numbers the clusters that have a row of positive weight.
ScoreTerm clusters_of(std::span<const Index> labels, const Vector& weights) {
  ScoreTerm term;
  reserve_huge(term.clusters, labels.size());
  term.clusters.assign(labels.size(), ScoreTerm::kDropped);
  Indices numbers(std::ranges::max(labels) + 1, ScoreTerm::kDropped);
  for (Index i = 0; i < std::ssize(labels); ++i) {
    if (weights.size() && weights[i] == 0) continue;
    Index& number = numbers[labels[i]];
    if (number == ScoreTerm::kDropped) number = term.n_clusters++;
    term.clusters[i] = number;
  }
  return term;
}

ScoreTerm intersection_of(const ScoreTerm& first, const ScoreTerm& second) {
  ScoreTerm term{.clusters = Indices(first.clusters.size(), ScoreTerm::kDropped)};
  const ClusterRows rows(first);
  Indices numbers(second.n_clusters, ScoreTerm::kDropped);
  for (Index g = 0; g < first.n_clusters; ++g) {
    const Index least_new = term.n_clusters;
    for (const Index i : rows.of(g)) {
      Index& number = numbers[second.clusters[i]];
      if (number < least_new) number = term.n_clusters++;
      term.clusters[i] = number;
    }
  }
  return term;
}

std::vector<ScoreTerm> window_terms(Index lags, Index n_rows) {
  std::vector<ScoreTerm> terms{{1 / (double(lags) + 1), std::min(lags, n_rows - 1)}};
  // All the further windows hold every row.
  if (lags >= n_rows)
    terms.push_back({double(lags + 1 - n_rows) * terms[0].weight, 0, Indices(n_rows, 0), 1});
  return terms;
}

class StoredScores final : public ScoreRows {
 public:
  explicit StoredScores(ConstMatrixRef rows)
      : ScoreRows(rows.rows(), rows.cols(), 0), rows_(rows) {}
  void read(Index first, MatrixRef out) const override {
    rows_.middle_rows(first, out.rows()).copy_to(out.data(), out.outerStride());
  }

 private:
  ArrayView rows_;
};

}  // namespace

ClusterRows::ClusterRows(const ScoreTerm& term) : starts(term.n_clusters + 1, 0) {
  for (const Index g : term.clusters)
    if (g != ScoreTerm::kDropped) ++starts[g + 1];
  std::partial_sum(starts.begin(), starts.end(), starts.begin());
  order.resize(starts.back());
  Indices next = starts;
  for (Index i = 0; i < std::ssize(term.clusters); ++i)
    if (const Index g = term.clusters[i]; g != ScoreTerm::kDropped) order[next[g]++] = i;
}

ScoreTerms::ScoreTerms(const ErrorRequest& request, Index n_rows, const Vector& weights) {
  if (request.labels.empty()) {
    terms = window_terms(request.rule.lags, n_rows);
    return;
  }
  least_clusters = n_rows;
  for (const auto labels : request.labels) {
    least_clusters =
        std::min(least_clusters, terms.emplace_back(clusters_of(labels, weights)).n_clusters);
    if (least_clusters < 2)
      throw BadInput(std::string(terms.size() == 1 ? "labels" : "second") +
                     " puts all the usable rows in one cluster, but clustered errors need at "
                     "least two");
  }
  if (terms.size() == 2) {
    terms.push_back(intersection_of(terms[0], terms[1]));
    terms[2].weight = -1;
  }
  const Index n_samples = weights.size() == 0 ? n_rows : (weights.array() > 0).count();
  for (ScoreTerm& term : terms) {
    term.weight *= ErrorRule::cluster_factor(term.n_clusters);
    if (term.n_clusters == n_samples) term.clusters = {};
  }
}

ScoreSums::ScoreSums(const ScoreRows& scores, const ScoreTerm& term)
    : scores_(scores), term_(term) {
  if (term.clusters.empty()) return;
  const Index n = scores.n_rows, stride = simd::padded(scores.width);
  const Index n_tables = std::clamp<Index>(n / (kRowsPerPrivateCluster * term.n_clusters), 1,
                                           threads_for(n * (scores.row_work + 8.0 * stride)));
  require_memory(double(n_tables) * term.n_clusters * stride, "the sums of the clusters",
                 "use fewer clusters or features");
  of_clusters_ = zeros(term.n_clusters, stride);
  parallel_sum(n, 8, n_tables, of_clusters_, [&](Index begin, Index end, MatrixRef table) {
    for_each_in(scores, 0, begin, end, [&](Index, Index first, MatrixRef block, Lookahead*) {
      for (Index i = 0; i < block.rows(); ++i)
        if (const Index g = term.clusters[first + i]; g != ScoreTerm::kDropped)
          add_scaled(1, &block(i, 0), stride, &table(g, 0));
    });
  });
}

Matrix ScoreSums::padded_rows(Index count) const {
  return zeros(count, simd::padded(scores_.width + 1));
}

Index ScoreSums::block_height() const { return block_rows_for(scores_.width, scores_.width); }

Index ScoreSums::n_parts(double work) const {
  const double reading = 8.0 * scores_.width + (term_.clusters.empty() ? scores_.row_work : 0);
  return threads_for(term_.n_sums(scores_.n_rows) * (reading + work));
}

void ScoreSums::for_each_in(const ScoreRows& scores, Index part, Index begin, Index end,
                            Visit visit) const {
  const Index step = block_height();
  Matrix buffer = padded_rows(std::min(step, end - begin));
  Lookahead ahead;
  for (Index first = begin; first < end; first += step) {
    check_interrupt();
    auto block = buffer.topLeftCorner(std::min(step, end - first), scores.width);
    scores.read(first, block);
    ahead.clear();
    if (const Index next = first + step; next < end)
      scores.announce(next, std::min(step, end - next), ahead);
    visit(part, first, block, &ahead);
  }
}

void ScoreSums::for_each_window(Index part, Index begin, Index end, Visit visit) const {
  const Index lags = term_.lags, width = scores_.width, step = block_height();
  // The running sum starts afresh with each stretch, so its rounding cannot build up.
  const Index stretch = round_up(lags, step);
  Matrix rows = padded_rows(lags + stretch), sums = padded_rows(step), running = padded_rows(1);
  const Index stride = rows.cols();
  Lookahead ahead;
  for (Index start = begin; start < end; start += stretch) {
    const Index count = std::min(stretch, end - start), from = std::max<Index>(start - lags, 0),
                to = std::min(start + count, scores_.n_rows);
    for (Index first = from; first < to; first += 2 * step) {
      check_interrupt();
      scores_.read(first, rows.block(first - from, 0, std::min(2 * step, to - first), width));
    }
    ahead.clear();
    if (const Index n_next = std::min(step, scores_.n_rows - to); n_next > 0)
      scores_.announce(to, n_next, ahead);
    const auto add_row = [&](double sign, Index i) {
      if (from <= i && i < to) add_scaled(sign, &rows(i - from, 0), stride, running.data());
    };
    running.setZero();
    for (Index i = from; i < start; ++i) add_row(1, i);
    for (Index first = start; first < start + count; first += step) {
      check_interrupt();
      const Index height = std::min(step, start + count - first);
      for (Index i = 0; i < height; ++i) {
        add_row(1, first + i);
        sums.row(i) = running;
        add_row(-1, first + i - lags);
      }
      visit(part, first, sums.topLeftCorner(height, width), first == start ? &ahead : nullptr);
    }
  }
}

void ScoreSums::for_each_of_part(Index part, Index begin, Index end, Visit visit) const {
  if (term_.lags > 0) return for_each_window(part, begin, end, visit);
  if (term_.clusters.empty()) return for_each_in(scores_, part, begin, end, visit);
  for_each_in(StoredScores(of_clusters_.leftCols(scores_.width)), part, begin, end, visit);
}

void ScoreSums::for_each(Index n_parts, Visit visit) const {
  parallel_ranges(
      term_.n_sums(scores_.n_rows), 8, n_parts,
      [&](Index part, Index begin, Index end) { for_each_of_part(part, begin, end, visit); });
}

Matrix ScoreSums::root() const {
  const Index width = scores_.width, count = n_parts(width * width / 2.0),
              n = term_.n_sums(scores_.n_rows);
  require_memory((count + 2.0) * width * width, "the robust covariance", "use fewer features");
  const auto triangle_between = [&](Index begin, Index end) {
    Matrix r = zeros(width, width);
    for_each_of_part(0, begin, end, [&](Index, Index, MatrixRef block, Lookahead* ahead) {
      absorb_block(block, r, ahead);
    });
    return r;
  };
  const auto by_qr = [&] {
    return parallel_reduce(n, 8, count, triangle_between,
                           [](Matrix& r, const Matrix& other) { absorb_rows(other, r); });
  };
  if (n <= width) return by_qr();
  Matrix gram = zeros(width, width);
  parallel_sum(n, 8, count, gram, [&](Index begin, Index end, MatrixRef sum) {
    for_each_of_part(0, begin, end, [&](Index, Index, MatrixRef block, Lookahead* ahead) {
      add_block_product(block, block, sum, ahead);
    });
  });
  const Vector norms = gram.diagonal().cwiseSqrt();
  return GramRoot(std::move(gram), norms, kVarianceLimit, by_qr).r;
}

Matrix ScoreSums::to_matrix() const {
  Matrix whole = uninitialised(term_.n_sums(scores_.n_rows), scores_.width);
  for_each(n_parts(0), [&](Index, Index first, MatrixRef block, Lookahead*) {
    whole.middleRows(first, block.rows()) = block;
  });
  return whole;
}

Vector ScoreSums::column_squares() const {
  Vector squares = Vector::Zero(scores_.width);
  for_each(1, [&](Index, Index, MatrixRef block, Lookahead*) {
    squares += column_sums(block.cwiseAbs2());
  });
  return squares;
}

}  // namespace ridgekit
