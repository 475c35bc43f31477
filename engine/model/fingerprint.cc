#include "engine/model/fingerprint.h"

#include <algorithm>
#include <vector>

#include "base/bits.h"
#include "base/checksum.h"
#include "base/enum_names.h"
#include "base/status.h"
#include "base/units.h"
#include "fmt/ranges.h"

namespace hotrow {
namespace {

absl::StatusOr<uint32_t> AddRows(uint32_t crc, const TableSource& table) {
  if (const int exponent = table.format().exponent; exponent != 0)
    crc = Crc(crc, fmt::format("2^{}", exponent));
  std::vector<std::byte> rows;
  for (const RowRange range : SampleRows(table)) {
    rows.resize(range.count * table.format().stride());
    HOTROW_RETURN_IF_ERROR(table.Read(range, rows.data()));
    crc = Crc(crc, rows);
  }
  return crc;
}

absl::StatusOr<uint32_t> AddStoredBytes(uint32_t crc, const StoredTensor& tensor) {
  constexpr uint64_t kRuns = 64;
  constexpr uint64_t kRunBytes = 16 * kKiB;
  std::vector<std::byte> run;
  for (uint64_t at = 0; at < tensor.bytes;
       at += std::max(kRunBytes, CeilDiv(tensor.bytes, kRuns))) {
    run.resize(std::min(kRunBytes, tensor.bytes - at));
    HOTROW_RETURN_IF_ERROR(tensor.file->Read(tensor.offset + at, run));
    crc = Crc(crc, run);
  }
  return Crc(crc, fmt::format("{} {}:", tensor.dtype, fmt::join(tensor.shape, "x")));
}

uint32_t AddTable(uint32_t crc, const TableSpec& table, const ShardPlan::Table& split) {
  crc = Crc(crc, fmt::format("{} [{}] {} {} {} {} {} {} {} {}:", table.name,
                             fmt::join(table.settings.features, ","), table.rows, table.dim,
                             Name(table.precision), Name(table.settings.pooling),
                             Name(table.settings.weights), Name(table.settings.unknown_ids),
                             Name(table.settings.id_map), Name(split.sharding)));
  if (table.settings.padding_id)
    crc = Crc(crc, fmt::format("padding {}:", *table.settings.padding_id));
  for (const ShardPlan::Part& part : split.parts) crc = Crc(crc, fmt::format(" {}", part.rank));
  return crc;
}

}  // namespace

absl::StatusOr<Fingerprint> Fingerprint::Of(const ModelPlan& model, std::span<const IdMap> id_maps,
                                            const ShardPlan& shards) {
  Fingerprint print{.plan = Crc(0, fmt::to_string(shards.ranks()))};
  for (size_t i = 0; i < model.sources.size(); ++i) {
    print.plan = AddTable(print.plan, model.schema.tables()[i], shards.tables()[i]);
    print.checkpoint = Crc(print.checkpoint, fmt::to_string(id_maps[i].checksum()));
    HOTROW_ASSIGN_OR_RETURN(print.checkpoint, AddRows(print.checkpoint, model.sources[i]));
  }
  return print;
}

absl::StatusOr<uint32_t> ChecksumOfStoredTables(const ModelPlan& model,
                                                std::span<const IdMap> id_maps) {
  uint32_t crc = Crc(0, model.name);
  for (size_t i = 0; i < model.sources.size(); ++i) {
    const FoundTable& table = model.sources[i].found();
    crc = Crc(crc, fmt::format("{} {}:", table.name, id_maps[i].checksum()));
    if (const auto& stored = table.foreign)
      crc = Crc(crc, fmt::format("{} {} {}:", Name(stored->layout), Name(stored->precision),
                                 stored->dim));
    HOTROW_ASSIGN_OR_RETURN(crc, AddStoredBytes(crc, table.tensor));
    for (const StoredTensor& tensor : table.scales_and_biases) {
      HOTROW_ASSIGN_OR_RETURN(crc, AddStoredBytes(crc, tensor));
    }
  }
  return crc;
}

}  // namespace hotrow
