// Rows in. Every fit reads its data through a RowSource, a block at a time.
#pragma once

#include "runtime/array_view.hpp"
#include "runtime/function_ref.hpp"

namespace ridgekit {

// Whether a summary has rows of products for no column, for the features, or for the targets too.
enum class Extent { none, features, all_columns };

class DataRows;
struct Moments;

// Rows as they lie in arrays. No weights means that all are 1.
struct StoredRows {
  const ArrayView &x, &y, &weights;
};

// Weighted rows [x, y] that can be read any number of times, from several threads at once.
class RowSource {
 public:
  RowSource(Index rows, Index features, Index targets)
      : n_rows(rows), n_features(features), n_targets(targets) {}
  virtual ~RowSource() = default;

  // Fills `rows` from row `first` on. Returns whether it wrote `weights`; if not, they are all 1.
  virtual bool read(Index first, MatrixRef rows, double* weights) const = 0;

  // The arrays, if read() does no more than copy them.
  virtual std::optional<StoredRows> stored() const { return {}; }

  // The caller's rows, unless these are a transformation of them.
  virtual const DataRows* given() const { return nullptr; }

  // Lists the memory that reading these rows will touch, so that it can be fetched early.
  virtual void announce(Index /*first*/, Index /*count*/, Lookahead&) const {}

  // Fills `moments` and returns true if the source has a better way to them than by blocks.
  // They may be rounded if moments.is_rounded comes set; clear it if they are not.
  virtual bool summarise_itself(bool /*centre*/, Extent, Moments&) const { return false; }

  // Called when sums are not finite. Throws BadInput if a value of the input is to blame.
  virtual void explain_non_finite() const {}

  // What a message should call a column.
  virtual std::string column_name(Index column) const;

  Index n_columns() const { return n_features + n_targets; }

  Index n_rows, n_features, n_targets;
};

// The running sums of one thread. `linear` and `squares` are padded to whole vectors.
struct ColumnSums {
  explicit ColumnSums(Index n_columns);
  // Counts some rows, and replaces their weights by the square roots. Null stands for ones.
  void count_and_take_roots(double* weights, Index count);

  Index n_samples = 0;  // rows of non-zero weight
  double total_weight = 0;
  Vector linear, squares;
};

// Writes roots * ([x, y] - origin) into `out`, and adds it to `sums`. These are the columns of a
// source from `first` on, a multiple of the lanes. `out` is padded to whole vectors with zeros.
void centre_columns(const ArrayView& x, const ArrayView& y, const double* roots,
                    const Vector& origin, Index first, ColumnSums& sums, MatrixRef out);

// A buffer of rows that stays in cache, padded with zeros to whole vectors.
class RowBlock {
 public:
  RowBlock(const RowSource& source, Index most_rows);

  void read(Index first, Index count);
  // Reads [begin, end) block by block, calling visit(first row) after each, and allows interrupts.
  void for_each(Index begin, Index end, FunctionRef<void(Index)> visit);

  // The same with centre_and_weigh() on each block, which is quicker done while reading.
  void for_each_centred(Index begin, Index end, const Vector& origin, ColumnSums& sums,
                        FunctionRef<void()> visit);

  Index size() const { return count_; }
  auto rows() { return values_.topLeftCorner(count_, source_.n_columns()); }
  auto features() { return values_.topLeftCorner(count_, source_.n_features); }
  auto targets() { return values_.block(0, source_.n_features, count_, source_.n_targets); }
  double weight(Index i) const { return is_weighted_ ? weights_[i] : 1; }

  // Subtracts a point, padded like the rows, from each row.
  void subtract(const Vector& point);
  // Replaces each row z by sqrt(weight) (z - origin), and adds the block to `sums`.
  void centre_and_weigh(const Vector& origin, ColumnSums& sums);

  // During for_each(), the next block.
  Lookahead upcoming;

 private:
  void for_each_range(Index begin, Index end, FunctionRef<void(Index, Index)> visit);
  // `x` and `y` have the block's rows, with contiguous columns.
  void centre_from(const ArrayView& x, const ArrayView& y, const Vector& origin, ColumnSums& sums);

  const RowSource& source_;
  Matrix values_;
  Vector weights_;
  Index count_ = 0;
  bool is_weighted_ = false;
};

// The height of block at which products of the leading columns with all of them run fastest.
Index block_rows_for(Index n_columns, Index n_leading);

// How many threads should share a pass that does `work_per_value` multiply-adds on each value.
Index threads_for_pass(const RowSource& source, double work_per_value);

}  // namespace ridgekit
