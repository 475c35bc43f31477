#include "backends/cpu/task_split.h"

#include "base/bits.h"

namespace hotrow::cpu {
namespace {

struct RowCosts {
  RowCosts(RowFormat format, OutputType type)
      : per_row(RoundUp(format.size(), kCacheLine)), per_output_row(format.dim * SizeOf(type)) {}

  size_t For(size_t rows, size_t output_rows) const {
    return rows * per_row + output_rows * per_output_row;
  }

  size_t per_row;
  size_t per_output_row;
};

}  // namespace

size_t CostOf(std::span<const TableView> tables, std::span<const WorkItem> items) {
  size_t cost = 0;
  for (const WorkItem& item : items) {
    const RowCosts costs(tables[item.table].format, item.output_type);
    cost += costs.For(item.rows.size(), item.output_rows());
  }
  return cost;
}

std::vector<Task> SplitIntoTasks(std::span<const TableView> tables, std::span<const WorkItem> items,
                                 size_t task_cost) {
  std::vector<Task> tasks(1);
  size_t spent = 0;  // The cost of the last task so far.
  for (WorkItem rest : items) {
    const RowCosts costs(tables[rest.table].format, rest.output_type);
    while (rest.output_rows() > 0) {
      if (spent >= task_cost) {
        tasks.emplace_back();
        spent = 0;
      }
      // An item that is no larger than a task is not worth cutting.
      const bool whole = costs.For(rest.rows.size(), rest.output_rows()) <= task_cost;
      size_t count = whole ? rest.output_rows() : 0;
      size_t rows = whole ? rest.rows.size() : 0;
      while (count < rest.output_rows() && spent + costs.For(rows, count) < task_cost) {
        rows += rest.length(count++);
      }
      spent += costs.For(rows, count);
      tasks.back().push_back(rest.TakeFront(count, rows));
    }
  }
  return tasks;
}

}  // namespace hotrow::cpu
