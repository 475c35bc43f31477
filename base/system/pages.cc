#include "base/system/pages.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstdint>
#include <tuple>
#include <utility>

#include "base/bits.h"
#include "base/status.h"
#include "base/system/file.h"
#include "base/units.h"

namespace hotrow {
namespace {

constexpr size_t kHugePage = 2 * kMiB;

absl::Status CannotAllocate(size_t bytes) {
  return ResourceExhausted("cannot allocate {}", FormatSize(bytes));
}

// If the advice fails the memory still works, on small pages.
Pages PreferringHugePages(std::byte* address, size_t size) {
  if (size >= kHugePage) madvise(address, size, MADV_HUGEPAGE);
  return {address, Unmap{size}};
}

}  // namespace

void Unmap::operator()(std::byte* pages) const { munmap(pages, bytes); }

absl::StatusOr<Pages> AllocatePages(size_t bytes) {
  const auto page = static_cast<size_t>(getpagesize());
  const size_t alignment = bytes >= kHugePage ? kHugePage : page;
  const size_t size = RoundUp(std::max<size_t>(bytes, 1), alignment);

  // mmap aligns to small pages only, so map more than is needed and give back both ends.
  const size_t extra = alignment - page;
  void* mapping =
      mmap(nullptr, size + extra, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mapping == MAP_FAILED) return CannotAllocate(bytes);
  const auto address = reinterpret_cast<uintptr_t>(mapping);
  const size_t head = RoundUp(address, alignment) - address;
  std::byte* pages = static_cast<std::byte*>(mapping) + head;
  if (head > 0) munmap(mapping, head);
  if (head < extra) munmap(pages + size, extra - head);
  return PreferringHugePages(pages, size);
}

absl::Status GrowPages(Pages& pages, size_t bytes) {
  if (bytes <= SizeOf(pages)) return absl::OkStatus();
  HOTROW_ASSIGN_OR_RETURN(Pages target, AllocatePages(std::max(bytes, SizeOf(pages) / 8 * 9)));
  if (SizeOf(pages) < kHugePage) {
    // Moved pages stay a mapping of their own, and a process may have only some tens of thousands.
    std::copy_n(pages.get(), SizeOf(pages), target.get());
  } else {
    // They are moved onto the target, so that they stay aligned. If that fails, its addresses may
    // be another thread's by now, so they are not unmapped.
    const size_t size = SizeOf(target);
    std::byte* address = target.release();
    if (mremap(pages.get(), SizeOf(pages), size, MREMAP_MAYMOVE | MREMAP_FIXED, address) ==
        MAP_FAILED)
      return CannotAllocate(bytes);
    std::ignore = pages.release();
    target = PreferringHugePages(address, size);
  }
  pages = std::move(target);
  return absl::OkStatus();
}

bool HugePagesEnabled() {
  const auto setting = ReadFile("/sys/kernel/mm/transparent_hugepage/enabled", kKiB);
  return setting.ok() && setting->find("[never]") == std::string::npos;
}

}  // namespace hotrow
