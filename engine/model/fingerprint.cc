#include "engine/model/fingerprint.h"

#include "base/checksum.h"
#include "base/enum_names.h"
#include "base/status.h"
#include "fmt/ranges.h"
#include "tables/id_map.h"

namespace hotrow {
namespace {

uint32_t AddTable(uint32_t crc, const TableSpec& table, const ShardPlan::Table& split) {
  crc = Crc(crc, fmt::format("{} {} [{}] {} {} {} {} {} {} {} {}:", table.name, table.tensor,
                             fmt::join(table.settings.features, ","), table.rows, table.dim,
                             Name(table.precision), Name(table.settings.pooling),
                             Name(table.settings.weights), Name(table.settings.unknown_ids),
                             Name(table.settings.id_map), Name(split.sharding)));
  if (table.settings.padding_id)
    crc = Crc(crc, fmt::format("padding {}:", *table.settings.padding_id));
  if (table.settings.id_map == IdMapping::kKeys) crc = Crc(crc, "resolved by its owner:");
  if (table.stored)
    crc =
        Crc(crc, fmt::format("{} {}:", Name(table.stored->layout), Name(table.stored->precision)));
  for (const ShardPlan::Part& part : split.parts) crc = Crc(crc, fmt::format(" {}", part.rank));
  return crc;
}

}  // namespace

absl::StatusOr<uint32_t> ChecksumOfPlan(const ModelPlan& model, const ShardPlan& shards) {
  uint32_t crc = Crc(0, fmt::to_string(shards.ranks()));
  for (size_t i = 0; i < model.sources.size(); ++i) {
    crc = AddTable(crc, model.schema.tables()[i], shards.tables()[i]);
    if (const auto& ids = model.base[i].found().ids) {
      HOTROW_ASSIGN_OR_RETURN(const uint64_t digest, IdMap::DigestOfIds(*ids));
      crc = Crc(crc, FormatDigest(digest));
    }
  }
  return crc;
}

}  // namespace hotrow
