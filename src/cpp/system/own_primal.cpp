// The primal form for targets with their own rows: a Gram matrix for each, from shared passes.
#include "linalg/product.hpp"
#include "linalg/row_operations.hpp"
#include "linalg/tile.hpp"
#include "runtime/memory.hpp"
#include "runtime/parallel_reduce.hpp"
#include "summary/own_grams.hpp"
#include "system/own_batch.hpp"

namespace ridgekit {
namespace {

// The relative error of sums of pairs in float32, the condition up to which that leaves a good
// preconditioner, and the mean square below which they underflow.
constexpr double kNarrowRounding = 1e-6, kNarrowLimit = 1e5, kLeastNarrowSquare = 1e-25;
// Up to this many terms a System refines in double-double at no cost that matters.
constexpr double kLeastSharedRefinement = 2e5;
// The limits on the condition allow for the rounding of sums over this many rows.
constexpr double kRowsOfPlainSums = 65536;

struct OwnBlock {
  Index first;
  MatrixRef x, weights, y;
  Lookahead& upcoming;
};

// cross += x'y, with y read where it lies: its rows are padded to whole vectors.
void add_cross(ConstMatrixRef x, ConstMatrixRef y, MatrixRef cross, Lookahead* ahead = nullptr) {
  const Index n_tiles = ceil_div(x.cols(), kTileRows) * ceil_div(y.cols(), kTileCols);
  const Index n_fetching = ahead ? ceil_div(ahead->n_lines, 2 * n_tiles) : 0;
  for (Index c = 0; c < y.cols(); c += kTileCols)
    for (Index j = 0; j < x.cols(); j += kTileRows)
      add_tile(1,
               TileFactors<>{x.data() + j, 1, x.outerStride(), y.data() + c, y.outerStride(),
                             x.rows(), ahead, n_fetching},
               std::min<Index>(kTileRows, x.cols() - j), std::min<Index>(kTileCols, y.cols() - c),
               &cross(j, c), cross.outerStride());
}

// What a thread reuses from one group to the next.
struct GroupScratch {
  PickedGrams grams;
  Indices picks{};
  Moments moments{};
};

class OwnPrimal final : public OwnForm {
 public:
  OwnPrimal(const Data& data, const Model& model, OwnRoute route)
      : OwnForm(data, model.fit_intercept),
        penalty(model.feature_prior),
        side(rows.cols + rows.is_centred),
        route_(route) {
    if (route != OwnRoute::downdates) return;
    for (Index i = 0; i < rows.rows; ++i)
      if (rows.weights[i] > 0) usable.push_back(i);
    PickedGrams(rows).find(usable, whole_gram);
  }

  void fit(OwnBatch& batch) const override;

  const Penalty penalty;
  const Index side;
  // For downdates.
  Indices usable;
  Matrix whole_gram;

 private:
  OwnRoute route_;
};

// Coefficients and gradients have a last row for the intercept, if there is one.
class PrimalBatch {
 public:
  PrimalBatch(const OwnPrimal& form, OwnBatch& batch, OwnRoute route)
      : form_(form),
        batch_(batch),
        route_(route),
        p_(form.rows.cols),
        side_(form.side),
        n_groups_(std::ssize(batch.groups)),
        means_(Matrix::Zero(n_groups_, p_)),
        scales_(n_groups_, p_) {}

  // False if float32 does not do for some group.
  bool fit() {
    coef_ = route_ == OwnRoute::narrow_pairs ? sum_rows<float>() : sum_rows<double>();
    subtract_prior_gradient(Matrix::Zero(p_, coef_.cols()), coef_);
    if (!solve_groups()) return false;
    Matrix step;
    batch_.refine_together([&] { return propose(step); }, [&] { coef_ += step; });
    batch_.solution.coef = coef_.topRows(p_);
    if (side_ > p_) batch_.solution.intercept = coef_.row(p_);
    return true;
  }

 private:
  Index n_parts(double work_per_entry) const {
    return threads_for(double(form_.rows.rows) * simd::padded(batch_.targets.size()) *
                       (work_per_entry + 16));
  }

  // With `totals`, the blocks' y is weighted.
  void for_each_block(Index begin, Index end, TargetTotals* totals,
                      FunctionRef<void(OwnBlock)> visit) const {
    const Index height = std::min(kOwnBlockRows, end - begin), k = batch_.targets.size();
    Matrix x = Matrix::Ones(height, side_), weights = Matrix::Zero(height, simd::padded(k)),
           y = weights;
    Lookahead upcoming;
    for (Index first = begin; first < end; first += height) {
      check_interrupt();
      const Index count = std::min(height, end - first);
      form_.rows.copy_block(first, 0, x.topLeftCorner(count, p_));
      batch_.targets.read(first, weights.topLeftCorner(count, k), y.topLeftCorner(count, k),
                          totals);
      upcoming.clear();
      if (const Index next = first + count; next < end)
        batch_.targets.announce(next, std::min(height, end - next), upcoming);
      visit({first, x.topRows(count), weights.topLeftCorner(count, k), y.topLeftCorner(count, k),
             upcoming});
    }
  }

