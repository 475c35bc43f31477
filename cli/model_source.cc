#include "cli/model_source.h"

#include <algorithm>
#include <system_error>
#include <utility>

#include "base/status.h"
#include "base/text.h"
#include "engine/model/table_choice.h"
#include "tables/formats/checkpoint.h"

namespace hotrow::cli {
namespace {

// Whether `file` is the checkpoint, one of its shards, its dense half, or part of one of its
// versions.
bool IsPartOf(const std::filesystem::path& file, const ModelOptions& model,
              const VersionFolder& version = {}) {
  const std::filesystem::path checkpoint =
      version.path.empty() ? model.checkpoint : version.Checkpoint();
  if (const auto versions = ListVersions(checkpoint); versions.ok()) {
    return std::ranges::any_of(
        *versions, [&](const VersionFolder& each) { return IsPartOf(file, model, each); });
  }
  const absl::StatusOr<Checkpoint> opened = Checkpoint::Open(checkpoint);
  if (AreSameFile(file, checkpoint)) return true;
  const auto has_its_ids = [&](const TableOptions& table) {
    const absl::StatusOr<StoredTensor> ids = opened->FindIds(table.id_tensor);
    return ids.ok() && AreSameFile(file, ids->file->path());
  };
  if (!opened.ok()) return false;
  const absl::StatusOr<OnnxGraph> graph = ReadOnnx(DensePathOf(model, version, *opened));
  const auto is_same = [&](const auto& each) { return AreSameFile(file, each->path()); };
  return opened->Uses(file) || std::ranges::any_of(model.tables, has_its_ids) ||
         (graph.ok() && std::ranges::any_of(graph->files, is_same));
}

}  // namespace

absl::StatusOr<Config> ModelSource::Read(std::string_view model) const {
  HOTROW_ASSIGN_OR_RETURN(const std::string text, ReadText());
  return Parse(text, model);
}

absl::StatusOr<std::string> ModelSource::ReadText() const {
  const std::string path = ConfigPath();
  return path.empty() ? std::string() : ReadConfigText(path);
}

absl::StatusOr<Config> ModelSource::Parse(const std::string& text, std::string_view model) const {
  const std::string path = ConfigPath();
  HOTROW_ASSIGN_OR_RETURN(Config result, ParseConfig(text, path));
  // The config in an exporter's folder names the checkpoint itself.
  HOTROW_RETURN_IF_ERROR(ResolveModels(result, path == config ? checkpoint : ""));
  const bool has_flags = !ignored.empty() || std::ranges::any_of(settings, [](const auto& entry) {
    return !entry.second.empty();
  });
  if (!has_flags) return result;
  if (model.empty() && result.models.size() > 1) {
    return InvalidArgument(
        "the config has {} models, so it is unclear which the tables' flags are for",
        result.models.size());
  }
  HOTROW_ASSIGN_OR_RETURN(const size_t position, ChooseModel(result, model));
  ModelOptions& options = result.models[position];
  for (const auto& [key, texts] : settings) {
    for (const std::string& value : texts)
      HOTROW_RETURN_IF_ERROR(WithContext(FlagFor(key), ApplySettingFlag(key, value, options)));
  }
  options.ignored.insert(options.ignored.end(), ignored.begin(), ignored.end());
  return result;
}

std::string ModelSource::ConfigPath() const {
  const std::filesystem::path exported = std::filesystem::path(checkpoint) / "hotrow.yaml";
  std::error_code error;
  const bool use_exported = config.empty() && !checkpoint.empty() && IsExportFolder(checkpoint) &&
                            exists(exported, error);
  return use_exported ? exported.native() : config;
}

std::string ModelSource::Arguments() const {
  std::string text;
  if (!checkpoint.empty()) text += " " + ShellWord(checkpoint);
  if (!config.empty()) text += " --config " + ShellWord(config);
  for (const auto& [key, values] : settings) {
    for (const std::string& value : values) text += " " + FlagFor(key) + " " + ShellWord(value);
  }
  for (const std::string& key : ignored) text += " --ignore " + ShellWord(key);
  return text;
}

absl::StatusOr<size_t> ChooseModel(const Config& config, std::string_view name) {
  if (name.empty() && config.models.size() == 1) return 0;
  if (name.empty()) name = config.default_model;
  std::vector<std::string_view> names;
  for (const ModelOptions& model : config.models) {
    if (model.name == name) return names.size();
    names.emplace_back(model.name);
  }
  if (name.empty()) {
    return InvalidArgument("the config has {} models; choose one with --model", names.size());
  }
  return NotFound("--model: unknown model {}; {}", Quote(name), Suggest(name, names));
}

absl::StatusOr<std::vector<ModelPlan>> PlanModels(const Config& config) {
  std::vector<ModelPlan> plans;
  for (const ModelOptions& model : config.models) {
    HOTROW_ASSIGN_OR_RETURN(ModelPlan plan, PlanModel(model));
    plans.push_back(std::move(plan));
  }
  return plans;
}

bool IsSourceFile(const std::filesystem::path& file, const ModelSource& source,
                  const Config& config) {
  return AreSameFile(file, source.ConfigPath()) ||
         std::ranges::any_of(config.models,
                             [&](const ModelOptions& model) { return IsPartOf(file, model); });
}

}  // namespace hotrow::cli
