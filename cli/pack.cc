// hotrow pack: writes a model's tables as they are served, so that nothing is converted at load.

#include <filesystem>
#include <system_error>
#include <utility>

#include "base/status.h"
#include "base/system/resources.h"
#include "base/text.h"
#include "cli/commands.h"
#include "cli/stop_signal.h"
#include "cli/terminal/progress.h"
#include "lifecycle/deltas.h"
#include "tables/formats/packed.h"

namespace hotrow::cli {
namespace {

// Packing can lose precision, so it never takes the place of what it is made from.
absl::Status CheckOutput(const PackFlags& flags, const Config& config) {
  std::error_code error;
  if (!std::filesystem::exists(flags.output, error)) return absl::OkStatus();
  if (IsSourceFile(flags.output, flags.source, config)) {
    return InvalidArgument("--output: {} is one of the inputs", flags.output);
  }
  if (!std::filesystem::is_regular_file(flags.output, error)) {
    return InvalidArgument("--output: {} is not a regular file", flags.output);
  }
  if (flags.force) return absl::OkStatus();
  return FailedPrecondition("{} exists; pass --force to replace it", flags.output);
}

absl::StatusOr<ModelPlan> ChooseVersion(const ModelOptions& model, uint64_t number) {
  HOTROW_ASSIGN_OR_RETURN(const std::vector<VersionFolder> versions, VersionsOf(model));
  for (const VersionFolder& version : versions) {
    if (number == 0 || version.number == number) return PlanVersion(model, version);
  }
  return NotFound("--model-version: {} has no version {}", model.checkpoint.native(), number);
}

absl::Status Write(ModelPlan& plan, const std::filesystem::path& path, size_t threads,
                   bool replace) {
  uint64_t folded = 0;
  {
    const StopSignal stop;  // So that Ctrl-C leaves no partial file.
    HOTROW_RETURN_IF_ERROR(plan.Calibrate({.threads = threads, .stop = stop.token()}));
    Progress progress("packing", path, plan.table_bytes());
    const auto fold = [&](RowWriter write) {
      HOTROW_ASSIGN_OR_RETURN(folded, FoldDeltas(plan, write, stop.token()));
      return absl::OkStatus();
    };
    HOTROW_RETURN_IF_ERROR(WritePacked(
        path, plan.sources,
        {.threads = threads,
         .on_progress = [&](uint64_t bytes) { progress.Advance(bytes); },
         .stop = stop.token()},
        replace ? OutputFile::IfPresent::kReplace : OutputFile::IfPresent::kFail, fold));
  }
  fmt::print("wrote {} ({}, {})\n", Printable(path.native()), Plural(plan.sources.size(), "table"),
             FormatSize(plan.table_bytes()));
  if (const std::string left_out = plan.LeftOut(); !left_out.empty()) fmt::print("{}\n", left_out);
  if (!plan.folder.path.empty())
    fmt::print("it is version {} with {}\n", plan.folder.number, Plural(folded, "delta"));
  return absl::OkStatus();
}

absl::Status Publish(ModelPlan& plan, const PackFlags& flags, size_t threads) {
  const std::filesystem::path folder = flags.output;
  HOTROW_ASSIGN_OR_RETURN(const VersionFolder version, CreateVersion(folder));
  std::error_code ignored;
  const bool overtakes = flags.model_version == 0 && version.number != plan.folder.number + 1 &&
                         equivalent(folder, plan.folder.path.parent_path(), ignored);
  absl::Status status = !overtakes ? Write(plan, version.Checkpoint(), threads, false)
                                   : FailedPrecondition(
                                         "{} is not published yet, and this would bury it; remove "
                                         "it if it was abandoned, or pass --model-version",
                                         (folder / std::to_string(version.number - 1)).native());
  if (!status.ok()) {
    remove(version.path, ignored);
    return status;
  }
  HOTROW_RETURN_IF_ERROR(version.MarkReady());
  fmt::print("published version {}\n", version.number);
  return absl::OkStatus();
}

}  // namespace

absl::Status Pack(const PackFlags& flags) {
  HOTROW_ASSIGN_OR_RETURN(const Config config, flags.source.Read(flags.model));
  HOTROW_ASSIGN_OR_RETURN(const size_t model, ChooseModel(config, flags.model));
  HOTROW_ASSIGN_OR_RETURN(ModelPlan plan, ChooseVersion(config.models[model], flags.model_version));
  const size_t threads = config.threads.value_or(UsableCpus());
  if (std::error_code ignored; std::filesystem::is_directory(flags.output, ignored))
    return Publish(plan, flags, threads);
  HOTROW_RETURN_IF_ERROR(CheckOutput(flags, config));
  HOTROW_RETURN_IF_ERROR(Write(plan, flags.output, threads, flags.force));
  fmt::print("serve it with: hotrow serve {}\n", ShellWord(flags.output));
  return absl::OkStatus();
}

}  // namespace hotrow::cli
