#include "tables/updates/snapshot.h"

#include <string>
#include <utility>

#include "base/checksum.h"
#include "base/enum_names.h"
#include "base/status.h"
#include "base/text.h"
#include "tables/formats/checkpoint.h"
#include "tables/id_map.h"

namespace hotrow {
namespace {

// Snapshots store this text, so a change to it makes them all unusable.
absl::StatusOr<std::string> OriginOf(const TableSource& source) {
  const FoundTable& table = source.found();
  std::string origin = fmt::format("tensor {}", Printable(table.tensor.name));
  if (const auto& stored = table.foreign) {
    origin += fmt::format(" stored as {} {} {}", Name(stored->layout), Name(stored->precision),
                          source.format().dim);
  }
  origin += fmt::format(" with id_map {}", Name(table.settings.id_map));
  if (!table.ids) return origin;
  HOTROW_ASSIGN_OR_RETURN(const uint64_t digest, IdMap::DigestOfIds(*table.ids));
  return fmt::format("{} {}", origin, FormatDigest(digest));
}

absl::StatusOr<TableSource> SubstituteTable(const TableSource& base, const Checkpoint& snapshot,
                                            const Manifest::Folded& folded) {
  const auto recorded = folded.origins.find(base.name());
  if (recorded == folded.origins.end()) return FailedPrecondition("it was not folded");
  HOTROW_ASSIGN_OR_RETURN(const std::string origin, OriginOf(base));
  if (origin != recorded->second) {
    return FailedPrecondition("it was folded as {}, and is served as {}",
                              Printable(recorded->second), origin);
  }
  HOTROW_ASSIGN_OR_RETURN(FoundTable table, snapshot.FindTable(base.name()));
  const bool has_its_rows = base.slice().by_key || table.tensor.shape[0] == base.rows();
  if (!table.packed || table.packed->dim != base.format().dim || !has_its_rows)
    return FailedPrecondition("it has another shape than in the version");

  // fp32 holds every row exactly, so converting it later is the same as converting each row at
  // once.
  const Precision stored = table.packed->precision;
  const Precision served = base.format().precision;
  if (stored != served && (stored != Precision::kFp32 || !base.is_encoded()))
    return FailedPrecondition("it was folded as {}, and is served as {}", Name(stored),
                              Name(served));
  table.settings = base.settings();
  return TableSource::Create(std::move(table), served);
}

}  // namespace

absl::StatusOr<Snapshot> Snapshot::Open(const std::filesystem::path& folder) {
  HOTROW_ASSIGN_OR_RETURN(const auto ready, InputFile::Open(folder / kReadyFile));
  HOTROW_ASSIGN_OR_RETURN(std::optional<Manifest> manifest, Manifest::Read(*ready));
  if (!manifest || !manifest->folded)
    return Incomplete("{}: it is not a snapshot's manifest", ready->path());
  HOTROW_RETURN_IF_ERROR(manifest->CheckSizes(folder));
  return Snapshot{folder, *std::move(manifest), ready->opened().stamp.modified};
}

absl::Status Snapshot::Describe(std::span<const TableSource> base, Manifest::Folded& folded) {
  folded.origins.clear();
  folded.precisions.clear();
  for (const TableSource& table : base) {
    HOTROW_ASSIGN_OR_RETURN(folded.origins[table.name()], OriginOf(table));
    folded.precisions[table.name()] = Name(table.format().precision);
  }
  return absl::OkStatus();
}

absl::StatusOr<std::vector<TableSource>> Snapshot::Substitute(
    std::span<const TableSource> base) const {
  HOTROW_ASSIGN_OR_RETURN(const Checkpoint checkpoint, Checkpoint::Open(folder / kCheckpointFile));
  std::vector<TableSource> tables;
  for (const TableSource& table : base) {
    const absl::StatusOr<TableSource> substitute = SubstituteTable(table, checkpoint, folded());
    const bool base_will_do =
        absl::IsFailedPrecondition(substitute.status()) && !folded().changed.contains(table.name());
    if (!base_will_do)
      HOTROW_RETURN_IF_ERROR(WithContext("table " + Quote(table.name()), substitute.status()));
    tables.push_back(substitute.value_or(table));
  }
  return tables;
}

}  // namespace hotrow
