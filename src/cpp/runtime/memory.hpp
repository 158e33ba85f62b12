// Refusing a job that cannot fit before it starts. Reaches Python as MemoryError.
#pragma once

#include <new>

#include "runtime/matrix.hpp"

namespace ridgekit {

class OutOfMemory : public std::bad_alloc {
 public:
  explicit OutOfMemory(std::string message) : message_(std::move(message)) {}
  const char* what() const noexcept override { return message_.c_str(); }

 private:
  std::string message_;
};

// Throws OutOfMemory if `n_doubles` more would pass the machine's memory, the limit of the
// process's control group or a ulimit. `job` names the need and `way_out` what the user can do.
void require_memory(double n_doubles, const char* job, const char* way_out);

bool fits_in_memory(double n_doubles);

// For memory that is still untouched: huge pages fault in far faster.
void prefer_huge_pages(void* memory, size_t n_bytes);

// An uninitialised or zero matrix, on huge pages if it is large.
Matrix uninitialised(Index rows, Index cols);
Matrix zeros(Index rows, Index cols);

// For rows of floats: an odd number of cache lines keeps them in different cache sets.
constexpr Index float_row_stride(Index n_columns) { return round_up(n_columns, 32) + 16; }

template <class Value>
void reserve_huge(std::vector<Value>& values, size_t size) {
  values.reserve(size);
  prefer_huge_pages(values.data(), size * sizeof(Value));
}

}  // namespace ridgekit
