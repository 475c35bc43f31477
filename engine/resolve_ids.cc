#include "engine/resolve_ids.h"

#include <algorithm>
#include <vector>

#include "base/status.h"
#include "base/text.h"

namespace hotrow {
namespace {

// The top bit is set unless kPadding <= id < rows. Unlike a 64-bit comparison, this vectorises on
// every CPU.
uint64_t UnknownBit(int64_t id, uint64_t rows) {
  const uint64_t position = static_cast<uint64_t>(id) + 1;
  return (position | (rows - position)) & (uint64_t{1} << 63);
}

bool AllKnown(std::span<const int64_t> ids, uint64_t rows) {
  uint64_t unknown = 0;
  for (const int64_t id : ids) unknown |= UnknownBit(id, rows);
  return unknown == 0;
}

absl::StatusOr<std::vector<int64_t>> ReplaceUnknown(const RequestPlan::Source& source,
                                                    const TableSpec& table, IdCounters& counters) {
  const std::span<const int64_t> ids = source.item.rows;
  const auto is_unknown = [&](int64_t id) { return UnknownBit(id, table.rows) != 0; };
  counters.unknown_ids.fetch_add(std::ranges::count_if(ids, is_unknown), std::memory_order_relaxed);
  if (table.unknown_ids == UnknownIds::kError) {
    const auto first = std::ranges::find_if(ids, is_unknown);
    return InvalidArgument("feature {}: id {}, at position {}, is outside table {}, which has {}",
                           Quote(source.feature->name), *first, first - ids.begin(),
                           Quote(table.name), Plural(table.rows, "row"));
  }
  std::vector<int64_t> rows(ids.size());
  std::ranges::replace_copy_if(ids, rows.begin(), is_unknown,
                               StandIn(table.unknown_ids, table.rows));
  return rows;
}

}  // namespace

absl::Status ResolveIds(RequestPlan& plan, const Schema& schema, std::span<IdCounters> counters) {
  for (RequestPlan::Section& section : plan.sections) {
    for (RequestPlan::Source& source : section.sources) {
      const TableSpec& table = schema.TableOf(*source.feature);
      if (AllKnown(source.item.rows, table.rows)) continue;
      HOTROW_ASSIGN_OR_RETURN(plan.resolved_ids.emplace_back(),
                              ReplaceUnknown(source, table, counters[source.item.table]));
      source.item.rows = plan.resolved_ids.back();
    }
  }
  for (const RequestPlan::Section& section : plan.sections) {
    for (const RequestPlan::Source& source : section.sources) {
      counters[source.item.table].ids.fetch_add(source.item.rows.size(), std::memory_order_relaxed);
    }
  }
  return absl::OkStatus();
}

}  // namespace hotrow
