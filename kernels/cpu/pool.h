// The table-batched embedding (TBE) lookup on a CPU. It is compiled for several instruction sets,
// and the best one that the machine supports is used. Thread-safe, and allocates nothing.
//
// The order of summation depends only on the bag, so the results are bit-identical however the
// items are split or batched.

#pragma once

#include <cstddef>
#include <span>
#include <string_view>

#include "kernels/work_item.h"

namespace hotrow::cpu {

// Pools each item into its output columns.
void Pool(std::span<const TableView> tables, std::span<const WorkItem> items);

// The instruction set in use, such as "AVX2".
std::string_view InstructionSet();

}  // namespace hotrow::cpu
