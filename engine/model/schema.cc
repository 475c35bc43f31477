#include "engine/model/schema.h"

#include <algorithm>
#include <set>
#include <utility>

#include "base/status.h"
#include "base/text.h"

namespace hotrow {
namespace {

absl::StatusOr<uint32_t> Find(const absl::flat_hash_map<std::string_view, uint32_t>& index,
                              std::string_view name) {
  if (const auto found = index.find(name); found != index.end()) return found->second;
  std::vector<std::string_view> names(index.size());
  for (const auto& [known, position] : index) names[position] = known;
  return NotFound("unknown feature {}; {}", Quote(name), Suggest(name, names));
}

}  // namespace

absl::StatusOr<Schema> Schema::Create(std::vector<TableSpec> tables) {
  Schema schema;
  schema.tables_ = std::move(tables);

  std::set<std::string_view> table_names;
  for (uint32_t t = 0; t < schema.tables_.size(); ++t) {
    const TableSpec& table = schema.tables_[t];
    if (!table_names.insert(table.name).second) {
      return InvalidArgument("there are two tables named {}", Quote(table.name));
    }
    for (const std::string& name : table.settings.features) {
      const auto [entry, is_new] = schema.input_index_.emplace(name, schema.inputs_.size());
      if (is_new) {
        schema.inputs_.push_back({name});
        schema.input_names_.emplace_back(name);
      }
      schema.inputs_[entry->second].features.push_back(
          static_cast<uint32_t>(schema.features_.size()));
      schema.features_.push_back({name, entry->second, t});
    }
  }

  for (Feature& feature : schema.features_) {
    if (schema.inputs_[feature.input].features.size() > 1) {
      feature.name += "@" + schema.TableOf(feature).name;
    }
    if (!schema.feature_index_.emplace(feature.name, schema.feature_index_.size()).second) {
      return InvalidArgument("there are two features named {}", Quote(feature.name));
    }
  }
  return schema;
}

absl::StatusOr<uint32_t> Schema::FindInput(std::string_view name, size_t guess) const {
  if (guess < input_names_.size() && input_names_[guess] == name)
    return static_cast<uint32_t>(guess);
  return Find(input_index_, name);
}

absl::StatusOr<uint32_t> Schema::FindFeature(std::string_view name) const {
  return Find(feature_index_, name);
}

}  // namespace hotrow
