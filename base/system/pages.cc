#include "base/system/pages.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstdint>

#include "base/bits.h"
#include "base/status.h"
#include "base/system/file.h"
#include "base/units.h"

namespace hotrow {
namespace {

constexpr size_t kHugePage = 2 * kMiB;

}  // namespace

void Unmap::operator()(std::byte* pages) const { munmap(pages, bytes); }

absl::StatusOr<Pages> AllocatePages(size_t bytes) {
  const size_t alignment = bytes >= kHugePage ? kHugePage : static_cast<size_t>(getpagesize());
  const size_t size = RoundUp(std::max<size_t>(bytes, 1), alignment);

  // mmap aligns to small pages only, so map more than is needed and give back both ends.
  void* mapping =
      mmap(nullptr, size + alignment, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mapping == MAP_FAILED) return ResourceExhausted("cannot allocate {}", FormatSize(bytes));
  const auto address = reinterpret_cast<uintptr_t>(mapping);
  const size_t head = RoundUp(address, alignment) - address;
  std::byte* pages = static_cast<std::byte*>(mapping) + head;
  if (head > 0) munmap(mapping, head);
  munmap(pages + size, alignment - head);

  // If this fails the memory still works, on small pages.
  if (alignment == kHugePage) madvise(pages, size, MADV_HUGEPAGE);
  return Pages(pages, Unmap{size});
}

bool HugePagesEnabled() {
  const auto setting = ReadFile("/sys/kernel/mm/transparent_hugepage/enabled", kKiB);
  return setting.ok() && setting->find("[never]") == std::string::npos;
}

}  // namespace hotrow
