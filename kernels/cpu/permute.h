// The pooled permute on a CPU.

#pragma once

#include <cstddef>
#include <span>

#include "kernels/work_item.h"

namespace hotrow::cpu {

// No copy may write what another reads.
void Permute(std::span<const ColumnCopy> copies, std::byte* output);

}  // namespace hotrow::cpu
