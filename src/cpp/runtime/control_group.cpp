#include "runtime/control_group.hpp"

#include <sched.h>

#include <cstdlib>
#include <fstream>
#include <thread>

#include "runtime/function_ref.hpp"
#include "runtime/matrix.hpp"

namespace ridgekit {
namespace {

// NaN where there is no limit: the file is absent, or says "max" or -1.
double number_in(const std::string& path, int position = 0) {
  std::ifstream file(path);
  double value = 0;
  for (int i = 0; i <= position; ++i) file >> value;
  return file && value >= 0 ? value : kNaN;
}

// A container may see only the end of its group's path, mounted as the top. The walk reaches it.
double tightest_limit(const std::string& root, const std::string& controller,
                      FunctionRef<double(const std::string&, bool)> limit_in) {
  double limit = kInfinity;
  std::ifstream groups(root + "/proc/self/cgroup");
  // Each line is "number:controller,controller:path", and version 2 names no controller.
  for (std::string line; std::getline(groups, line);) {
    const size_t begin = line.find(':') + 1, end = line.find(':', begin);
    const std::string controllers = ',' + line.substr(begin, end - begin) + ',';
    const bool is_version_2 = begin == end;
    if (!is_version_2 && controllers.find(',' + controller + ',') == std::string::npos) continue;
    const std::string mount = root + "/sys/fs/cgroup/" + (is_version_2 ? "" : controller);
    std::string group = line.substr(end + 1) + '/';
    for (size_t slash; (slash = group.rfind('/')) != std::string::npos;) {
      group.resize(slash);
      limit = std::fmin(limit, limit_in(mount + group + '/', is_version_2));
    }
  }
  return limit;
}

int allowed_processors() {
#ifdef __linux__
  if (cpu_set_t allowed; sched_getaffinity(0, sizeof allowed, &allowed) == 0)
    return CPU_COUNT(&allowed);
#endif
  return std::max(1u, std::thread::hardware_concurrency());
}

}  // namespace

double memory_quota(const std::string& root) {
  return tightest_limit(root, "memory", [](const std::string& folder, bool is_version_2) {
    return number_in(folder + (is_version_2 ? "memory.max" : "memory.limit_in_bytes"));
  });
}

double processor_quota(const std::string& root) {
  return std::ceil(tightest_limit(root, "cpu", [](const std::string& folder, bool is_version_2) {
    if (is_version_2) return number_in(folder + "cpu.max") / number_in(folder + "cpu.max", 1);
    return number_in(folder + "cpu.cfs_quota_us") / number_in(folder + "cpu.cfs_period_us");
  }));
}

int default_thread_limit(const std::string& root) {
  if (const char* text = std::getenv("OMP_NUM_THREADS"); text && std::atoi(text) > 0)
    return std::atoi(text);
  return static_cast<int>(std::clamp<double>(processor_quota(root), 1, allowed_processors()));
}

}  // namespace ridgekit
