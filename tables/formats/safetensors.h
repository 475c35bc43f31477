// Reads and writes the headers of safetensors files. A file is an 8-byte length, a JSON header of
// that length, and then the tensors' bytes. Nothing in a header is trusted until it has been
// checked against the file. The functions are thread-safe.

#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "base/system/file.h"

namespace hotrow {

struct TensorSpec {
  // Returns the size of the tensor's data. Fails on an unknown dtype, and on overflow.
  absl::StatusOr<uint64_t> CountBytes() const;

  std::string name;
  std::string dtype;  // As the format spells it: "F32", "BF16", "I64".
  std::vector<uint64_t> shape;
};

// A tensor, and where its bytes are in a file. They need not be aligned.
struct StoredTensor : TensorSpec {
  std::shared_ptr<const InputFile> file;
  uint64_t offset = 0;
  uint64_t bytes = 0;

  // These can be true only for a .npy file.
  bool column_major = false;
  bool big_endian = false;
};

using Metadata = std::map<std::string, std::string>;

struct TensorFile {
  std::vector<StoredTensor> tensors;  // In no particular order.
  Metadata metadata;
  InputFiles files;  // The file, or the index and those that it names.
};

// Reads the header of one file, and none of its data.
absl::StatusOr<TensorFile> ReadSafetensors(const std::filesystem::path& path);
absl::StatusOr<TensorFile> ReadSafetensors(const std::shared_ptr<const InputFile>& file);

// Lists the tensors that an index (`*.index.json`) spreads over the files beside it, and the
// metadata of those files.
absl::StatusOr<TensorFile> ReadSafetensorsIndex(const std::filesystem::path& path);

// The paths of the files that an index names, or none if it cannot be read.
std::vector<std::filesystem::path> PartsOfIndex(const std::filesystem::path& path);

// Returns the length and header for a file that holds these tensors, in this order. The result is
// padded to a multiple of `alignment`.
absl::StatusOr<std::string> SafetensorsHeader(std::span<const TensorSpec> tensors,
                                              const Metadata& metadata = {}, size_t alignment = 8);

}  // namespace hotrow
