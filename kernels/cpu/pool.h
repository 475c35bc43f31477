// The table-batched embedding (TBE) lookup on a CPU, built for several instruction sets, of which
// the best that the machine has is used. Thread-safe, and allocates nothing.
//
// The order of summation depends on the bag alone, so however items are split or batched, their
// answers are the same to the bit.

#pragma once

#include <cstddef>
#include <span>
#include <string_view>

#include "kernels/work_item.h"

namespace hotrow::cpu {

// `output` must be aligned for every item's output type.
void Pool(std::span<const TableView> tables, std::span<const WorkItem> items, std::byte* output);

// The instruction set in use, such as "AVX2".
std::string_view InstructionSet();

}  // namespace hotrow::cpu
