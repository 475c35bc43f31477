// A checkpoint's tensors, and which of them are embedding tables. Immutable.

#pragma once

#include <filesystem>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "tables/found_table.h"

namespace hotrow {

// The name of the checkpoint in a version's folder, and in one that the exporter wrote.
inline constexpr const char* kCheckpointFile = "model.safetensors";

// Whether `path` is a folder that holds one checkpoint, and neither is a version nor holds any.
bool IsExportFolder(const std::filesystem::path& path);

class Checkpoint {
 public:
  // Reads the headers of a safetensors or .npy file, or of the files that a `*.json` index lists.
  // `ignored` are tensors, modules and metadata keys that are to count as absent.
  static absl::StatusOr<Checkpoint> Open(const std::filesystem::path& path,
                                         std::span<const std::string> ignored = {});

  const std::filesystem::path& path() const { return path_; }

  // Those that discovery.h finds, or that a packed file lists.
  std::span<const FoundTable> tables() const { return tables_; }

  // Whether any tensor is stored in this file.
  bool Uses(const std::filesystem::path& file) const;

  // Any tensor, whether or not tables() has it, or what was packed from it. If it was packed more
  // than once, `table` says which is meant.
  absl::StatusOr<FoundTable> FindTensor(std::string_view name, std::string_view table = {}) const;

  // A tensor of any shape, or a .npy file in the checkpoint's folder.
  absl::StatusOr<StoredTensor> FindIds(std::string_view name) const;

  // One of tables(), or else the tensor `name` or `name.weight`.
  absl::StatusOr<FoundTable> FindTable(std::string_view name) const;

  // Those of tables() that `served` were not made from.
  std::vector<FoundTable> Unserved(std::span<const FoundTable> served) const;

  // The keys of the matrices that might be tables, and that `served` were not made from.
  std::vector<std::string> OtherMatrices(std::span<const FoundTable> served) const;

  // Fails, with what to do about it, on a tensor or metadata that might change the answers of the
  // `served` tables. `listed` is whether a config chose those.
  absl::Status CheckAccountedFor(std::span<const FoundTable> served, bool listed) const;

 private:
  explicit Checkpoint(std::filesystem::path path) : path_(std::move(path)) {}

  absl::Status ReadTables(TensorFile file, std::span<const std::string> ignored);

  std::filesystem::path path_;
  std::vector<StoredTensor> tensors_;
  std::vector<FoundTable> tables_;
  std::vector<std::string> unknown_metadata_;
};

}  // namespace hotrow