  // Returns X'MY, and notes what the Gram matrices need.
  template <class Scalar>
  Matrix sum_rows() {
    const Index k = batch_.targets.size();
    const bool has_pairs = route_ != OwnRoute::downdates;
    struct Sums {
      Matrix cross;
      PairedGrams<Scalar> pairs;
      TargetTotals totals;
    };
    if (!has_pairs) is_present_.resize(n_groups_, form_.rows.rows);
    Indices leaders;
    for (const OwnBatch::Group& group : batch_.groups) leaders.push_back(group.start);
    const auto add_block = [&](OwnBlock block, Sums& sums) {
      auto& [first, x, weights, y, upcoming] = block;
      add_cross(x, y, sums.cross, has_pairs ? nullptr : &upcoming);
      if (!has_pairs) {
        for (Index g = 0; g < n_groups_; ++g)
          is_present_.row(g).segment(first, x.rows()) =
              (weights.col(leaders[g]).transpose().array() > 0).template cast<char>();
        return;
      }
      // A leader is never left of its place, so the columns can move up where they are.
      for (Index g = 0; g < n_groups_; ++g)
        if (leaders[g] != g) weights.col(g) = weights.col(leaders[g]);
      sums.pairs.add(x, weights.leftCols(n_groups_), upcoming);
    };
    Sums all = parallel_reduce(
        form_.rows.rows, 8, n_parts(has_pairs ? side_ * side_ / 2.0 : side_),
        [&](Index begin, Index end) {
          Sums sums{zeros(side_, k), {has_pairs * side_, has_pairs * n_groups_}, TargetTotals(k)};
          for_each_block(begin, end, &sums.totals, [&](OwnBlock block) { add_block(block, sums); });
          return sums;
        },
        [](Sums& sums, const Sums& other) {
          sums.totals.add(other.totals);
          sums.cross += other.cross;
          sums.pairs.sums += other.pairs.sums;
        });
    batch_.totals = std::move(all.totals);
    pairs_ = transpose_of(all.pairs.sums);
    return std::move(all.cross);
  }

  // Sets the products about the origin, and the squares that their rounding is relative to.
  void find_gram(Index g, GroupScratch& scratch) const {
    auto& [grams, picks, moments] = scratch;
    Matrix& gram = moments.products;
    if (route_ != OwnRoute::downdates) {
      gram.resize(side_, side_);
      for (Index i = 0, at = 0; i < side_; at += side_ - i++)
        std::copy_n(&pairs_(g, at), side_ - i, &gram(i, i));
      moments.summed_squares = gram.diagonal();
      return;
    }
    const Indices& usable = form_.usable;
    const bool subtracts = 2 * moments.n_samples > std::ssize(usable);
    picks.resize(usable.size() + 1);
    Index count = 0;
    for (const Index i : usable) {
      picks[count] = i;
      count += is_present_(g, i) != subtracts;
    }
    grams.find(std::span(picks).first(count), gram);
    moments.summed_squares = (subtracts ? form_.whole_gram : gram).diagonal();
    if (subtracts) gram = form_.whole_gram - gram;
  }

  // False if the origin or the missing rows dwarf a column, or a sum is out of range.
  bool find_moments(Index g, GroupScratch& scratch) {
    Moments& moments = scratch.moments;
    const OwnBatch::Group& group = batch_.groups[g];
    if (!batch_.is_in_range(group)) return false;
    moments.n_samples = Index(batch_.totals.counts[group.start]);
    const double total = moments.total_weight = batch_.totals.weights[group.start];
    find_gram(g, scratch);
    Matrix& gram = moments.products;
    moments.raw_squares = moments.summed_squares;
    if (side_ > p_) {
      if (!(moments.summed_squares[p_] < kMostCancellation * total)) return false;
      means_.row(g) = gram.col(p_).head(p_).transpose() / total;
      for (Index i = 0; i < p_; ++i) add_scaled(-gram(i, p_), &means_(g, i), p_ - i, &gram(i, i));
      moments.raw_squares.head(p_) += total * (form_.rows.origin + means_.row(g)).cwiseAbs2();
    }
    const double least = route_ == OwnRoute::narrow_pairs
                             ? kLeastNarrowSquare * std::max<double>(total, moments.n_samples)
                             : 0;
    for (Index j = 0; j < p_; ++j) {
      const double prior = group.shift * form_.penalty.diagonal(j), own = gram(j, j) + prior;
      if (!(moments.summed_squares[j] + prior < kMostCancellation * own && own > least &&
            moments.raw_squares[j] < kGreatestSquare))
        return false;
      scales_(g, j) = std::sqrt(moments.summed_squares[j]);
    }
    return true;
  }

