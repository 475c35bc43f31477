// Splits a batch into tasks of similar cost, so that several threads can pool it. Thread-safe.

#pragma once

#include <cstddef>
#include <span>
#include <vector>

#include "kernels/work_item.h"

namespace hotrow::cpu {

// Estimates the items' running time, in bytes of memory touched.
size_t CostOf(std::span<const TableView> tables, std::span<const WorkItem> items);

using Task = std::vector<WorkItem>;

// Splits `items` into tasks that each cost about `task_cost`. A bag is never split.
std::vector<Task> SplitIntoTasks(std::span<const TableView> tables, std::span<const WorkItem> items,
                                 size_t task_cost);

}  // namespace hotrow::cpu
