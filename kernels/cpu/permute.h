// Copies pooled columns on a CPU, like FBGEMM's permute_pooled_embs.
// Thread-safe.

#pragma once

#include <cstddef>
#include <span>

#include "kernels/work_item.h"

namespace hotrow::cpu {

// No copy may write bytes that another copy reads.
void Permute(std::span<const ColumnCopy> copies);

}  // namespace hotrow::cpu
