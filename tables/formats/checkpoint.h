// A Checkpoint lists the tensors in a model's files, and which of them are embedding tables. It is
// immutable and thread-safe.

#pragma once

#include <filesystem>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <unordered_map>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "tables/dense/onnx.h"
#include "tables/formats/discovery.h"
#include "tables/found_table.h"

namespace hotrow {

// The checkpoint's file name, both in a version's folder and in a folder that the exporter wrote.
inline constexpr const char* kCheckpointFile = "model.safetensors";

// Returns whether `path` is a folder with one checkpoint, as the exporter writes, and not a version
// or a folder of versions.
bool IsExportFolder(const std::filesystem::path& path);

class Checkpoint {
 public:
  // Reads the header of a safetensors or .npy file, or the headers of the files that a `*.json`
  // index lists. `ignored` names tensors, modules and metadata keys to treat as absent.
  static absl::StatusOr<Checkpoint> Open(const std::filesystem::path& path,
                                         std::span<const std::string> ignored = {});

  // Not copyable, because the indexes point into the lists.
  Checkpoint(Checkpoint&&) = default;
  Checkpoint& operator=(Checkpoint&&) = default;

  const std::filesystem::path& path() const { return path_; }

  // Returns the tables that a packed file lists, or else those that FindTables() finds.
  std::span<const FoundTable> tables() const { return tables_; }

  // The dense half that was exported with these tables, if any.
  const std::optional<DenseRecord>& dense() const { return dense_; }

  // The files that the checkpoint consists of.
  const InputFiles& files() const { return files_; }

  // Returns the tensor `name` as a table, even if tables() does not list it. In a packed file, it
  // returns the table that was packed from that tensor, and `table` chooses among several.
  absl::StatusOr<FoundTable> FindTensor(std::string_view name, std::string_view table = {}) const;

  // Finds an id map's tensor: a tensor of the checkpoint, or a .npy file in the same folder. It
  // does not check the shape.
  absl::StatusOr<StoredTensor> FindIds(std::string_view name) const;

  // Returns the table called `name` in tables(), or else the tensor `name` or `name.weight`.
  absl::StatusOr<FoundTable> FindTable(std::string_view name) const;

  // Returns the entries of tables() whose tensors no table in `served` uses.
  std::vector<FoundTable> Unserved(std::span<const FoundTable> served) const;

  // Returns the keys of all two-dimensional tensors that no table in `served` uses.
  std::vector<std::string> OtherMatrices(std::span<const FoundTable> served) const;

  // Fails if the checkpoint has a tensor or metadata that hotrow does not understand and that might
  // change the answers of the `served` tables. The error says what to do about it. `listed` is
  // whether a config listed those tables.
  absl::Status CheckNoUnexpectedTensors(std::span<const FoundTable> served, bool listed) const;

 private:
  explicit Checkpoint(std::filesystem::path path) : path_(std::move(path)) {}

  absl::Status ReadTables(TensorFile file, std::span<const std::string> ignored);
  void BuildIndexes();

  std::filesystem::path path_;
  InputFiles files_;
  std::vector<StoredTensor> tensors_;
  std::vector<FoundTable> tables_;
  std::optional<DenseRecord> dense_;
  std::vector<std::string> unknown_metadata_;

  // Where several match a name, each of these has the first.
  TensorsByKey tensors_by_key_;
  std::unordered_map<std::string, const StoredTensor*> tensors_by_key_or_module_;
  std::unordered_map<std::string_view, const FoundTable*> tables_by_name_;
  std::unordered_map<std::string_view, const FoundTable*> packed_by_key_or_source_;
};

}  // namespace hotrow
