#include "runtime/memory.hpp"

#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#include <cstdint>
#include <cstdio>
#include <fstream>

#include "runtime/control_group.hpp"
#include "runtime/parallel.hpp"

namespace ridgekit {
namespace {

constexpr double kAlwaysFits = 16 << 20;  // bytes; asking the system costs more than a small fit

// From this size on, the threads share the page faults of a new matrix.
constexpr Index kLeastSharedValues = 1 << 19;

double bytes_left() {
  const double page = sysconf(_SC_PAGESIZE);
  double mapped = 0, resident = 0, file_backed = 0, text = 0, unused = 0, data = 0;
  std::ifstream("/proc/self/statm") >> mapped >> resident >> file_backed >> text >> unused >> data;
  double left =
      std::min(page * sysconf(_SC_PHYS_PAGES), memory_quota()) - page * (resident - file_backed);
  rlimit limit;
  if (getrlimit(RLIMIT_AS, &limit) == 0) left = std::min(left, limit.rlim_cur - page * mapped);
  if (getrlimit(RLIMIT_DATA, &limit) == 0) left = std::min(left, limit.rlim_cur - page * data);
  return std::max(left, 0.0);
}

}  // namespace

bool fits_in_memory(double n_doubles) {
  const double needed = n_doubles * sizeof(double);
  return needed <= kAlwaysFits || needed <= bytes_left();
}

void require_memory(double n_doubles, const char* job, const char* way_out) {
  if (fits_in_memory(n_doubles)) return;
  const double needed = n_doubles * sizeof(double), left = bytes_left();
  char sizes[96];
  std::snprintf(sizes, sizeof sizes, " needs %.2f GB of memory and %.2f GB is available; ",
                needed / 1e9, left / 1e9);
  throw OutOfMemory(std::string(job) + sizes + way_out);
}

void prefer_huge_pages([[maybe_unused]] void* memory, [[maybe_unused]] size_t n_bytes) {
#ifdef MADV_HUGEPAGE
  constexpr uintptr_t kHugePage = 2 << 20;
  const auto begin = reinterpret_cast<uintptr_t>(memory);
  const uintptr_t first = round_up(begin, kHugePage), end = begin + n_bytes;
  if (first + kHugePage <= end) madvise(reinterpret_cast<void*>(first), end - first, MADV_HUGEPAGE);
#endif
}

Matrix uninitialised(Index rows, Index cols) {
  Matrix matrix(rows, cols);
  prefer_huge_pages(matrix.data(), matrix.size() * sizeof(double));
  return matrix;
}

Matrix zeros(Index rows, Index cols) {
  Matrix matrix = uninitialised(rows, cols);
  if (matrix.size() < kLeastSharedValues) {
    std::fill_n(matrix.data(), matrix.size(), 0.0);
    return matrix;
  }
  parallel_ranges(matrix.size(), 1 << 12, threads_for(8.0 * matrix.size()),
                  [&](Index, Index begin, Index end) {
                    std::fill(matrix.data() + begin, matrix.data() + end, 0.0);
                  });
  return matrix;
}

}  // namespace ridgekit
