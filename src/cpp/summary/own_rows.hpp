// Targets that each have their own weights or missing rows, read side by side beside one X.
#pragma once

#include "data/data.hpp"

namespace ridgekit {

// (X - origin) * scales, with zeros in the rows that a NaN drops for every target.
class CommonRows final : public LazyMatrix {
 public:
  // The origin is a point among the rows if `centre`, and otherwise zero. No scales means ones.
  // Throws BadInput for a bad shared weight, and for some bad values; the others spoil every sum.
  CommonRows(const Data& data, bool centre, Vector scales = {});

  void copy_block(Index row, Index col, MatrixRef out) const override;
  // X itself where nothing changes it.
  ArrayView view() const;

  const Data& data;
  const bool is_centred;
  const Vector scales;
  Vector origin;
  // Zero for a dropped row, and otherwise the weight that all targets share, or 1.
  Vector weights;

 private:
  void drop_rows_with_nan();

  std::vector<Fault> faults_;  // of each row of X; empty if none has one
};

// Sums over the rows of each target.
struct TargetTotals {
  explicit TargetTotals(Index size);

  void add(const TargetTotals& other);
  // Whether every value was allowed, and far from overflow and underflow in any product.
  bool is_in_range(Index target) const;
  // Whether the target's origin is near enough to its mean to cost no digits.
  bool is_near_mean(Index target) const;

  Vector counts, weights, linear, squares;
};

// Some columns of Y, less an origin of their own, with the weight of each entry.
class OwnTargets {
 public:
  // `rows` must outlive this.
  OwnTargets(const CommonRows& rows, Indices targets);

  // Fills both from row `first` on. A missing entry is zero with weight zero. With `totals`, it
  // adds the rows to them and multiplies y by the weights.
  void read(Index first, MatrixRef weights, MatrixRef y, TargetTotals* totals = nullptr) const;
  // Lists the memory that reading these rows, of X too, will touch.
  void announce(Index first, Index count, Lookahead& ahead) const;
  Index size() const { return std::ssize(columns); }

  const Indices columns;
  Vector origin;

 private:
  // These targets' columns from row `first` on: where they lie if it can be, or else in `buffer`.
  ConstMatrixRef view_columns(const ArrayView& from, Index first, MatrixRef buffer) const;
  void find_origin();

  const CommonRows& rows_;
  Indices run_starts_;  // of consecutive columns, and then size()
};

}  // namespace ridgekit
