// Reads and writes packed checkpoints. These are safetensors files whose tables are already in
// hotrow's row format, and whose metadata has each table's settings. docs/formats.md describes
// them. The functions are thread-safe.

#pragma once

#include <filesystem>
#include <functional>
#include <map>
#include <span>
#include <string_view>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "base/system/file.h"
#include "tables/found_table.h"
#include "tables/parallel_load.h"
#include "tables/table_source.h"

namespace hotrow {

bool IsPacked(const TensorFile& file);

// Returns whether `key` is one of the metadata keys that describe a packed file.
bool IsPackedMetadataKey(std::string_view key);

// Returns the tables in the order in which they were packed. Fails on an unknown format version.
absl::StatusOr<std::vector<FoundTable>> ReadPackedTables(const TensorFile& file);

// Overwrites one row of a table in the file that is being written.
using RowWriter =
    absl::FunctionRef<absl::Status(size_t table, int64_t row, std::span<const std::byte>)>;

// Called once all rows are in the file, to overwrite some of them, as when deltas are folded in.
using RowUpdater = std::function<absl::Status(RowWriter)>;

// Writes `tables` as a packed checkpoint, converting a few rows at a time. The file appears
// complete or not at all. `metadata` is added to that which describes the tables. `keys` has, by
// position, the keys of any tables whose rows are not those of their own tensor.
absl::Status WritePacked(const std::filesystem::path& path, std::span<const TableSource> tables,
                         const LoadOptions& options,
                         OutputFile::IfPresent if_present = OutputFile::IfPresent::kFail,
                         const RowUpdater& update_rows = {}, Metadata metadata = {},
                         const std::map<size_t, std::span<const int64_t>>& keys = {});

}  // namespace hotrow
