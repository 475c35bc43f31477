#include "cli/serve_checks.h"

#include <algorithm>
#include <filesystem>
#include <set>
#include <system_error>

#include "base/enum_names.h"
#include "base/log.h"
#include "base/status.h"
#include "base/text.h"
#include "cache/state_file.h"

namespace hotrow::cli {
namespace {

namespace fs = std::filesystem;

std::string PackCommand(const ModelSource& source, const Config& config,
                        const ModelOptions& model) {
  std::string command = "hotrow pack" + source.Arguments();
  if (config.models.size() > 1) command += " --model " + ShellWord(model.name);
  fs::path output = model.checkpoint;
  return command + " --output " +
         ShellWord(output.replace_extension("packed.safetensors").native());
}

fs::path Resolved(const fs::path& path) {
  std::error_code error;
  return weakly_canonical(absolute(path, error), error);
}

}  // namespace

absl::Status CheckPacked(const ModelSource& source, const Config& config,
                         std::span<const ModelPlan> plans, const Backend& backend) {
  for (size_t i = 0; i < plans.size() && backend.slow_tier_is_the_file(); ++i) {
    for (const TableSource& table : plans[i].sources) {
      if (table.placement() == Placement::kResident || !table.needs_converting()) continue;
      return FailedPrecondition(
          "table {} is {}, so a CPU reads it from its file, which does not hold it as hotrow's {} "
          "rows; make one that does, with: {}",
          Quote(table.name()), Name(table.placement()), Name(table.format().precision),
          PackCommand(source, config,
                      *std::ranges::find(config.models, plans[i].name, &ModelOptions::name)));
    }
  }
  return absl::OkStatus();
}

absl::Status CheckSlices(std::span<const ModelPlan> plans, ShardId shard, const Backend& backend) {
  for (size_t i = 0; i < plans.size() && backend.slow_tier_is_the_file(); ++i) {
    const ShardAssignment assignment(plans[i], shard, 1);
    for (const TableSource& table : assignment.devices[0].sources) {
      if (table.placement() == Placement::kResident) continue;
      HOTROW_RETURN_IF_ERROR(table.InFile().status());
      if (table.placement() == Placement::kMapped && table.slice().row_step > 1) {
        Log(LogLevel::kWarning,
            "this shard's rows share their pages with other shards', so use placement: cached to "
            "save memory",
            {{"model", plans[i].name}, {"table", table.name()}});
      }
    }
  }
  return absl::OkStatus();
}

absl::Status CheckCaches(const ModelSource& source, const Config& config,
                         std::span<const ModelPlan> plans) {
  std::set<fs::path> state_files;
  for (size_t i = 0; i < plans.size(); ++i) {
    const ModelPlan& plan = plans[i];
    if (config.models[i].cache &&
        std::ranges::count(plan.sources, Placement::kCached, &TableSource::placement) == 0) {
      Log(LogLevel::kWarning, "the cache is unused, as no table has placement: cached",
          {{"model", plan.name}});
    }
    const fs::path& state_file = plan.cache.state_file;
    if (state_file.empty()) continue;
    std::error_code error;
    if (!state_files.insert(Resolved(state_file)).second || IsInput(state_file, source, config) ||
        (exists(state_file, error) && !is_regular_file(state_file, error))) {
      return InvalidArgument("model {}: cache.state_file would replace {}, which has another use",
                             Quote(plan.name), state_file.native());
    }
    if (const auto trial = cache::StateFile(state_file, plan.sources).Open(); !trial.ok()) {
      Log(LogLevel::kWarning, "hot rows cannot be saved",
          {{"model", plan.name}, {"error", Message(trial.status())}});
    }
  }
  return absl::OkStatus();
}

}  // namespace hotrow::cli
