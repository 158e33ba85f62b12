#include "evidence/eliminated_search.hpp"

#include "evidence/peak_rungs.hpp"
#include "evidence/primal_surface.hpp"
#include "linalg/product.hpp"

namespace ridgekit {
namespace {

// The summary in the terms of a PrimalSurface: the rest, the ones, and then some targets.
class EliminatedProblem {
 public:
  EliminatedProblem(const EliminatedGram& gram, const PenaltySum& penalties)
      : gram_(gram),
        penalties_(penalties),
        moments_(gram.split.moments),
        places_(moments_.n_features),
        levels_{gram.level_squares, Vector::Zero(gram.level_squares.size()), -1, {}},
        n_free_(moments_.n_samples - moments_.is_centred - std::ssize(penalties.unpenalised)) {
    for (Index i = 0; i < std::ssize(gram.rest); ++i) places_[gram.rest[i]] = i;
    serves = gram.faint.empty();
    for (Index l = 0; l < std::ssize(gram.levels); ++l) {
      const Index c = gram.levels[l];
      serves &= penalties.keeps(c);
      if (levels_.squares[l] == 0) {
        // An empty column has no bearing on the evidence, and takes no degree of freedom.
        levels_.squares[l] = 1;
        n_free_ += penalties.weights.col(c).isZero(0);
        continue;
      }
      for (Index j = 0; j < penalties.size(); ++j) {
        if (penalties.weights(j, c) == 0) continue;
        serves &= levels_.owner < 0 || levels_.owner == j;
        levels_.owner = j;
        levels_.weights[l] = penalties.weights(j, c);
      }
    }
    levels_.owner = std::max<Index>(levels_.owner, 0);
  }

  std::optional<Peak> peak(TargetRange range) const {
    const Index q = gram_.n_rest(), n_rest = std::ssize(gram_.rest), p = moments_.n_features,
                k = range.count;
    if (n_free_ < k) return {};
    const auto cross = moments_.products.middleCols(range.first, k);
    Matrix products = Matrix::Zero(q + k, q + k), weights = Matrix::Zero(penalties_.size(), q);
    products.topLeftCorner(q, q) = gram_.rest_gram;
    products.topRightCorner(n_rest, k) = take_rows(cross, gram_.rest);
    products.bottomRightCorner(k, k) = target_products(moments_, range);
    weights.leftCols(n_rest) = take_columns(penalties_.weights, gram_.rest);
    Vector sizes = Vector::Constant(q + k, moments_.total_weight);
    sizes.head(n_rest) = take_columns(moments_.summed_squares, gram_.rest);
    sizes.tail(k) = moments_.summed_squares.segment(p + range.first, k);
    penalties_.to_coordinate_squares(sizes, places_);
    const Matrix of_levels = take_rows(cross, gram_.levels);
    EliminatedLevels levels = levels_;
    levels.coupled = [&](const Vector& factors) { return coupled(factors, of_levels); };
    const double of_ones = moments_.is_centred ? std::log(moments_.total_weight) : 0;
    return peak_on_ladder(Form::eliminated, [&]() -> std::unique_ptr<Surface> {
      return std::make_unique<PrimalSurface>(
          PrimalData{in_coordinates(std::move(products)), false, std::move(sizes),
                     std::move(weights), take(places_, penalties_.tangled), n_free_,
                     penalties_.log_volume + of_ones, std::move(levels)},
          penalties_);
    });
  }

  bool serves;

 private:
  Matrix in_coordinates(Matrix upper) const {
    mirror_upper(upper);
    transform_products(penalties_, places_, upper);
    return upper;
  }

  Matrix coupled(const Vector& factors, const Matrix& cross) const {
    const Index q = gram_.n_rest(), k = cross.cols();
    // At this scale, the difference from the rest's own Gram matrix keeps its digits.
    const double scale =
        std::max(factors.cwiseProduct(gram_.level_squares).maxCoeff(), kLeastSquare);
    const Matrix weighted = factors.asDiagonal() * cross;
    Matrix upper = Matrix::Zero(q + k, q + k);
    if (q > 0) {
      upper.topLeftCorner(q, q) = scale * (gram_.rest_gram - gram_.complement(factors / scale));
      gram_.add_coupled_back(1, weighted, upper.topRightCorner(q, k));
    }
    add_product(1, cross.transpose(), weighted, upper.bottomRightCorner(k, k));
    return in_coordinates(std::move(upper));
  }

  const EliminatedGram& gram_;
  const PenaltySum& penalties_;
  const Moments& moments_;
  Indices places_;  // of the features among the rest
  EliminatedLevels levels_;
  Index n_free_;
};

}  // namespace

void search_eliminated(Summaries& summaries, const PenaltySum& penalties, double cost,
                       Searches& searches) {
  const EliminatedGram& gram = summaries.eliminated();
  const EliminatedProblem problem(gram, penalties);
  if (!problem.serves) return;
  const Index first = gram.split.moments.n_targets - summaries.rows.n_targets;
  searches.try_route(
      cost, [&](TargetRange range) { return problem.peak({first + range.first, range.count}); });
}

}  // namespace ridgekit
