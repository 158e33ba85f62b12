// Short chunks of a stream, copied together so that they are summarised as one long chunk.
#pragma once

#include "data/data.hpp"
#include "summary/moments.hpp"

namespace ridgekit {

// Rows are only ever appended, so a thread may read rows() while another pushes more.
class RowQueue {
 public:
  // For rows that follow those of these moments.
  explicit RowQueue(const Moments& so_far);

  // Whether it took the chunk. It leaves one of another shape, one that is long or does not fit,
  // and one with a value that a summary might refuse, so that no error is put off.
  bool push(const Data& chunk);

  Data rows() const;
  Index size() const { return size_; }
  Index n_samples() const { return n_samples_; }  // the rows of non-zero weight

 private:
  Index n_features_, n_targets_, capacity_, size_ = 0, n_samples_ = 0;
  Matrix x_, y_, weights_;  // allocated by the first push
  bool is_weighted_ = false;
};

}  // namespace ridgekit
