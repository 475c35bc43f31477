#include "engine/request/unknown_keys.h"

#include <algorithm>
#include <set>

#include "base/status.h"
#include "base/text.h"

namespace hotrow {

absl::Status CheckUnknownKeys(std::span<const UnknownKeys> reports,
                              std::span<const KeyedSource> sources, const Schema& schema,
                              std::span<IdCounters* const> counters) {
  uint32_t refused = kNoTag;
  for (const UnknownKeys& report : reports) {
    if (report.tag >= sources.size()) continue;  // A peer does not know of kNoTag.
    const KeyedSource& source = sources[report.tag];
    counters[source.feature->table]->unknown_ids.fetch_add(report.count * source.copies,
                                                           std::memory_order_relaxed);
    if (schema.TableOf(*source.feature).settings.unknown_ids == UnknownIds::kError)
      refused = std::min(refused, report.tag);
  }
  if (refused == kNoTag) return absl::OkStatus();

  std::set<int64_t> firsts;
  for (const UnknownKeys& report : reports) {
    if (report.tag == refused) firsts.insert(report.first);
  }
  const KeyedSource& source = sources[refused];
  const auto id = std::ranges::find_if(source.ids, [&](int64_t each) {
    return firsts.contains(IdMap::KeyOf(each, source.id_type));
  });
  if (id == source.ids.end()) return Internal("a shard reported a key that it was not sent");
  return InvalidArgument("feature {}: id {}, at position {}, is not a key of table {}",
                         Quote(source.feature->name), FormatId(*id, source.id_type),
                         id - source.ids.begin(), Quote(schema.TableOf(*source.feature).name));
}

}  // namespace hotrow
