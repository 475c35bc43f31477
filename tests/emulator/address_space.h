// The memory that an emulated GPU knows of. Thread-safe.
//
// A device address is in a mapping that allows no access, so a host that touches it crashes. The
// bytes are elsewhere, and only kernels and copies are led to them. Fresh memory holds NaNs.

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
  uintptr_t address;  // As kernels and copies name it.
  size_t bytes;
  std::shared_ptr<std::byte[]> storage;
};

// The region that holds all of a range, or null.
const Region* FindRegion(const std::vector<Region>& regions, uintptr_t start, size_t bytes);

class AddressSpace {
 public:
  explicit AddressSpace(size_t device_bytes);

  absl::StatusOr<gpu::Memory> Allocate(gpu::MemoryKind kind, size_t bytes);
  size_t FreeDeviceBytes() const;

  // Those that are allocated now.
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
