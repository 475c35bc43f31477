// hotrow pack: writes a model's tables as they are served, so that nothing is converted at load.

#include <filesystem>
#include <system_error>
#include <utility>

#include "base/enum_names.h"
#include "base/resources.h"
#include "base/status.h"
#include "base/text.h"
#include "cli/commands.h"
#include "cli/progress.h"
#include "cli/stop_signal.h"
#include "tables/packed.h"

namespace hotrow::cli {
namespace {

absl::StatusOr<ModelOptions> ChooseModel(const Config& config, std::string_view name) {
  if (name.empty() && config.models.size() == 1) return config.models[0];
  std::vector<std::string_view> names;
  for (const ModelOptions& model : config.models) {
    if (model.name == name) return model;
    names.emplace_back(model.name);
  }
  if (name.empty()) {
    return InvalidArgument("the config has {} models; choose one with --model", names.size());
  }
  return NotFound("--model: unknown model {}; {}", Quote(name), Suggest(name, names));
}

// Packing can lose precision, so it never takes the place of what it is made from.
absl::Status CheckOutput(const PackFlags& flags, const Config& config) {
  std::error_code error;
  if (!std::filesystem::exists(flags.output, error)) return absl::OkStatus();
  if (IsInput(flags.output, flags.source, config)) {
    return InvalidArgument("--output: {} is one of the inputs", flags.output);
  }
  if (!std::filesystem::is_regular_file(flags.output, error)) {
    return InvalidArgument("--output: {} is not a regular file", flags.output);
  }
  if (flags.force) return absl::OkStatus();
  return FailedPrecondition("{} exists; pass --force to replace it", flags.output);
}

}  // namespace

absl::Status Pack(const PackFlags& flags) {
  HOTROW_ASSIGN_OR_RETURN(const Config config, flags.source.Read());
  HOTROW_ASSIGN_OR_RETURN(ModelOptions model, ChooseModel(config, flags.model));
  if (flags.precision) {
    HOTROW_ASSIGN_OR_RETURN(model.precision,
                            Within("--precision", ParseEnum<Precision>(*flags.precision)));
  }
  HOTROW_ASSIGN_OR_RETURN(const ModelPlan plan, PlanModel(model));
  HOTROW_RETURN_IF_ERROR(CheckOutput(flags, config));

  {
    const StopSignal stop;  // So that Ctrl-C leaves no partial file.
    Progress progress("packing", flags.output, plan.table_bytes());
    HOTROW_RETURN_IF_ERROR(
        WritePacked(flags.output, plan.sources,
                    {.threads = config.threads.value_or(UsableCpus()),
                     .on_progress = [&](uint64_t bytes) { progress.Advance(bytes); },
                     .stop = stop.token()},
                    flags.force ? OutputFile::IfPresent::kReplace : OutputFile::IfPresent::kFail));
  }
  fmt::print("wrote {} ({}, {})\nserve it with: hotrow serve {}\n", Printable(flags.output),
             Plural(plan.sources.size(), "table"), FormatSize(plan.table_bytes()),
             ShellWord(flags.output));
  return absl::OkStatus();
}

}  // namespace hotrow::cli