  bool solve_groups() {
    const bool is_narrow = route_ == OwnRoute::narrow_pairs;
    const double n = form_.rows.rows, growth = std::sqrt(std::max(n / kRowsOfPlainSums, 1.0));
    const bool refines = n * p_ * batch_.targets.size() >= kLeastSharedRefinement;
    const double limit =
        is_narrow ? kNarrowLimit : (refines ? kRefinementLimit : kDirectLimit) / growth;
    const double each = p_ * p_ * (p_ / 6.0 + 64) + (is_present_.size() ? n * p_ * p_ / 16 : 0);
    const Index n_threads = threads_for(n_groups_ * each);
    parallel_ranges(
        n_groups_, 1, std::min(n_threads, n_groups_), [&](Index, Index begin, Index end) {
          GroupScratch scratch{PickedGrams(form_.rows)};
          scratch.moments.n_features = p_;
          for (Index g = begin; g < end; ++g) {
            OwnBatch::Group& group = batch_.groups[g];
            auto factor =
                find_moments(g, scratch)
                    ? CholeskyFactor::of(scratch.moments, form_.penalty, group.shift, limit)
                    : nullptr;
            group.is_served = bool(factor);
            group.factor.reset();
            if (!factor) continue;
            solve(g, *factor, coef_);
            const double condition = factor->condition(group.shift) * growth;
            group.contraction = condition * (is_narrow ? kNarrowRounding / growth : kEpsilon);
            if (is_narrow || condition > kDirectLimit) group.factor = std::move(factor);
          }
        });
    return !is_narrow || std::ranges::all_of(batch_.groups, [&](const OwnBatch::Group& group) {
      return group.is_served || !batch_.is_in_range(group);
    });
  }

  // From the group's columns of a gradient to its step, with the intercept eliminated.
  void solve(Index g, const Factor& factor, Matrix& gradient) const {
    const OwnBatch::Group& group = batch_.groups[g];
    auto own = gradient.middleCols(group.start, group.size);
    Matrix step = own.topRows(p_);
    if (side_ > p_) step -= means_.row(g).transpose().lazyProduct(own.row(p_));
    factor.solve({}, step);
    own.topRows(p_) = step;
    if (side_ > p_)
      own.row(p_) =
          own.row(p_) / batch_.totals.weights[group.start] - means_.row(g).lazyProduct(step);
  }

  void subtract_prior_gradient(Matrix coef, Matrix& gradient) const {
    if (batch_.prior_mean.size()) coef -= batch_.prior_mean;
    coef = form_.penalty.times(coef);
    for (const OwnBatch::Group& group : batch_.groups)
      gradient.block(0, group.start, p_, group.size) -=
          group.shift * coef.middleCols(group.start, group.size);
  }

  Vector propose(Matrix& step) const {
    step = zeros(side_, coef_.cols());
    const auto add_gradient = [&](Index begin, Index end, MatrixRef sum) {
      for_each_block(begin, end, nullptr, [&](OwnBlock block) {
        add_product(-1, block.x, coef_, block.y, Part::whole, &block.upcoming);
        block.y.array() *= block.weights.array();
        add_cross(block.x, block.y, sum);
      });
    };
    parallel_sum(form_.rows.rows, 8, n_parts(2.0 * side_), step, add_gradient);
    subtract_prior_gradient(coef_.topRows(p_), step);
    Vector sizes = Vector::Zero(step.cols());
    batch_.for_each_group(8.0 * p_ * step.size(), [&](Index g, OwnBatch::Group& group) {
      if (!group.factor) return void(step.middleCols(group.start, group.size).setZero());
      solve(g, *group.factor, step);
      for (Index c = group.start; c < group.start + group.size; ++c) {
        const auto size = [&](const Matrix& of) {
          return of.col(c).head(p_).transpose().cwiseProduct(scales_.row(g)).norm();
        };
        sizes[c] = size(step) / (size(coef_) + std::numeric_limits<double>::min());
      }
    });
    return sizes;
  }

  const OwnPrimal& form_;
  OwnBatch& batch_;
  const OwnRoute route_;
  const Index p_, side_, n_groups_;
  Matrix coef_;
  // These have a row for each group.
  Matrix means_, scales_, pairs_;
  MatrixOf<char> is_present_;
};

void OwnPrimal::fit(OwnBatch& batch) const {
  if (!PrimalBatch(*this, batch, route_).fit()) PrimalBatch(*this, batch, OwnRoute::pairs).fit();
}

}  // namespace

std::unique_ptr<OwnForm> OwnForm::primal(const Data& data, const Model& model, OwnRoute route) {
  return std::make_unique<OwnPrimal>(data, model, route);
}

}  // namespace ridgekit
