#include "tests/emulator/address_space.h"

#include <sys/mman.h>

#include <algorithm>
#include <cstring>

#include "base/status.h"
#include "base/system/pages.h"

namespace hotrow::emulator {

using gpu::MemoryKind;

const Region* FindRegion(const std::vector<Region>& regions, uintptr_t start, size_t bytes) {
  for (const Region& region : regions) {
    if (region.Holds(start, bytes)) return &region;
  }
  return nullptr;
}

AddressSpace::AddressSpace(size_t device_bytes) : device_bytes_(device_bytes) {}

absl::StatusOr<gpu::Memory> AddressSpace::Allocate(MemoryKind kind, size_t bytes) {
  if (kind == MemoryKind::kDevice && bytes > FreeDeviceBytes()) {
    return ResourceExhausted("the emulated GPU is out of memory");
  }
  HOTROW_ASSIGN_OR_RETURN(const std::shared_ptr<std::byte[]> storage, AllocatePages(bytes));
  std::memset(storage.get(), 0xFF, bytes);

  // On hardware, registered memory may have different host and GPU addresses, so here it always
  // does.
  std::shared_ptr<std::byte[]> names = storage;
  if (kind == MemoryKind::kDevice || kind == MemoryKind::kRegistered) {
    HOTROW_ASSIGN_OR_RETURN(names, AllocatePages(bytes));
    mprotect(names.get(), bytes, PROT_NONE);
  }
  const auto address = reinterpret_cast<uintptr_t>(names.get());

  const std::lock_guard lock(table_->mutex);
  table_->regions.push_back({kind, address, bytes, storage});
  const auto free = [table = table_, names, address](void*) {
    const std::lock_guard freeing(table->mutex);
    std::erase_if(table->regions, [&](const Region& region) { return region.address == address; });
  };
  return gpu::Memory{.owner = {storage.get(), free},
                     .host = kind == MemoryKind::kDevice ? nullptr : storage.get(),
                     .device = kind == MemoryKind::kPinned ? 0 : address,
                     .bytes = bytes};
}

size_t AddressSpace::FreeDeviceBytes() const {
  size_t used = 0;
  for (const Region& region : Regions()) {
    used += region.kind == MemoryKind::kDevice ? region.bytes : 0;
  }
  return device_bytes_ - std::min(used, device_bytes_);
}

std::vector<Region> AddressSpace::Regions() const {
  const std::lock_guard lock(table_->mutex);
  return table_->regions;
}

}  // namespace hotrow::emulator
