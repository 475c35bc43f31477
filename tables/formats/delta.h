// Checks a delta's file. A delta is a safetensors file that changes some rows of a version, and
// delta_reader.h reads those. hotrow's writer seals a delta with metadata that gives its digest and
// its place in the log. docs/formats.md describes that. Thread-safe.

#pragma once

#include <cstdint>
#include <memory>
#include <stop_token>
#include <string>

#include "absl/status/statusor.h"
#include "tables/formats/manifest.h"

namespace hotrow {

// A delta's file, which has been found to be whole.
struct DeltaFile {
  // Reads all of the file. Fails if it is cut short, or is not as it was sealed.
  static absl::StatusOr<DeltaFile> Check(uint64_t number,
                                         const std::shared_ptr<const InputFile>& file,
                                         const std::stop_token& stop);

  bool is_sealed() const { return parent.history != 0; }

  uint64_t number = 0;
  LogPosition parent;  // What it follows. Only a sealed delta gives the history.
  uint64_t digest = 0;
  std::string path;
  FileStamp stamp;
  uint64_t ids = 0;  // In all of its lists.
};

}  // namespace hotrow
