// Runs a kernel's threads on the CPU, one at a time. For one thread only.
//
// Blocks, and the lanes of a block, run in a seeded random order, and a lane runs until it ends or
// reaches a collective or a compare-and-swap. So a lane that reads what another writes, with no
// barrier between, gets a wrong answer.

#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <vector>

#include "absl/status/status.h"
#include "tests/emulator/address_space.h"

namespace hotrow::emulator {

struct Grid {
  uint64_t blocks;
  uint32_t threads;  // In a block.
};

struct KernelCounts {
  size_t device_bytes = 0;  // Loaded and stored.
  size_t host_bytes = 0;

  // A warp issues as many row loads as its busiest lane, and each has a slot for every lane.
  size_t row_loads = 0;
  size_t row_load_slots = 0;

  void operator+=(const KernelCounts& other) {
    device_bytes += other.device_bytes;
    host_bytes += other.host_bytes;
    row_loads += other.row_loads;
    row_load_slots += other.row_load_slots;
  }
};

// The tighter of NVIDIA's and AMD's limits.
absl::Status CheckLaunchLimits(Grid grid);

class Executor {
 public:
  virtual ~Executor() = default;

  // Adds to `counts`. After an error the executor must not be used again.
  virtual absl::Status Run(Grid grid, const std::function<void()>& kernel,
                           const std::vector<Region>& memory, KernelCounts& counts) = 0;
};

std::unique_ptr<Executor> NewExecutor(uint32_t warp_width, uint64_t seed);

}  // namespace hotrow::emulator
