// Zeroed memory straight from the kernel, on transparent huge pages where the system allows them.
// Lookups jump across gigabytes, so with small pages nearly every row would also miss the TLB.

#pragma once

#include <cstddef>
#include <memory>

#include "absl/status/statusor.h"

namespace hotrow {

struct Unmap {
  void operator()(std::byte* pages) const;

  size_t bytes = 0;
};

using Pages = std::unique_ptr<std::byte[], Unmap>;

absl::StatusOr<Pages> AllocatePages(size_t bytes);

// Enlarges the pages to at least `bytes`. They may move, but large ones are not copied, and the new
// ones take no memory until they are written. No other thread may be using them.
absl::Status GrowPages(Pages& pages, size_t bytes);

inline size_t SizeOf(const Pages& pages) { return pages.get_deleter().bytes; }

// False if the system is set never to give huge pages.
bool HugePagesEnabled();

}  // namespace hotrow
