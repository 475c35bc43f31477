// A checkpoint's tensors, and which of them are embedding tables. Immutable.

#pragma once

#include <filesystem>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "tables/safetensors.h"

namespace hotrow {

// A tensor under the name that its table has unless the config gives another.
struct FoundTable {
  std::string name;
  StoredTensor tensor;
  bool unpooled = false;  // It belongs to a TorchRec EmbeddingCollection.
};

class Checkpoint {
 public:
  // Reads the headers of a safetensors file, or of the files that a `*.json` index lists.
  static absl::StatusOr<Checkpoint> Open(const std::filesystem::path& path);

  explicit Checkpoint(std::vector<StoredTensor> tensors);

  // In name order. These are the matrices under TorchRec's keys (`embedding_bags.NAME.weight` and
  // `embeddings.NAME.weight`, after any prefix) or, if there are none, all float matrices, less a
  // final `.weight`. Names that would collide keep their prefixes.
  std::span<const FoundTable> tables() const { return tables_; }

  // Any tensor, whether or not tables() has it.
  absl::StatusOr<FoundTable> FindTensor(std::string_view name) const;

  // One of tables(), or else the tensor `name` or `name.weight`.
  absl::StatusOr<FoundTable> FindTable(std::string_view name) const;

 private:
  std::vector<StoredTensor> tensors_;
  std::vector<FoundTable> tables_;
};

}  // namespace hotrow
