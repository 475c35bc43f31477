// What a config and a command line say of a model.

#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "base/units.h"
#include "cache/options.h"
#include "tables/found_table.h"

namespace hotrow {

// What is empty or unset comes from the model's settings, and then from the checkpoint.
struct TableOptions {
  std::string name;
  std::string tensor;
  std::vector<std::string> features;
  std::optional<Pooling> pooling;
  std::optional<Precision> precision;
  std::optional<Weights> weights;
  std::optional<UnknownIds> unknown_ids;
  std::optional<Placement> placement;
  std::optional<Sharding> sharding;
  std::optional<double> expected_ids;
  std::optional<IdMapping> id_map;
  std::string id_tensor;
  std::optional<ForeignFormat> stored;
  std::optional<int64_t> padding_id;
  std::string origin;  // Where the table is configured, such as "hotrow.yaml:12", for messages.
};

// Calls `visit(key, member)` for each setting that a whole model or a flag may state too.
void ForEachSharedSetting(auto visit) {
  visit("pooling", &TableOptions::pooling);
  visit("weights", &TableOptions::weights);
  visit("precision", &TableOptions::precision);
  visit("unknown_ids", &TableOptions::unknown_ids);
  visit("placement", &TableOptions::placement);
  visit("padding_id", &TableOptions::padding_id);
}

struct VersionOptions {
  size_t keep = 2;
  uint64_t preferred = 0;  // The default version. 0: the newest.
  // For a version's changed rows in tables that stay in their files.
  size_t overlay_size = 256 * kMiB;
};

// A table's setting is the first of: its flag's, its own, the model's flag's, the model's, and the
// checkpoint's.
struct ModelOptions {
  std::string name;
  std::filesystem::path checkpoint;  // A file, an exporter's folder, or a folder of versions.
  std::vector<TableOptions> tables;  // Empty: all that the checkpoint has.
  std::optional<cache::Options> cache;
  VersionOptions versions;

  // Only the shared settings of these are used.
  TableOptions defaults;
  TableOptions model_flags;
  std::vector<TableOptions> table_flags;  // By name.

  std::vector<std::string> ignored;  // Tensors, modules and metadata keys.
};

}  // namespace hotrow
