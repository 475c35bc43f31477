#include "engine/request/resolve_ids.h"

#include <algorithm>
#include <cstring>
#include <utility>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "base/status.h"
#include "base/text.h"
#include "engine/request/request_bags.h"

namespace hotrow {
namespace {

// Whether first <= id < end for each id. Unlike 64-bit comparisons, this vectorises on every CPU.
bool AllWithin(std::span<const int64_t> ids, int64_t first, uint64_t end) {
  const uint64_t last_position = end - first - 1;
  uint64_t outside = 0;  // In its top bit.
  for (const int64_t id : ids) {
    const uint64_t position = static_cast<uint64_t>(id) - first;
    outside |= position | (last_position - position);
  }
  return outside >> 63 == 0;
}

// An item of a request, with what the request said of it.
struct FeatureLookup : ItemSource {
  PlannedItem& item;
};

// With fewer bags than this, it is left to the kernel to notice that they are equal.
constexpr size_t kMinRepeats = 8;

// Whether `values` is its first `period` values, over and over. It compares bits.
template <typename T>
bool IsPeriodic(std::span<const T> values, size_t period) {
  return values.size() <= period ||
         std::memcmp(values.data(), &values[period], (values.size() - period) * sizeof(T)) == 0;
}

// A ranking request has the user's bags once for each candidate. If all of an item's bags are
// equal, this leaves it only the first, and plans to copy that row to the others. Returns how many
// bags each one that is left stands for.
size_t KeepOneOfEqualBags(PlannedItem& item, RequestPlan& plan) {
  const size_t bags = item.lengths.size();
  if (bags < kMinRepeats) return 1;
  const size_t length = item.lengths[0];
  if (!IsPeriodic(item.rows, length) || !IsPeriodic(item.lengths, 1) ||
      !IsPeriodic(item.weights, length))
    return 1;

  const PlannedItem first = item.TakeBags(1, length);
  const OutputColumns one_row{first.output.offset, 0};
  plan.repeats.list.push_back({one_row, item.output, bags - 1, item.row_bytes});
  std::erase_if(plan.lookup_plan.copies.list, [&](const ColumnCopy& copy) {
    if (copy.rows == 0 || copy.from.offset != one_row.offset) return false;
    plan.repeats.list.push_back({one_row, copy.to, bags, copy.row_bytes});
    return true;
  });
  item = first;
  return bags;
}

// Whether the ids are row numbers or keys already, with no padding that a kernel would mistreat.
bool AreResolved(const FeatureLookup& lookup, const TableSpec& table) {
  const std::span<const int64_t> ids = lookup.item.rows;
  if (table.settings.id_map == IdMapping::kRemap) return false;
  if (table.settings.padding_id && std::ranges::count(ids, *table.settings.padding_id) > 0)
    return false;
  const bool may_pad =
      lookup.id_type == IdType::kSigned && table.settings.pooling != Pooling::kMean;
  if (table.settings.id_map == IdMapping::kKeys)
    return may_pad || std::ranges::count(ids, kPadding) == 0;
  return AllWithin(ids, may_pad ? kPadding : 0, table.rows);
}

absl::Status UnknownId(const FeatureLookup& lookup, size_t position, const TableSpec& table) {
  return InvalidArgument(
      "feature {}: id {}, at position {}, is outside table {}, which has {}",
      Quote(lookup.feature->name), FormatId(lookup.item.rows[position], lookup.id_type), position,
      Quote(table.name),
      Plural(table.id_count, table.settings.id_map == IdMapping::kRemap ? "id" : "row"));
}

absl::StatusOr<std::vector<int64_t>> MapIds(const FeatureLookup& lookup, const TableSpec& table,
                                            const IdMap& map, size_t copies, IdCounters& counters) {
  std::vector<int64_t> rows = map.RowsOf(lookup.item.rows, lookup.id_type);
  if (map.is_keyed()) return rows;
  const auto unknown = std::ranges::subrange(std::ranges::find(rows, IdMap::kUnknown), rows.end());
  if (unknown.empty()) return rows;
  counters.unknown_ids.fetch_add(copies * std::ranges::count(unknown, IdMap::kUnknown),
                                 std::memory_order_relaxed);
  if (table.settings.unknown_ids == UnknownIds::kError)
    return UnknownId(lookup, unknown.begin() - rows.begin(), table);
  std::ranges::replace(unknown, IdMap::kUnknown,
                       RowForUnknownId(table.settings.unknown_ids, table.rows));
  return rows;
}

// Takes the padding out of a mean's bags, so that each is divided by the ids that are left. Pruned
// and unknown ids stay, though they add nothing.
void RemovePadding(const FeatureLookup& lookup, const IdMap& map, ResolvedBags& bags) {
  WorkItem& item = lookup.item;
  const auto is_padding = [&](int64_t id) { return map.IsPadding(id, lookup.id_type); };
  if (std::ranges::none_of(item.rows, is_padding)) return;
  bags.lengths.reserve(item.lengths.size());
  bags.weights.reserve(item.weights.size());
  size_t next = 0;
  size_t kept = 0;
  for (const uint32_t length : item.lengths) {
    const size_t first = kept;
    for (const size_t end = next + length; next < end; ++next) {
      if (is_padding(item.rows[next])) continue;
      bags.rows[kept++] = bags.rows[next];
      if (!item.weights.empty()) bags.weights.push_back(item.weights[next]);
    }
    bags.lengths.push_back(static_cast<uint32_t>(kept - first));
  }
  bags.rows.resize(kept);
  item.lengths = item.divisors = bags.lengths;
  item.weights = bags.weights;
}

}  // namespace

bool AllKnown(std::span<const int64_t> ids, uint64_t rows) {
  return AllWithin(ids, kPadding, rows);
}

absl::Status ResolveIds(RequestPlan& plan, const ModelVersion& version,
                        std::span<IdCounters* const> counters, RequestContext& context) {
  IdCounters unseen;
  const auto counters_of = [&](const ItemSource& source) -> IdCounters& {
    return counters.empty() ? unseen : *counters[source.feature->table];
  };
  absl::InlinedVector<std::pair<FeatureLookup, size_t>, kUsualFeatures> to_map;
  size_t bytes = 0;
  for (size_t i = 0; i < plan.sources.size(); ++i) {
    const FeatureLookup lookup{plan.sources[i], plan.lookup_plan.items[i]};
    const TableSpec& table = version.schema.TableOf(*lookup.feature);
    const size_t copies = KeepOneOfEqualBags(lookup.item, plan);
    if (table.settings.id_map == IdMapping::kKeys) {
      lookup.item.tag = static_cast<uint32_t>(plan.keyed.size());
      plan.keyed.push_back({plan.sources[i], lookup.item.rows, copies});
    }
    if (AreResolved(lookup, table)) continue;
    to_map.emplace_back(lookup, copies);
    bytes += table.settings.pooling == Pooling::kMean ? lookup.item.input_bytes()
                                                      : lookup.item.rows.size_bytes();
  }
  if (bytes > 0) {
    HOTROW_ASSIGN_OR_RETURN(plan.resolved_reservation,
                            context.ReserveMore(bytes, "with the row numbers of its ids"));
  }

  for (const auto& [lookup, copies] : to_map) {
    const TableSpec& table = version.schema.TableOf(*lookup.feature);
    const IdMap& map = version.id_maps[lookup.item.table];
    ResolvedBags& bags = plan.resolved.emplace_back();
    HOTROW_ASSIGN_OR_RETURN(bags.rows, MapIds(lookup, table, map, copies, counters_of(lookup)));
    if (table.settings.pooling == Pooling::kMean) RemovePadding(lookup, map, bags);
    lookup.item.rows = bags.rows;
  }
  for (const ItemSource& source : plan.sources)
    counters_of(source).ids.fetch_add(source.id_count, std::memory_order_relaxed);
  return absl::OkStatus();
}

}  // namespace hotrow
