// Divides a batch among threads.

#pragma once

#include <cstddef>
#include <span>
#include <vector>

#include "kernels/work_item.h"

namespace hotrow::cpu {

// An estimate of running time, in bytes of memory touched.
size_t CostOf(std::span<const TableView> tables, std::span<const WorkItem> items);

using Task = std::vector<WorkItem>;

// Cuts `items` between bags into tasks that each cost about `task_cost`.
std::vector<Task> SplitIntoTasks(std::span<const TableView> tables, std::span<const WorkItem> items,
                                 size_t task_cost);

}  // namespace hotrow::cpu
