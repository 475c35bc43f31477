// The safetensors container: an 8-byte length, a JSON header of that length, then the tensors'
// bytes. Nothing in a header is trusted until it has been checked against the file.

#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "base/file.h"

namespace hotrow {

struct TensorSpec {
  std::string name;
  std::string dtype;  // As the format spells it: "F32", "BF16", "I64".
  std::vector<uint64_t> shape;
};

// A tensor and where its bytes are. They need not be aligned.
struct StoredTensor : TensorSpec {
  std::shared_ptr<const InputFile> file;
  uint64_t offset = 0;
  uint64_t bytes = 0;
};

// Lists the tensors of one file, in no particular order, without reading their data.
absl::StatusOr<std::vector<StoredTensor>> ReadSafetensors(const std::filesystem::path& path);

// Lists the tensors that an index (`*.index.json`) spreads over the files beside it.
absl::StatusOr<std::vector<StoredTensor>> ReadSafetensorsIndex(const std::filesystem::path& path);

// What a file starts with if these tensors' bytes follow, in this order.
absl::StatusOr<std::string> SafetensorsHeader(std::span<const TensorSpec> tensors);

}  // namespace hotrow
