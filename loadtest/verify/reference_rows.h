// The rows that a server should hold for one version of a model, according to its checkpoint and
// deltas. Rows are read from the checkpoint as they are needed. It is not thread-safe.

#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "engine/model/model_options.h"
#include "hotrow/v1/embeddings.pb.h"
#include "tables/formats/delta_reader.h"
#include "tables/id_map.h"
#include "tables/keys/slice_keys.h"
#include "tables/table_source.h"
#include "tables/updates/delta_log.h"

namespace hotrow::loadtest {

// What a server should be serving.
struct Reference {
  ModelOptions model;

  // Whether `model` came from a config. If not, it has only a checkpoint, and the settings that the
  // checkpoint does not record are taken from the server's description.
  bool from_config = false;
};

struct ReferenceRow {
  std::vector<float> served;  // The values at the precision that is served.
  std::vector<float> source;  // The values as the checkpoint or delta has them.
};

class ReferenceRows {
 public:
  // Opens the version in `folder`. In the methods below, `feature` is an index into the features of
  // `described`.
  static absl::StatusOr<ReferenceRows> Open(const Reference& reference, VersionFolder folder,
                                            const v1::Model& described);

  const TableSource& table(size_t feature) const { return TableOf(feature).served.rows; }
  const IdMap& id_map(size_t feature) const { return TableOf(feature).id_map; }

  // The id's row, kPadding or IdMap::kUnknown. Each key that a table has ever had has a row of its
  // own here, which is never reused.
  int64_t RowOf(size_t feature, int64_t id, IdType type) const;

  // The row that unknown ids get, or kPadding.
  int64_t FallbackRow(size_t feature) const;

  // Reads the deltas up to number `highest`. Returns NOT_FOUND if the folder lacks any that a reply
  // with this range of deltas needs.
  absl::Status ReadDeltas(uint64_t lowest, uint64_t highest);

  // Returns each value that a row has had from delta `lowest` to delta `highest`. While its key was
  // absent it has the values of an unknown id, or none if those are refused.
  absl::StatusOr<std::vector<ReferenceRow>> ValuesOf(size_t feature, int64_t row, uint64_t lowest,
                                                     uint64_t highest) const;

 private:
  // A table at one precision, with the changes that deltas have made to it.
  struct History {
    // It is empty if the row's key was absent.
    absl::StatusOr<std::vector<float>> ValueAfter(int64_t row, uint64_t delta) const;

    TableSource rows;

    // By row, and by delta. A key's deletion has no bytes.
    std::map<int64_t, std::map<uint64_t, std::vector<std::byte>>> changes;
  };

  struct Table {
    History served;
    History source;  // At fp32.
    IdMap id_map;

    // For a keyed table.
    std::unique_ptr<SliceKeys> loaded_keys;
    std::map<int64_t, int64_t> new_keys;  // Their rows come after the loaded ones.
  };

  const Table& TableOf(size_t feature) const { return tables_[table_of_[feature]]; }

  static int64_t RowOfKey(const Table& table, int64_t key);
  static void Record(const DeltaPiece& piece, uint64_t delta, Table& table, History& history);

  absl::Status AddTables(std::span<const TableSource> base);
  absl::Status AddTable(const TableSource& base, const TableSource& rows);
  absl::Status ApplyDelta(const DeltaFile& delta, History Table::* history);

  std::unique_ptr<DeltaLog> log_;
  std::vector<std::string> checkpoint_tables_;
  std::vector<Table> tables_;
  std::vector<size_t> table_of_;  // Each feature's index in `tables_`.
  uint64_t first_delta_ = 0;      // The last in the snapshot that the rows are read from, if any.
  LogPosition position_;          // How far the deltas have been read.
};

}  // namespace hotrow::loadtest
