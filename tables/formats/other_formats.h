// Recognises the files and folders that the server does not read, so that its refusal can say what
// they are, and give the command that converts them. The functions are thread-safe.

#pragma once

#include <cstddef>
#include <filesystem>
#include <string>
#include <string_view>

#include "absl/status/status.h"

namespace hotrow {

// How much of a file's start is needed to tell its format.
inline constexpr size_t kBytesToRecognise = 256;

// Fails if the file, which begins with `start`, has a known format other than safetensors.
absl::Status CheckNotOtherFormat(const std::filesystem::path& path, std::string_view start);

// Fails if the folder is a distributed checkpoint or a Keras model, or has the parts of a Parquet
// table.
absl::Status CheckNotOtherFolder(const std::filesystem::path& folder);

// Returns the shell command that converts `source`.
std::string ExportCommand(const std::filesystem::path& source);

// Returns the folder of the distributed checkpoint that `file` is a part of.
std::filesystem::path FolderOf(const std::filesystem::path& file);

}  // namespace hotrow
