#include "tables/formats/checkpoint.h"

#include <algorithm>
#include <set>
#include <system_error>
#include <unordered_set>
#include <utility>

#include "base/status.h"
#include "base/text.h"
#include "base/units.h"
#include "tables/formats/discovery.h"
#include "tables/formats/key_prefixes.h"
#include "tables/formats/npy.h"
#include "tables/formats/other_formats.h"
#include "tables/formats/packed.h"

namespace hotrow {
namespace {

// This key names the framework that wrote a file. It is the only metadata that safetensors' own
// writers add.
constexpr const char* kFrameworkKey = "format";

constexpr size_t kMaxKeysInAdvice = 32;

template <typename T>
const T* FindOrNull(const std::unordered_map<std::string_view, const T*>& index,
                    std::string_view name) {
  const auto found = index.find(name);
  return found == index.end() ? nullptr : found->second;
}

template <typename Named>
absl::Status NameNotFound(const std::vector<Named>& all, std::string_view kind,
                          std::string_view name) {
  std::vector<std::string_view> names;
  names.reserve(all.size());
  for (const Named& each : all) names.emplace_back(each.name);
  return NotFound("the checkpoint has no {} {}; {}", kind, Quote(name), Suggest(name, names));
}

// Returns the first bytes of a file, which are enough to tell its format.
absl::StatusOr<std::string> StartOf(const std::filesystem::path& path) {
  HOTROW_ASSIGN_OR_RETURN(const auto file, InputFile::Open(path));
  std::string start(std::min<uint64_t>(file->size(), kBytesToRecognise), '\0');
  HOTROW_RETURN_IF_ERROR(file->Read(0, std::as_writable_bytes(std::span(start))));
  return start;
}

// safetensors' save_model() stores a tied tensor once, and maps its other keys to that one.
void RestoreTiedTensors(TensorFile& file) {
  const TensorsByKey tensors = IndexByKey(file.tensors);
  std::vector<StoredTensor> tied;
  std::erase_if(file.metadata, [&](const auto& entry) {
    const auto& [key, value] = entry;
    const auto stored = tensors.find(value);
    if (IsPackedMetadataKey(key) || key.find('.') == std::string::npos || stored == tensors.end() ||
        tensors.contains(key))
      return false;
    tied.emplace_back(*stored->second).name = key;
    return true;
  });
  file.tensors.insert(file.tensors.end(), tied.begin(), tied.end());
}

absl::Status UnknownMetadata(const std::filesystem::path& path, std::span<const std::string> keys) {
  if (std::ranges::any_of(keys, [](const std::string& key) { return key.starts_with("DCP_"); })) {
    return InvalidArgument(
        "its metadata has {}: it is one shard of a distributed checkpoint, which is one rank's "
        "file and may hold only parts of tables; convert the whole folder with: {}",
        QuoteSome(keys), ExportCommand(FolderOf(path)));
  }
  std::string flags;
  for (const std::string& key : keys.first(std::min(keys.size(), kMaxKeysInAdvice)))
    flags += " --ignore " + ShellWord(key);
  return InvalidArgument(
      "its metadata has {}, which hotrow does not know; if that has no bearing on the tables, "
      "pass{}",
      QuoteSome(keys), flags);
}

absl::Status UnknownTensor(const std::filesystem::path& path, const UnexpectedTensor& found) {
  const std::string& key = found.tensor;
  const std::string start =
      fmt::format("tensor {} may change the answers of table {}", Quote(key), Quote(found.table));
  if (found.is_source_of_weight) {
    return InvalidArgument(
        "the weight of table {} is computed from tensor {}, as by pruning or a parametrisation; "
        "export the live model with hotrow.export(model, FOLDER)",
        Quote(found.table), Quote(key));
  }
  if (key.find("managed_collision") != std::string::npos) {
    return InvalidArgument(
        "{}: it is part of a managed-collision module, which maps ids to rows; convert the file "
        "with: {}",
        start, ExportCommand(path));
  }
  if (const size_t at = key.find("feature_processor"); at != std::string::npos) {
    return InvalidArgument(
        "{}: it is part of a feature processor, which the server cannot run; send the processor's "
        "weights with each request, and pass --weights required --ignore {}",
        start, ShellWord(key.substr(0, key.find('.', at))));
  }
  return InvalidArgument(
      "{}, and hotrow does not know how; export the live model with hotrow.export(model, FOLDER), "
      "or pass --ignore {} if it has no bearing on lookups. If it holds the table's ids, set "
      "`id_map` and `id_tensor`, or run: {} --ids {}",
      start, ShellWord(key), ExportCommand(path), ShellWord(found.table + "=" + key));
}

absl::Status NotACheckpoint(const std::filesystem::path& folder) {
  HOTROW_RETURN_IF_ERROR(CheckNotOtherFolder(folder));
  return InvalidArgument(
      "{}: is a folder, and has no numbered subfolder with a file READY; name a folder of "
      "versions, one that the exporter wrote, or a .safetensors, .index.json or .npy file",
      folder.native());
}

}  // namespace

bool IsExportFolder(const std::filesystem::path& path) {
  std::error_code error;
  if (!exists(path / kCheckpointFile, error)) return false;
  for (std::filesystem::directory_iterator entry(path, error), end; !error && entry != end;
       entry.increment(error)) {
    const std::string name = entry->path().filename();
    if (name == "deltas" || name == "READY" || ParseNumber<uint64_t>(name)) return false;
  }
  return !error;
}

absl::StatusOr<Checkpoint> Checkpoint::Open(const std::filesystem::path& path,
                                            std::span<const std::string> ignored) {
  if (IsExportFolder(path)) return Open(path / kCheckpointFile, ignored);
  if (std::error_code error; is_directory(path, error)) return NotACheckpoint(path);
  Checkpoint checkpoint(path);
  TensorFile file;
  if (path.extension() == ".json") {
    HOTROW_ASSIGN_OR_RETURN(file, ReadSafetensorsIndex(path));
  } else {
    HOTROW_ASSIGN_OR_RETURN(const std::string start, StartOf(path));
    if (start.starts_with(kNpyMagic)) {
      HOTROW_ASSIGN_OR_RETURN(const StoredTensor tensor, ReadNpy(path));
      // Any array is listed, so that one which cannot be a table is later refused with the reason.
      checkpoint.tensors_ = {tensor};
      checkpoint.files_ = {tensor.file};
      checkpoint.tables_ = {tensor.name.ends_with(".weight") ? AsTable(tensor, {})
                                                             : FoundTable{tensor.name, tensor}};
      checkpoint.BuildIndexes();
      return checkpoint;
    }
    HOTROW_RETURN_IF_ERROR(CheckNotOtherFormat(path, start));
    HOTROW_ASSIGN_OR_RETURN(file, ReadSafetensors(path));
  }
  HOTROW_RETURN_IF_ERROR(
      WithContext(path.native(), checkpoint.ReadTables(std::move(file), ignored)));
  return checkpoint;
}

absl::Status Checkpoint::ReadTables(TensorFile file, std::span<const std::string> ignored) {
  KeyPrefixes<bool> ignored_modules;
  for (const std::string& name : ignored) ignored_modules[name + "."] = true;
  const auto is_ignored = [&](const std::string& key) {
    bool found = false;
    if (!ignored.empty()) ignored_modules.ForEachPrefixOf(key + ".", [&](bool) { found = true; });
    return found;
  };
  RestoreTiedTensors(file);
  std::erase_if(file.tensors, [&](const StoredTensor& tensor) { return is_ignored(tensor.name); });
  if (IsPacked(file)) {
    HOTROW_ASSIGN_OR_RETURN(tables_, ReadPackedTables(file));
  } else {
    tables_ = FindTables(file.tensors);
  }
  for (const auto& [key, value] : file.metadata) {
    const bool known = key == kFrameworkKey || (IsPacked(file) && IsPackedMetadataKey(key));
    if (known || is_ignored(key)) continue;
    if (key == kDenseKey) {
      HOTROW_ASSIGN_OR_RETURN(dense_, DenseRecord::Parse(value));
    } else {
      unknown_metadata_.push_back(key);
    }
  }
  tensors_ = std::move(file.tensors);
  files_ = std::move(file.files);
  BuildIndexes();
  return absl::OkStatus();
}

void Checkpoint::BuildIndexes() {
  tensors_by_key_ = IndexByKey(tensors_);
  for (const StoredTensor& tensor : tensors_) {
    tensors_by_key_or_module_.try_emplace(tensor.name, &tensor);
    tensors_by_key_or_module_.try_emplace(std::string(WithoutWeight(tensor.name)), &tensor);
  }
  for (const StoredTensor& tensor : tensors_) {
    const std::string own_key = WithoutWrappers(tensor.name);
    tensors_by_key_or_module_.try_emplace(std::string(WithoutWeight(own_key)), &tensor);
  }
  for (const FoundTable& table : tables_) {
    tables_by_name_.try_emplace(table.name, &table);
    if (!table.packed) continue;
    packed_by_key_or_source_.try_emplace(table.tensor.name, &table);
    packed_by_key_or_source_.try_emplace(table.source, &table);
  }
}

std::vector<FoundTable> Checkpoint::Unserved(std::span<const FoundTable> served) const {
  std::unordered_set<std::string_view> keys;
  for (const FoundTable& table : served) keys.insert(table.tensor.name);
  std::vector<FoundTable> unserved;
  for (const FoundTable& table : tables_) {
    if (!keys.contains(table.tensor.name)) unserved.push_back(table);
  }
  return unserved;
}

std::vector<std::string> Checkpoint::OtherMatrices(std::span<const FoundTable> served) const {
  std::set<std::string_view> keys;
  for (const StoredTensor& tensor : tensors_) {
    if (tensor.shape.size() == 2) keys.insert(tensor.name);
  }
  for (const FoundTable& table : served) {
    keys.erase(table.tensor.name);
    for (const StoredTensor& part : table.scales_and_biases) keys.erase(part.name);
  }
  return {keys.begin(), keys.end()};
}

absl::Status Checkpoint::CheckNoUnexpectedTensors(std::span<const FoundTable> served,
                                                  bool listed) const {
  if (!unknown_metadata_.empty()) return UnknownMetadata(path_, unknown_metadata_);
  std::vector<FoundTable> unserved = Unserved(served);
  // A packed table's tensor of ids is expected even if a config gives the table another mapping.
  if (!tables_.empty() && tables_[0].packed) unserved = tables_;
  const auto found = FindUnexpectedTensor(
      tensors_, served, listed ? std::optional(std::span(unserved)) : std::nullopt);
  return found ? UnknownTensor(path_, *found) : absl::OkStatus();
}

absl::StatusOr<StoredTensor> Checkpoint::FindIds(std::string_view name) const {
  if (const auto* tensor = FindOrNull(tensors_by_key_, name)) return *tensor;
  if (!name.ends_with(".npy")) return NameNotFound(tensors_, "tensor", name);
  HOTROW_ASSIGN_OR_RETURN(StoredTensor ids, ReadNpy(path_.parent_path() / name));
  ids.name = name;
  return ids;
}

absl::StatusOr<FoundTable> Checkpoint::FindTensor(std::string_view name,
                                                  std::string_view table) const {
  if (const FoundTable* first = FindOrNull(packed_by_key_or_source_, name)) {
    const FoundTable* named = FindOrNull(tables_by_name_, table);
    const bool matches = named != nullptr && (named->source == name || named->tensor.name == name);
    return matches ? *named : *first;
  }
  if (tables_.size() == 1 && tables_[0].tensor.name == name) return tables_[0];

  const StoredTensor* tensor = FindOrNull(tensors_by_key_, name);
  if (tensor == nullptr) return NameNotFound(tensors_, "tensor", name);
  return AsTable(*tensor, tensors_by_key_);
}

absl::StatusOr<FoundTable> Checkpoint::FindTable(std::string_view name) const {
  if (const auto* table = FindOrNull(tables_by_name_, name)) return *table;
  if (const auto found = tensors_by_key_or_module_.find(std::string(name));
      found != tensors_by_key_or_module_.end())
    return FindTensor(found->second->name);
  return NameNotFound(tables_, "table", name);
}

}  // namespace hotrow
