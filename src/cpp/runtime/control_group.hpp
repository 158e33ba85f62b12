// What Linux's control groups, of version 1 or 2, allow this process: the tightest limit of its own
// group and that group's ancestors, or infinity. `root` comes before /proc and /sys, for tests.
#pragma once

#include <string>

namespace ridgekit {

// In bytes.
double memory_quota(const std::string& root = "");

// In processors, rounded up.
double processor_quota(const std::string& root = "");

// OMP_NUM_THREADS, or else what the affinity and the quota of processors allow.
int default_thread_limit(const std::string& root = "");

}  // namespace ridgekit
