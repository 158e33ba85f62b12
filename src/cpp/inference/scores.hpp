// The scores of one target: each row times its weight and its residual.
#pragma once

#include "inference/row_map.hpp"
#include "inference/score_sums.hpp"
#include "summary/data_rows.hpp"

namespace ridgekit {

// The residual of a row is (y - level) - (x - origin) . coef - remainder.
struct FittedLine {
  // `rows` has one target. `noise` is the size of a residual of weight 1.
  FittedLine(const DataRows& rows, const Vector& point, Vector slopes, double intercept,
             bool has_intercept, double noise);

  // Zero where the weight is.
  Vector residuals(const DataRows& rows, const Vector& weights) const;

  Vector origin, coef;
  double level, remainder = 0;
};

// In the coordinates [x - origin, 1], with each residual found while its row is in the cache.
class PlainScores final : public ScoreRows {
 public:
  // Each residual is multiplied by `scale`, and by its entry of `factors` unless that is empty.
  // `rows` and `factors` must outlive this.
  PlainScores(const DataRows& rows, const FittedLine& line, bool has_intercept, double scale,
              const Vector& factors);

  void read(Index first, MatrixRef out) const override;
  void announce(Index first, Index count, Lookahead& ahead) const override {
    rows_.announce(first, count, ahead);
  }

 private:
  const DataRows& rows_;
  const Vector& factors_;
  Vector origin_, slopes_, is_feature_, is_one_;  // of [x, y], padded
  double remainder_, scale_;
};

// Functions of the rows, times an amount for each row. Both must outlive this.
class MappedScores final : public ScoreRows {
 public:
  MappedScores(const RowMap& map, const Vector& amounts)
      : ScoreRows(map.n_rows(), map.width(), map.row_work()), map_(map), amounts_(amounts) {}

  void read(Index first, MatrixRef out) const override;

 private:
  const RowMap& map_;
  const Vector& amounts_;
};

}  // namespace ridgekit
