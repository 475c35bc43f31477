#include "engine/model/model_plan.h"

#include <algorithm>
#include <system_error>
#include <utility>

#include "base/status.h"
#include "base/text.h"
#include "engine/model/table_choice.h"
#include "tables/calibration.h"
#include "tables/formats/checkpoint.h"

namespace hotrow {
namespace {

absl::StatusOr<TableSource> OpenSource(const ChosenTable& chosen) {
  const auto precision = chosen.precision ? chosen.precision : chosen.table.served_precision;
  HOTROW_ASSIGN_OR_RETURN(TableSource source, TableSource::Create(chosen.table, precision));
  HOTROW_RETURN_IF_ERROR(IdMap::Check(chosen.table));
  return source;
}

absl::StatusOr<std::vector<TableSource>> OpenSources(const Checkpoint& checkpoint,
                                                     std::span<const ChosenTable> tables) {
  std::vector<TableSource> sources;
  sources.reserve(tables.size());
  for (const ChosenTable& table : tables) {
    absl::StatusOr<TableSource> source = OpenSource(table);
    if (source.ok()) {
      sources.push_back(*std::move(source));
      continue;
    }
    if (!table.origin.empty()) return WithContext(table.origin, source.status());
    return InvalidArgument(
        "{}: {}{}", checkpoint.path().native(), Message(source.status()),
        tables.size() > 1 ? " (a config that lists the tables can leave it out)" : "");
  }
  return sources;
}

TableSpec SpecOf(const TableSource& source) {
  const FoundTable& table = source.found();
  return {.name = table.name,
          .settings = table.settings,
          .rows = source.rows(),
          .dim = source.format().dim,
          .precision = source.format().precision,
          .tensor = source.origin(),
          .id_count = IdMap::CountIds(table),
          .id_tensor = table.ids ? table.ids->name : "",
          .stored = table.foreign};
}

// The entries that may be part of a graph, or nothing if the folder has very many entries.
std::optional<std::vector<std::filesystem::path>> GraphFilesIn(
    const std::filesystem::path& folder) {
  constexpr size_t kMaxEntries = 256;
  // Most file systems give a folder a size, which saves reading it.
  if (FileStamp::Of(folder).size > 32 * kMaxEntries) return std::nullopt;
  std::vector<std::filesystem::path> files;
  size_t entries = 0;
  std::error_code error;
  for (std::filesystem::directory_iterator entry(folder, error), end; !error && entry != end;
       entry.increment(error)) {
    if (++entries > kMaxEntries) return std::nullopt;
    if (FileNameOf(entry->path().native()).find(".onnx") != std::string_view::npos)
      files.push_back(entry->path());
  }
  return files;
}

// Finding a graph's own files would mean reading it, so this lists all that may be its own. If very
// many models share the folder, each keeps to the usual names, and does not go through them all.
std::vector<std::filesystem::path> PossibleGraphFiles(const ModelOptions& options,
                                                      const std::filesystem::path& checkpoint) {
  if (options.dense == kNoDenseHalf) return {};
  const std::filesystem::path folder = checkpoint.parent_path();
  if (auto files = GraphFilesIn(folder / ".")) {
    if (!options.dense.empty()) files->push_back(folder / options.dense);
    return *files;
  }
  std::string graph = options.dense;
  if (graph.empty()) {
    const absl::StatusOr<Checkpoint> opened = Checkpoint::Open(checkpoint, options.ignored);
    graph = opened.ok() && opened->dense() ? opened->dense()->file : kDenseFile;
  }
  return {folder / graph, folder / (graph + ".data"), folder / (graph + "_data")};
}

}  // namespace

uint64_t BytesOf(std::span<const TableSource> tables) {
  uint64_t bytes = 0;
  for (const TableSource& table : tables) bytes += table.bytes();
  return bytes;
}

absl::Status ModelPlan::Calibrate(const LoadOptions& options) {
  for (size_t i = 0; i < sources.size(); ++i) {
    HOTROW_ASSIGN_OR_RETURN(sources[i],
                            CalibrateFrom(snapshot ? base[i] : sources[i], sources[i], options));
  }
  return absl::OkStatus();
}

absl::Status ModelPlan::StartFrom(const Snapshot& start) {
  HOTROW_ASSIGN_OR_RETURN(sources, start.Substitute(base));
  snapshot = start;
  return absl::OkStatus();
}

absl::StatusOr<uint64_t> ModelPlan::Verify(const LoadOptions& options) const {
  const DigestOptions reading{options.threads, options.stop};
  if (!snapshot) return files.Verify(reading);
  bool skip_base = true;
  const InputFile* folded = nullptr;
  for (size_t i = 0; i < sources.size(); ++i) {
    const bool is_from_base = sources[i].tensor().file == base[i].tensor().file;
    if (!is_from_base) folded = sources[i].tensor().file.get();
    skip_base &= !is_from_base && !sources[i].is_encoded();
  }
  if (folded != nullptr) {
    HOTROW_RETURN_IF_ERROR(snapshot->manifest.CheckDigest(kCheckpointFile, *folded, reading));
    HOTROW_RETURN_IF_ERROR(Reverify(*folded, reading));
  }
  HOTROW_ASSIGN_OR_RETURN(const uint64_t id, files.Verify(reading, skip_base));
  if (id == snapshot->folded().model_id) return id;
  return FailedPrecondition("it was folded from other weights");
}

absl::StatusOr<std::vector<IdMap>> ModelPlan::LoadIdMaps() const {
  std::vector<IdMap> id_maps(sources.size());
  for (size_t i = 0; i < id_maps.size(); ++i) {
    const TableSource& table = sources[i].slice().by_key ? base[i] : sources[i];
    HOTROW_ASSIGN_OR_RETURN(id_maps[i], IdMap::Load(table.found()));
  }
  return id_maps;
}

std::vector<RowFormat> ModelPlan::Formats() const {
  std::vector<RowFormat> formats;
  formats.reserve(sources.size());
  for (const TableSource& table : sources) formats.push_back(table.format());
  return formats;
}

std::string ModelPlan::LeftOut() const {
  if (other_matrices.empty()) return "";
  return fmt::format("not served: {}; a config's `tables` can name any of them",
                     QuoteSome(other_matrices));
}

absl::StatusOr<std::vector<VersionFolder>> VersionsOf(const ModelOptions& options) {
  if (std::error_code ignored;
      is_directory(options.checkpoint, ignored) && !IsExportFolder(options.checkpoint))
    return ListVersions(options.checkpoint);
  return std::vector<VersionFolder>(1);
}

std::vector<FileStamp> SignatureOf(const ModelOptions& options, const VersionFolder& version) {
  std::filesystem::path checkpoint =
      version.path.empty() ? options.checkpoint : version.Checkpoint();
  if (IsExportFolder(checkpoint)) checkpoint /= kCheckpointFile;
  std::vector<FileStamp> stamps = version.Stamps();
  stamps.push_back(FileStamp::Of(checkpoint));
  if (checkpoint.extension() == ".json") {
    for (const auto& part : PartsOfIndex(checkpoint)) stamps.push_back(FileStamp::Of(part));
  }
  for (const TableOptions& table : options.tables) {
    if (table.id_tensor.ends_with(".npy"))
      stamps.push_back(FileStamp::Of(checkpoint.parent_path() / table.id_tensor));
  }
  for (const auto& file : PossibleGraphFiles(options, checkpoint))
    stamps.push_back(FileStamp::Of(file));
  std::ranges::sort(stamps);
  return stamps;
}

absl::StatusOr<ModelPlan> PlanVersion(const ModelOptions& options, const VersionFolder& version) {
  const std::filesystem::path path =
      version.path.empty() ? options.checkpoint : version.Checkpoint();
  HOTROW_ASSIGN_OR_RETURN(SourceFiles files, SourceFiles::Open(version));
  absl::StatusOr<Checkpoint> opened = Checkpoint::Open(path, options.ignored);
  // A header that seems damaged may only not have arrived.
  if (absl::IsDataLoss(opened.status())) HOTROW_RETURN_IF_ERROR(files.CheckManifest({}));
  HOTROW_ASSIGN_OR_RETURN(const Checkpoint checkpoint, std::move(opened));
  HOTROW_ASSIGN_OR_RETURN(const std::vector<ChosenTable> chosen, ChooseTables(checkpoint, options));
  HOTROW_ASSIGN_OR_RETURN(std::vector<TableSource> sources, OpenSources(checkpoint, chosen));
  std::vector<TableSpec> specs;
  std::vector<FoundTable> served;
  InputFiles id_files;
  specs.reserve(sources.size());
  served.reserve(sources.size());
  for (const TableSource& source : sources) {
    specs.push_back(SpecOf(source));
    served.push_back(source.found());
    if (const auto& ids = source.found().ids) id_files.push_back(ids->file);
  }
  std::vector<std::string> unserved;
  for (const FoundTable& table : checkpoint.Unserved(served)) unserved.push_back(table.name);
  HOTROW_ASSIGN_OR_RETURN(
      Schema schema, WithContext("model " + Quote(options.name), Schema::Create(std::move(specs))));
  const auto dense = PlanDense(options, version, checkpoint, schema);
  if (absl::IsDataLoss(dense.status())) HOTROW_RETURN_IF_ERROR(files.CheckManifest({}));
  HOTROW_RETURN_IF_ERROR(dense.status());
  HOTROW_RETURN_IF_ERROR(files.Add(checkpoint.path(), checkpoint.files(), id_files,
                                   *dense ? (*dense)->graph.files : InputFiles()));
  if (const auto absent = DensePathOf(options, version, checkpoint); !*dense && !absent.empty())
    files.AddAbsent(absent);
  return ModelPlan{options.name,
                   std::move(schema),
                   std::move(sources),
                   options.cache.value_or(cache::Options()),
                   version,
                   std::move(unserved),
                   checkpoint.OtherMatrices(served),
                   std::move(files),
                   *dense};
}

absl::StatusOr<ModelPlan> PlanModel(const ModelOptions& options) {
  HOTROW_ASSIGN_OR_RETURN(const std::vector<VersionFolder> versions, VersionsOf(options));
  const uint64_t default_version = options.versions.default_version;
  absl::Status first_fault;
  for (const VersionFolder& version : versions) {
    if (default_version != 0 && version.number != default_version) continue;
    absl::StatusOr<ModelPlan> plan = PlanVersion(options, version);
    if (plan.ok()) return plan;
    first_fault.Update(plan.status());
  }
  HOTROW_RETURN_IF_ERROR(first_fault);
  return NotFound("{} has no version {}", options.checkpoint.native(), default_version);
}

}  // namespace hotrow
