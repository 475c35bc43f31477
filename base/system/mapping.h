// Files that are mapped into memory, and a way to read them that survives a disk error.

#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "base/system/file.h"
#include "base/system/pages.h"

namespace hotrow {

// Part of a file, read-only and with no read-ahead. Reading up to a page past its end is safe.
class Mapping {
 public:
  static absl::StatusOr<Mapping> Create(std::shared_ptr<const InputFile> file, ByteRange range);

  uintptr_t begin() const { return begin_; }

  // What has been read is right only if the file IsTrustedSince() the read began.
  const InputFile& file() const { return *file_; }

 private:
  Mapping() = default;

  std::shared_ptr<const InputFile> file_;

  Pages pages_;
  uintptr_t begin_ = 0;
};

// Runs `read`, and returns false if it touched a part of a mapping that could not be read, where
// the process would otherwise end with SIGBUS. `read` is then abandoned, so it must own nothing.
bool ReadMappings(absl::FunctionRef<void()> read);

}  // namespace hotrow
