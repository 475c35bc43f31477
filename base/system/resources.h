// How much of the machine this process may use, and has used.

#pragma once

#include <cstddef>
#include <filesystem>
#include <optional>

#include "base/units.h"

namespace hotrow {

struct CgroupLimits {
  std::optional<double> cpus;
  std::optional<size_t> memory_bytes;
};

// The tightest limits on this process's cgroup (version 1 or 2) and its ancestors. `root` stands
// for "/".
CgroupLimits ReadCgroupLimits(const std::filesystem::path& root = "/");

// The CPUs in the affinity mask, or the cgroup's limit rounded up if that is less.
size_t UsableCpus(const CgroupLimits& limits = ReadCgroupLimits());

// Physical memory, or the cgroup's limit if that is less.
size_t UsableMemory(const CgroupLimits& limits = ReadCgroupLimits());

// How much more memory the tables may take now. It leaves a tenth of UsableMemory() for requests,
// and a little of what the machine has available.
size_t SpareMemory(const std::filesystem::path& root = "/");

// While this exists, SpareMemory() leaves out memory that is about to be filled, as by a load.
class PromisedMemory {
 public:
  explicit PromisedMemory(size_t bytes = 0) { Set(bytes); }
  PromisedMemory(const PromisedMemory&) = delete;
  ~PromisedMemory() { Set(0); }

  void Set(size_t bytes);

 private:
  size_t bytes_ = 0;
};

// These count user and kernel time together.
Duration ProcessCpuTime();
Duration ThreadCpuTime();

}  // namespace hotrow
