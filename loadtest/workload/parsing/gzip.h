// Reads a file that may be compressed with gzip. Thread-safe.

#pragma once

#include <cstddef>
#include <filesystem>
#include <string>

#include "absl/status/statusor.h"

namespace hotrow::loadtest {

// Returns all of a file or a pipe, inflated if it is gzipped. `max_bytes` limits the result. An
// error names the file.
absl::StatusOr<std::string> ReadInflated(const std::filesystem::path& path, size_t max_bytes);

}  // namespace hotrow::loadtest
