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

// False if the system is set never to give huge pages.
bool HugePagesEnabled();

}  // namespace hotrow
