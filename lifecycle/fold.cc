#include "lifecycle/fold.h"

#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <map>
#include <memory>
#include <system_error>
#include <utility>
#include <vector>

#include "base/log.h"
#include "base/status.h"
#include "base/text.h"
#include "lifecycle/deltas/slice_update.h"
#include "tables/formats/checkpoint.h"
#include "tables/formats/packed.h"
#include "tables/keys/folded_keys.h"
#include "tables/updates/staged_folder.h"

namespace hotrow {
namespace {

absl::Status NeedsConfig(std::string_view evidence) {
  return FailedPrecondition(
      "{}, so the servers may map ids or name tables by their config; pass that with --config",
      evidence);
}

absl::Status CheckNoUnusedArray(const ModelPlan& plan) {
  for (const std::filesystem::path& array : plan.folder.Arrays()) {
    if (array != plan.folder.Checkpoint())
      return NeedsConfig(fmt::format("{} may hold a table's ids", Printable(array.native())));
  }
  return absl::OkStatus();
}

using ErrorMeters = std::vector<std::shared_ptr<ErrorMeter>>;  // By table.

// The deltas that are to be folded into a plan's tables.
class FoldedDeltas {
 public:
  FoldedDeltas(const FoldOptions& options, const Route& route) : options_(options), route_(route) {}

  // Gives each keyed table that the deltas change the rows that it will have.
  absl::Status Arrange(ModelPlan& plan) {
    if (route_.entries.empty()) return absl::OkStatus();
    HOTROW_ASSIGN_OR_RETURN(id_maps_, plan.LoadIdMaps());
    targets_ = DeltaTargetsOf(plan.schema, plan.Formats(), id_maps_, plan.unserved);
    if (std::ranges::none_of(id_maps_, &IdMap::is_keyed)) return absl::OkStatus();
    std::vector<DeltaTarget> keyed = targets_;
    for (size_t i = 0; i < id_maps_.size(); ++i) {
      if (!id_maps_[i].is_keyed()) keyed[i].id_map = nullptr;
    }
    const auto note = [&](const DeltaPiece& piece) {
      keyed_.try_emplace(piece.target, id_maps_[piece.target]).first->second.Note(piece);
      return CheckStop();
    };
    for (const LogEntry& entry : route_.entries)
      HOTROW_RETURN_IF_ERROR(ReadDelta(entry.file, keyed, note).status());
    for (auto& [table, keys] : keyed_) {
      HOTROW_ASSIGN_OR_RETURN(plan.sources[table], keys.Arrange(plan.sources[table]));
    }
    return absl::OkStatus();
  }

  std::map<size_t, std::span<const int64_t>> keys() const {
    std::map<size_t, std::span<const int64_t>> keys;
    for (const auto& [table, folded] : keyed_) keys[table] = folded.keys();
    return keys;
  }

  // Tells the meters of each row that the deltas change. Call it after Arrange().
  absl::Status Measure(const ErrorMeters& meters) const;

  // Gives `write` each row that the deltas change, in order. It adds to `packed` what it has
  // folded.
  absl::Status Write(RowWriter write, Packed& packed) const;

 private:
  absl::Status CheckStop() const {
    return options_.stop.stop_requested() ? Cancelled("it was stopped") : absl::OkStatus();
  }

  // Gives `write` each of the piece's rows, with its number in the table that is being written.
  absl::Status WritePiece(const DeltaPiece& piece, RowWriter write) const;

