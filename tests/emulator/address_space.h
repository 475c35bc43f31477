// The memory allocations of an emulated GPU. Thread-safe.
//
// A device address points into a mapping that allows no access, so host code that touches it
// crashes. The bytes are stored elsewhere, and only kernels and copies have their addresses
// translated. New memory is filled with NaNs.

#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <mutex>
#include <vector>

#include "absl/status/statusor.h"
#include "backends/gpu/runtime.h"

namespace hotrow::emulator {

struct Region {
  bool Holds(uintptr_t start, size_t count) const {
    return start >= address && start - address <= bytes && count <= bytes - (start - address);
  }

  gpu::MemoryKind kind;
  uintptr_t address;  // The address that kernels and copies use.
  size_t bytes;
  std::shared_ptr<std::byte[]> storage;
};

// Returns the region that contains the whole range, or null.
const Region* FindRegion(const std::vector<Region>& regions, uintptr_t start, size_t bytes);

class AddressSpace {
 public:
  explicit AddressSpace(size_t device_bytes);

  absl::StatusOr<gpu::Memory> Allocate(gpu::MemoryKind kind, size_t bytes);
  size_t FreeDeviceBytes() const;

  // Returns the regions that are currently allocated.
  std::vector<Region> Regions() const;

 private:
  struct Table {
    std::mutex mutex;
    std::vector<Region> regions;
  };

  const size_t device_bytes_;
  const std::shared_ptr<Table> table_ = std::make_shared<Table>();  // Allocations may outlive this.
};

}  // namespace hotrow::emulator
