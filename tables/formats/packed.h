// Packed checkpoints: safetensors files whose tables are in the row format already, and whose
// metadata says how each is served. docs/formats.md describes them.

#pragma once

#include <filesystem>
#include <functional>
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

// Whether it is one of the keys of metadata that describe a packed file.
bool IsPackedMetadataKey(std::string_view key);

// In the order in which they were packed. Fails on a format version that it does not know.
absl::StatusOr<std::vector<FoundTable>> ReadPackedTables(const TensorFile& file);

// Called once the rows are in the file, to overwrite any of them.
using RowWriter =
    absl::FunctionRef<absl::Status(size_t table, int64_t row, std::span<const std::byte>)>;
using RowUpdater = std::function<absl::Status(RowWriter)>;

// Converts a few rows at a time. The file appears whole, or not at all.
absl::Status WritePacked(const std::filesystem::path& path, std::span<const TableSource> tables,
                         const LoadOptions& options,
                         OutputFile::IfPresent if_present = OutputFile::IfPresent::kFail,
                         const RowUpdater& update_rows = {});

}  // namespace hotrow
