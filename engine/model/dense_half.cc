#include "engine/model/dense_half.h"

#include <system_error>
#include <utility>
#include <vector>

#include "base/status.h"
#include "base/text.h"

namespace hotrow {
namespace {

// The names of the checkpoint's features, whether or not they are served.
std::vector<std::string> FeaturesIn(const Checkpoint& checkpoint) {
  std::vector<std::string> names;
  for (const FoundTable& table : checkpoint.tables()) {
    const std::vector<std::string>& features = table.settings.features;
    if (features.empty()) names.push_back(table.name);
    for (const std::string& feature : features)
      names.insert(names.end(), {feature, feature + "@" + table.name});
  }
  return names;
}

}  // namespace

std::filesystem::path DensePathOf(const ModelOptions& options, const VersionFolder& version,
                                  const Checkpoint& checkpoint) {
  const std::filesystem::path folder = checkpoint.path().parent_path();
  if (options.dense == kNoDenseHalf) return {};
  if (!options.dense.empty()) return folder / options.dense;
  if (checkpoint.dense()) return folder / checkpoint.dense()->file;
  return version.path.empty() ? std::filesystem::path() : folder / kDenseFile;
}

absl::StatusOr<std::shared_ptr<const DensePlan>> PlanDense(const ModelOptions& options,
                                                           const VersionFolder& version,
                                                           const Checkpoint& checkpoint,
                                                           const Schema& schema) {
  if (!version.path.empty() && !options.dense.empty() && !IsNameWithinFolder(options.dense)) {
    return InvalidArgument(
        "dense: {} is outside the version's folder, but each version must have its own dense half",
        Quote(options.dense));
  }
  const std::filesystem::path path = DensePathOf(options, version, checkpoint);
  const bool is_named = !options.dense.empty() || checkpoint.dense();
  if (std::error_code error; path.empty() || (!is_named && !exists(path, error) && !error))
    return nullptr;

  HOTROW_ASSIGN_OR_RETURN(OnnxGraph graph, WithContext("the dense half", ReadOnnx(path)));
  // Writers replace one file after the other. Only a config can pair the tables with a graph that
  // the exporter did not make.
  const std::string recorded = checkpoint.dense().value_or(DenseRecord()).id;
  if (!recorded.empty() && recorded != graph.id && (graph.is_exported || options.dense.empty())) {
    return Incomplete("{} is not the dense half that was written with {}{}", path.native(),
                      checkpoint.path().native(),
                      graph.is_exported
                          ? ""
                          : "; if it is meant to replace that, name it with `dense` in the config");
  }
  HOTROW_ASSIGN_OR_RETURN(DenseSignature signature,
                          WithContext(path.native() + " does not fit the tables",
                                      DenseSignature::Bind(graph, schema, FeaturesIn(checkpoint))));
  return std::make_shared<const DensePlan>(DensePlan{std::move(graph), std::move(signature)});
}

}  // namespace hotrow
