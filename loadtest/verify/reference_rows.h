// What one version's rows are, by its checkpoint and its deltas. They are read as they are needed.

#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "engine/model/model_options.h"
#include "hotrow/v1/embeddings.pb.h"
#include "tables/formats/version_folder.h"
#include "tables/id_map.h"
#include "tables/table_source.h"

namespace hotrow::loadtest {

// What a server should be serving.
struct Reference {
  ModelOptions model;

  // If not, `model` has only a checkpoint, and the server's word is taken for the settings that the
  // checkpoint does not record.
  bool from_config = false;
};

struct ReferenceRow {
  std::vector<float> served;  // At the table's precision.
  std::vector<float> source;  // As its checkpoint or delta has it.
};

class ReferenceRows {
 public:
  // Tables are numbered as the features are that the server describes.
  static absl::StatusOr<ReferenceRows> Open(const Reference& reference, VersionFolder folder,
                                            const v1::Model& described);

  const TableSource& table(size_t feature) const { return TableOf(feature).served.rows; }
  const IdMap& id_map(size_t feature) const { return TableOf(feature).id_map; }

  // Takes in the deltas up to this one. NOT_FOUND if one is missing.
  absl::Status ReadDeltas(uint64_t last);

  // Each value that a row has had from delta `lowest` to `highest`.
  absl::StatusOr<std::vector<ReferenceRow>> ValuesOf(size_t feature, int64_t row, uint64_t lowest,
                                                     uint64_t highest) const;

 private:
  // A table at one precision.
  struct History {
    absl::StatusOr<std::vector<float>> ValueAfter(int64_t row, uint64_t delta) const;

    TableSource rows;
    std::map<int64_t, std::map<uint64_t, std::vector<std::byte>>> changes;  // By row, and by delta.
  };

  struct Table {
    History served;
    History source;  // At fp32.
    IdMap id_map;
  };

  const Table& TableOf(size_t feature) const { return tables_[table_of_[feature]]; }

  absl::Status AddTable(const TableSource& table);
  absl::Status ApplyDelta(uint64_t number, const std::filesystem::path& path,
                          History Table::* history);

  VersionFolder folder_;
  std::vector<std::string> checkpoint_tables_;
  std::vector<Table> tables_;
  std::vector<size_t> table_of_;  // Per feature.
  uint64_t deltas_read_ = 0;
};

}  // namespace hotrow::loadtest
