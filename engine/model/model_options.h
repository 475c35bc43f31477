// What the config and the command line say about one model.

#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "base/units.h"
#include "cache/options.h"
#include "tables/found_table.h"

namespace hotrow {

// What is left empty or unset comes from the model's settings, and then from the checkpoint.
struct TableOptions {
  bool operator==(const TableOptions&) const = default;

  std::string name;
  std::string tensor;
  StatedSettings settings;
  std::optional<Precision> precision;
  std::string id_tensor;
  std::optional<ForeignFormat> stored;
  std::string origin;  // Where the table is configured, such as "hotrow.yaml:12", for messages.
};

// A shared setting is one that a whole model, or a flag, may state as well as a table. For each,
// this calls `visit` with its config key and then its member in each of the TableOptions.
void ForEachSharedSetting(auto visit, auto&... options) {
  visit("pooling", options.settings.pooling...);
  visit("weights", options.settings.weights...);
  visit("precision", options.precision...);
  visit("unknown_ids", options.settings.unknown_ids...);
  visit("placement", options.settings.placement...);
  visit("padding_id", options.settings.padding_id...);
}

struct VersionOptions {
  bool operator==(const VersionOptions&) const = default;

  size_t keep = 2;               // How many of the newest versions are served.
  uint64_t default_version = 0;  // The number of the default version, or 0 for the newest.

  // The most memory, per version, for rows that deltas change in tables that stay in their files.
  size_t overlay_size = 256 * kMiB;

  // How long the default version may be unable to follow its log before the server is not ready.
  Duration max_lag = std::chrono::minutes(5);
};

inline constexpr const char* kNoDenseHalf = "none";

// Each setting of a table comes from the first of these that states it: a flag that names the
// table, the table's entry in the config, a flag for the whole model, the model's entry, the
// checkpoint.
struct ModelOptions {
  bool operator==(const ModelOptions&) const = default;

  std::string name;
  std::filesystem::path checkpoint;  // A file, an exporter's folder, or a folder of versions.
  std::vector<TableOptions> tables;  // Empty means every table of the checkpoint.
  std::optional<cache::Options> cache;
  VersionOptions versions;

  // Only the shared settings of these are used.
  TableOptions defaults;
  TableOptions model_flags;
  std::vector<TableOptions> table_flags;  // Each has the name of its table.

  std::vector<std::string> ignored;  // Tensors, modules and metadata keys to pass over.

  // The graph's file, relative to the checkpoint's folder, or kNoDenseHalf. If it is empty, it is
  // the file that the checkpoint names, or else a version's kDenseFile if there is one.
  std::string dense;
};

// Whether `a` and `b` load identical versions. It ignores `versions`, and line numbers in the
// config.
inline bool LoadSameTables(ModelOptions a, ModelOptions b) {
  for (ModelOptions* model : {&a, &b}) {
    model->versions = {};
    for (TableOptions& table : model->tables) table.origin.clear();
  }
  return a == b;
}

}  // namespace hotrow