  const FoldOptions& options_;
  const Route& route_;
  std::vector<IdMap> id_maps_;
  std::vector<DeltaTarget> targets_;
  std::map<size_t, FoldedKeys> keyed_;  // By table.
};

absl::Status FoldedDeltas::WritePiece(const DeltaPiece& piece, RowWriter write) const {
  HOTROW_RETURN_IF_ERROR(CheckStop());
  const auto write_row = [&](int64_t row, std::span<const std::byte> data) {
    return write(piece.target, row, data);
  };
  if (const auto keys = keyed_.find(piece.target); keys != keyed_.end())
    return keys->second.Write(piece, write_row);
  for (size_t i = 0; i < piece.ids.size(); ++i)
    HOTROW_RETURN_IF_ERROR(write_row(piece.ids[i], piece.DataOf(i)));
  return absl::OkStatus();
}

absl::Status FoldedDeltas::Measure(const ErrorMeters& meters) const {
  std::vector<DeltaTarget> unrounded = targets_;
  for (DeltaTarget& target : unrounded) {
    if (target.format.precision == Precision::kFp32) target.id_map = nullptr;
    target.format = {Precision::kFp32, target.format.dim};
  }
  if (std::ranges::none_of(unrounded, &DeltaTarget::id_map)) return absl::OkStatus();
  const auto measure = [&](const DeltaPiece& piece) {
    std::vector<float> values(unrounded[piece.target].format.dim);  // Zeros, for a deleted row.
    return WritePiece(piece, [&](size_t table, int64_t row, std::span<const std::byte> data) {
      if (!piece.deletes) std::memcpy(values.data(), data.data(), values.size() * sizeof(float));
      meters[table]->Replace(row, values);
      return absl::OkStatus();
    });
  };
  // The newest delta goes first, because a row's last change is the one that stays in the file.
  for (auto entry = route_.entries.rbegin(); entry != route_.entries.rend(); ++entry)
    HOTROW_RETURN_IF_ERROR(ReadDelta(entry->file, unrounded, measure).status());
  return absl::OkStatus();
}

absl::Status FoldedDeltas::Write(RowWriter write, Packed& packed) const {
  const auto write_piece = [&](const DeltaPiece& piece) { return WritePiece(piece, write); };
  for (const LogEntry& entry : route_.entries) {
    HOTROW_ASSIGN_OR_RETURN(const DeltaCounts counts, ReadDelta(entry.file, targets_, write_piece));
    packed.counts += counts;
    packed.folded.left_out_rows += counts.left_out;
    packed.folded.unmatched_rows += counts.unmatched;
    packed.folded.changed.insert(counts.tables.begin(), counts.tables.end());
    // The deltas may have been listed before the model's id was known.
    HOTROW_ASSIGN_OR_RETURN(packed.folded.position, Advance(packed.folded.position, entry.file));
  }
  if (options_.from_config || 2 * packed.counts.unmatched <= packed.counts.rows)
    return absl::OkStatus();
  return NeedsConfig(fmt::format("most of the deltas' ids have no row ({})", packed.counts.reason));
}

absl::StatusOr<ModelPlan> PlanFrom(const LogStart& start, const FoldOptions& options,
                                   const VersionFolder& version) {
  HOTROW_ASSIGN_OR_RETURN(ModelPlan plan, PlanVersion(options.model, version));
  if (!options.from_config && !start.route.entries.empty())
    HOTROW_RETURN_IF_ERROR(CheckNoUnusedArray(plan));
  if (start.snapshot != nullptr) HOTROW_RETURN_IF_ERROR(plan.StartFrom(*start.snapshot));
  return plan;
}

absl::Status WriteGraph(const OnnxGraph& graph, const std::filesystem::path& path,
                        OutputFile::IfPresent if_present) {
  HOTROW_ASSIGN_OR_RETURN(OutputFile file, OutputFile::Create(path));
  HOTROW_RETURN_IF_ERROR(file.Append(graph.bytes));
  return file.Commit(if_present);
}

// Makes the tables measure their errors as they are read.
ErrorMeters AttachMeters(std::span<TableSource> tables) {
  ErrorMeters meters;
  meters.reserve(tables.size());
  for (TableSource& table : tables) {
    meters.push_back(std::make_shared<ErrorMeter>(table.format(), table.rows()));
    table = table.Measured(meters.back());
  }
  return meters;
}

absl::StatusOr<std::vector<TableError>> ReadMeters(std::span<const TableSource> tables,
                                                   const ErrorMeters& meters,
                                                   const FoldedDeltas& deltas) {
  std::map<size_t, std::span<const int64_t>> keys = deltas.keys();
  std::vector<TableError> errors;
  for (size_t i = 0; i < tables.size(); ++i) {
    const ConversionError error = meters[i]->total();
    if (error.rows == 0) continue;
    HOTROW_ASSIGN_OR_RETURN(errors.emplace_back(), TableError::Of(tables[i], error, keys[i]));
  }
  return errors;
}

absl::StatusOr<Packed> Write(const FoldOptions& options, ModelPlan plan, const Route& route,
                             const std::filesystem::path& file, OutputFile::IfPresent if_present) {
  LoadOptions reading{.threads = options.threads, .stop = options.stop};
  HOTROW_RETURN_IF_ERROR(plan.Calibrate(reading));
  FoldedDeltas deltas(options, route);
  HOTROW_RETURN_IF_ERROR(deltas.Arrange(plan));
  const ErrorMeters meters = AttachMeters(plan.sources);
  HOTROW_RETURN_IF_ERROR(deltas.Measure(meters));
  Packed packed{plan.sources.size(), plan.table_bytes(), plan.LeftOut()};
  if (plan.snapshot) packed.folded = plan.snapshot->folded();
  HOTROW_RETURN_IF_ERROR(Snapshot::Describe(plan.base, packed.folded));
  if (options.begin_progress) reading.on_progress = options.begin_progress(packed.bytes);
  Metadata metadata;
  if (plan.dense) {
    packed.dense_file = GraphBeside(file).filename();
    metadata[kDenseKey] = DenseRecord{packed.dense_file, plan.dense->graph.id}.ToJson();
  }
  const auto finish = [&](RowWriter write) {
    HOTROW_ASSIGN_OR_RETURN(packed.folded.model_id, plan.Verify(reading));
    if (!plan.snapshot) packed.folded.position = {0, packed.folded.model_id};
    HOTROW_RETURN_IF_ERROR(deltas.Write(write, packed));
    HOTROW_ASSIGN_OR_RETURN(packed.errors, ReadMeters(plan.sources, meters, deltas));
    return plan.dense ? WriteGraph(plan.dense->graph, GraphBeside(file), if_present)
                      : absl::OkStatus();
  };
  HOTROW_RETURN_IF_ERROR(
      WritePacked(file, plan.sources, reading, if_present, finish, metadata, deltas.keys()));
  return packed;
}

// Calls `attempt` for the newest start that suits the options, and then older ones if need be.
absl::Status FromBestStart(const FoldOptions& options, const VersionFolder& version,
                           absl::FunctionRef<absl::Status(ModelPlan, const Route&)> attempt) {
  return DeltaLog(version).TryEachStart(options.stop, [&](const LogStart& start) {
    HOTROW_ASSIGN_OR_RETURN(ModelPlan plan, PlanFrom(start, options, version));
    return attempt(std::move(plan), start.route);
  });
}

absl::Status WriteManifest(const FoldOptions& options, const StagedFolder& staged,
                           const Packed& packed, std::optional<Manifest::Folded> folded) {
  std::vector<std::string> names = {kCheckpointFile, packed.dense_file};
  if (packed.dense_file.empty()) names.pop_back();
  HOTROW_ASSIGN_OR_RETURN(Manifest manifest,
                          Manifest::Of(staged.path(), names, {options.threads, options.stop}));
  manifest.folded = std::move(folded);
  return manifest.Write(staged.path());
}

absl::StatusOr<Packed> AddSnapshot(const FoldOptions& options, ModelPlan plan, const Route& route) {
  const VersionFolder version = plan.folder;
  plan.dense = nullptr;  // Deltas do not change it, so the version's own goes on being used.
  std::error_code ignored;
  create_directory(version.snapshots(), ignored);
  SyncFolder(version.path);
  HOTROW_ASSIGN_OR_RETURN(const StagedFolder staged, StagedFolder::Create(version.snapshots()));
  HOTROW_ASSIGN_OR_RETURN(Packed packed,
                          Write(options, std::move(plan), route, staged.path() / kCheckpointFile,
                                OutputFile::IfPresent::kFail));
  HOTROW_RETURN_IF_ERROR(WriteManifest(options, staged, packed, packed.folded));
  const uint64_t delta = packed.folded.position.delta;
  HOTROW_RETURN_IF_ERROR(RaiseMark(version.path, kLastDeltaMark, delta));
  // One that is there already has other settings or is damaged, or comes from a fold beside this
  // one.
  HOTROW_RETURN_IF_ERROR(staged.Replace(version.snapshots() / std::to_string(delta)));
  return packed;
}

// Returns why the deltas may hold rows that some server needs and the snapshot lacks, or "".
std::string WhyKeepDeltas(const Manifest::Folded& newest, std::span<const uint64_t> unlike) {
  if (!unlike.empty()) {
    return fmt::format("snapshot {} has other settings; remove it if no server has those",
                       unlike.back());
  }
  for (const std::string& table : newest.changed) {
    if (!newest.origins.contains(table))
      return fmt::format("they change table {}, which the config does not serve", Quote(table));
  }
  return newest.unmatched_rows > 0 ? "some of their ids have no row under this config" : "";
}

absl::Status RemoveOld(const VersionFolder& version, const Manifest::Folded& newest, bool prune) {
  HOTROW_ASSIGN_OR_RETURN(const LogListing log, version.ListLog());
  std::vector<uint64_t> alike;  // The older snapshots with the same settings, in rising order.
  std::vector<uint64_t> unlike;
  for (const auto& [number, path] : log.snapshots) {
    const absl::StatusOr<Snapshot> snapshot = Snapshot::Open(path);
    if (!snapshot.ok() || number >= newest.position.delta) continue;
    const Manifest::Folded& old = snapshot->folded();
    const bool is_alike = old.model_id == newest.model_id && old.HasSettingsOf(newest);
    (is_alike ? alike : unlike).push_back(number);
  }
  if (alike.empty()) return absl::OkStatus();
  const uint64_t previous = alike.back();
  alike.pop_back();
  for (const uint64_t number : alike)
    HOTROW_RETURN_IF_ERROR(RemoveAtOnce(log.snapshots.at(number)));
  if (!prune) return absl::OkStatus();
  if (const std::string reason = WhyKeepDeltas(newest, unlike); !reason.empty()) {
    Log(LogLevel::kWarning, "no deltas are pruned",
        {{"version", version.number}, {"reason", reason}});
    return absl::OkStatus();
  }
  for (const auto& [number, path] : log.deltas) {
    if (number <= previous && unlink(path.c_str()) != 0 && errno != ENOENT)
      return ErrnoStatus(path);
  }
  return absl::OkStatus();
}

}  // namespace

std::filesystem::path GraphBeside(std::filesystem::path tables) {
  if (tables.filename() == kCheckpointFile) return tables.replace_filename(kDenseFile);
  if (tables.extension() == ".safetensors") tables.replace_extension();
  return tables += fmt::format(".{}", kDenseFile);
}

absl::StatusOr<Packed> PackToFile(const FoldOptions& options, const VersionFolder& version,
                                  const std::filesystem::path& file,
                                  OutputFile::IfPresent if_present) {
  Packed packed;
  HOTROW_RETURN_IF_ERROR(FromBestStart(options, version, [&](ModelPlan plan, const Route& route) {
    HOTROW_ASSIGN_OR_RETURN(packed, Write(options, std::move(plan), route, file, if_present));
    return absl::OkStatus();
  }));
  return packed;
}

absl::StatusOr<Packed> PackToNewVersion(const FoldOptions& options, const VersionFolder& version,
                                        const std::filesystem::path& folder, uint64_t& number) {
  RemoveAbandoned(folder);
  HOTROW_ASSIGN_OR_RETURN(const StagedFolder staged, StagedFolder::Create(folder));
  HOTROW_ASSIGN_OR_RETURN(
      Packed packed,
      PackToFile(options, version, staged.path() / kCheckpointFile, OutputFile::IfPresent::kFail));
  HOTROW_RETURN_IF_ERROR(WriteManifest(options, staged, packed, std::nullopt));
  HOTROW_ASSIGN_OR_RETURN(number, LastVersion(folder));
  absl::Status status;
  while (absl::IsAlreadyExists(status = staged.RenameTo(folder / std::to_string(++number)))) {
  }
  HOTROW_RETURN_IF_ERROR(status);
  HOTROW_RETURN_IF_ERROR(RaiseMark(folder, kLastVersionMark, number));
  return packed;
}

absl::StatusOr<std::optional<Packed>> Fold(const FoldOptions& options, const VersionFolder& version,
                                           bool prune) {
  for (const auto& folder : {version.path.parent_path(), version.deltas(), version.snapshots()})
    RemoveAbandoned(folder);
  HOTROW_ASSIGN_OR_RETURN(const LogListing log, version.ListLog());
  if (log.last == 0) return std::nullopt;
  std::optional<Packed> packed;
  Manifest::Folded newest;
  const auto fold = [&](ModelPlan plan, const Route& route) {
    if (route.entries.empty()) {
      if (!plan.snapshot) return absl::OkStatus();
      Manifest::Folded wanted;
      HOTROW_RETURN_IF_ERROR(Snapshot::Describe(plan.base, wanted));
      if (!options.from_config || wanted.HasSettingsOf(plan.snapshot->folded())) {
        newest = plan.snapshot->folded();
        return plan.Verify({.threads = options.threads, .stop = options.stop}).status();
      }
    }
    HOTROW_ASSIGN_OR_RETURN(packed, AddSnapshot(options, std::move(plan), route));
    newest = packed->folded;
    return absl::OkStatus();
  };
  HOTROW_RETURN_IF_ERROR(FromBestStart(options, version, fold));
  HOTROW_RETURN_IF_ERROR(RemoveOld(version, newest, prune));
  return packed;
}

}  // namespace hotrow
