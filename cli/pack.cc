// hotrow pack: writes a model's tables as they are served, so that nothing is converted at load, or
// folds a folder's deltas into snapshots.

#include <filesystem>
#include <memory>
#include <system_error>
#include <utility>

#include "base/status.h"
#include "base/system/resources.h"
#include "base/text.h"
#include "base/threads/priority.h"
#include "cli/commands.h"
#include "cli/error_table.h"
#include "cli/stop_signal.h"
#include "cli/terminal/progress.h"
#include "lifecycle/fold.h"

namespace hotrow::cli {
namespace {

// Packing can lose precision, so it never takes the place of what it is made from.
absl::Status CheckOutput(const PackFlags& flags, const Config& config, const std::string& output) {
  std::error_code error;
  if (!std::filesystem::exists(output, error)) return absl::OkStatus();
  if (SourceFileSet(flags.source, config).Contains(output)) {
    return InvalidArgument("--output: {} is one of the inputs", output);
  }
  if (!std::filesystem::is_regular_file(output, error)) {
    return InvalidArgument("--output: {} is not a regular file", output);
  }
  if (flags.force) return absl::OkStatus();
  return FailedPrecondition("{} exists; pass --force to replace it", output);
}

// Returns version `number`, or if that is 0 the versions that a server would serve, the newest
// first.
absl::StatusOr<std::vector<VersionFolder>> ChooseVersions(const ModelOptions& model,
                                                          uint64_t number) {
  HOTROW_ASSIGN_OR_RETURN(const std::vector<VersionFolder> published, VersionsOf(model));
  std::vector<VersionFolder> chosen;
  for (const VersionFolder& version : published) {
    const bool is_served =
        chosen.size() < model.versions.keep || version.number == model.versions.default_version;
    if (number == 0 ? is_served : version.number == number) chosen.push_back(version);
  }
  if (!chosen.empty()) return chosen;
  return NotFound("--model-version: {} has no version {}", model.checkpoint.native(), number);
}

void Report(const std::filesystem::path& output, const VersionFolder& version,
            const Packed& packed) {
  fmt::print("wrote {} ({}, {})\n", Printable(output.native()), Plural(packed.tables, "table"),
             FormatSize(packed.bytes));
  if (!packed.dense_file.empty())
    fmt::print("wrote its dense half, {}\n",
               Printable((output.parent_path() / packed.dense_file).native()));
  if (!packed.left_out_matrices.empty()) fmt::print("{}\n", packed.left_out_matrices);
  if (!version.path.empty())
    fmt::print("it is version {} with {}\n", version.number,
               Plural(packed.folded.position.delta, "delta"));
  if (packed.counts.left_out > 0) {
    fmt::print("left out {} that can never apply; {}\n", Plural(packed.counts.left_out, "row"),
               packed.counts.reason);
  }
  if (packed.errors.empty()) return;
  uint64_t rows = 0;
  for (const TableError& table : packed.errors) rows += table.error.rows;
  fmt::print("converted {}, with these errors:\n", Plural(rows, "row"));
  PrintErrors(packed.errors);
}

absl::Status FoldVersions(const PackFlags& flags, const FoldOptions& options) {
  if (flags.prune && !options.from_config)
    return InvalidArgument(
        "--prune needs the servers' --config, as a snapshot suits only the settings that it was "
        "folded with");
  LowerPriority(Priority::kFolding);  // It often shares a machine with servers.
  if (flags.model_version == 0 && AwaitsFirstVersion(options.model.checkpoint)) {
    fmt::print("there is no version to fold\n");
    return absl::OkStatus();
  }
  HOTROW_ASSIGN_OR_RETURN(const auto versions, ChooseVersions(options.model, flags.model_version));
  if (versions[0].path.empty())
    return InvalidArgument("{} is not a folder of versions, so it has no deltas to fold",
                           options.model.checkpoint.native());
  absl::Status status;
  for (const VersionFolder& version : versions) {
    const absl::StatusOr<std::optional<Packed>> packed = Fold(options, version, flags.prune);
    status.Update(WithContext(fmt::format("version {}", version.number), packed.status()));
    if (packed.ok() && *packed) {
      Report(version.snapshots() / std::to_string((*packed)->folded.position.delta), version,
             **packed);
    } else if (packed.ok()) {
      fmt::print("version {} has no deltas to fold\n", version.number);
    }
  }
  return status;
}

absl::Status PackVersion(const PackFlags& flags, const Config& config, const FoldOptions& options) {
  if (flags.prune)
    return InvalidArgument("--prune is for folding a folder of versions into itself");
  HOTROW_ASSIGN_OR_RETURN(const auto versions, ChooseVersions(options.model, flags.model_version));
  const std::filesystem::path output = flags.output;
  if (std::error_code ignored; is_directory(output, ignored)) {
    uint64_t number = 0;
    HOTROW_ASSIGN_OR_RETURN(const Packed packed,
                            PackToNewVersion(options, versions[0], output, number));
    Report(VersionFolder{number, output / std::to_string(number)}.Checkpoint(), versions[0],
           packed);
    fmt::print("published version {}\n", number);
    return absl::OkStatus();
  }
  HOTROW_RETURN_IF_ERROR(CheckOutput(flags, config, output));
  if (const auto plan = PlanVersion(options.model, versions[0]); plan.ok() && plan->dense)
    HOTROW_RETURN_IF_ERROR(CheckOutput(flags, config, GraphBeside(output)));
  HOTROW_ASSIGN_OR_RETURN(
      const Packed packed,
      PackToFile(options, versions[0], output,
                 flags.force ? OutputFile::IfPresent::kReplace : OutputFile::IfPresent::kFail));
  Report(output, versions[0], packed);
  fmt::print("serve it with: hotrow serve {}\n", ShellWord(flags.output));
  return absl::OkStatus();
}

}  // namespace

absl::Status Pack(const PackFlags& flags) {
  if (flags.output.empty() && !flags.fold)
    return InvalidArgument("--output or --fold is required; see --help");
  HOTROW_ASSIGN_OR_RETURN(const Config config, flags.source.Read(flags.model));
  HOTROW_ASSIGN_OR_RETURN(const size_t model, ChooseModel(config, flags.model));
  const StopSignal stop;  // So that Ctrl-C leaves no partial file.
  const auto begin_progress = [&](uint64_t total) -> std::function<void(uint64_t)> {
    auto progress = std::make_shared<Progress>("packing", config.models[model].name, total);
    return [progress](uint64_t bytes) { progress->Advance(bytes); };
  };
  const FoldOptions options{config.models[model], !flags.source.ConfigPath().empty(),
                            config.threads.value_or(UsableCpus()), stop.token(), begin_progress};
  const std::filesystem::path& checkpoint = options.model.checkpoint;
  std::error_code ignored;
  const bool folds =
      flags.fold || (is_directory(checkpoint, ignored) && AreSameFile(flags.output, checkpoint));
  return folds ? FoldVersions(flags, options) : PackVersion(flags, config, options);
}

}  // namespace hotrow::cli
