// Reads NumPy's .npy files, which hold one array after a header that is a Python literal. The
// header is parsed, never evaluated. Thread-safe.

#pragma once

#include <filesystem>
#include <string_view>

#include "absl/status/statusor.h"
#include "tables/formats/safetensors.h"

namespace hotrow {

inline constexpr std::string_view kNpyMagic = "\x93NUMPY";

// Reads the header, and none of the data. The tensor is named after the file.
absl::StatusOr<StoredTensor> ReadNpy(const std::filesystem::path& path);

}  // namespace hotrow
