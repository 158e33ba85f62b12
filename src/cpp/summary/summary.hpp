// What a solver may ask of the data: the fast summary, the careful one, and the rows again.
#pragma once

#include <functional>

#include "summary/moments.hpp"

namespace ridgekit {

// The careful summary: the first rows of the QR factor of sqrt(M) [X, Y] about the mean.
struct Triangle {
  Matrix r;
  // For each column that has no row in `r`, the squares that least squares leaves unexplained.
  Vector residual_squares;
};

// Householder QR in one more pass, about the mean in `moments` and with as many rows as it has.
Triangle triangularise(const RowSource& source, const Moments& moments);

class Summary {
 public:
  // The source must outlive this.
  Summary(const RowSource& source, bool centre, bool may_round = false)
      : Summary(source, summarise(source, centre, Extent::features, may_round)) {}
  // `triangle_of` spares a pass of its own, for rows that are part of another summary's.
  Summary(const RowSource& source, Moments moments, std::function<Triangle()> triangle_of = {})
      : source_(&source), moments_(std::move(moments)), triangle_of_(std::move(triangle_of)) {}
  // For rows that are gone: see StreamSummary.
  Summary(Moments moments, Triangle triangle, bool had_single_rows = false)
      : moments_(std::move(moments)),
        triangle_(std::move(triangle)),
        had_single_rows_(had_single_rows) {}

  const Moments& moments() const { return moments_; }
  // Whether the Gram matrix is of rounded rows, or was put off.
  bool is_provisional() const {
    return moments_.is_rounded || moments_.products.rows() < moments_.n_features;
  }
  // Replaces provisional moments, by another pass.
  void make_exact() {
    if (is_provisional()) moments_ = summarise(*source_, moments_.is_centred);
  }
  // Computed on first use.
  const Triangle& triangle();
  bool has_triangle() const { return triangle_.has_value(); }
  // Null if the rows cannot be read again.
  const RowSource* source() const { return source_; }
  // Whether the rows that are gone had a float32 X.
  bool had_single_rows() const { return had_single_rows_; }

 private:
  const RowSource* source_ = nullptr;
  Moments moments_;
  std::optional<Triangle> triangle_;
  std::function<Triangle()> triangle_of_;
  bool had_single_rows_ = false;
};

// Reads [begin, end) as blocks of sqrt(weight) (row - mean).
void for_each_centred_block(const RowSource& source, const Moments& moments, Index block_rows,
                            Index begin, Index end, FunctionRef<void(RowBlock&, Index)> visit);

}  // namespace ridgekit
