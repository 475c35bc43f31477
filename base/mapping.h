// Files mapped into memory, and a way to read them that outlives a failing disk.

#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "base/file.h"
#include "base/pages.h"

namespace hotrow {

// Part of a file, read-only and with no read-ahead. A page's worth past its end is readable too.
class Mapping {
 public:
  static absl::StatusOr<Mapping> Create(std::shared_ptr<const InputFile> file, ByteRange range);

  uintptr_t begin() const { return end_ - range_.bytes; }
  uintptr_t end() const { return end_; }

  // Less than end() if the file has been truncated. From here to the end of the page there are
  // zeros, which no fault reveals.
  uintptr_t IntactEnd() const;

 private:
  Mapping() = default;

  std::shared_ptr<const InputFile> file_;
  ByteRange range_;
  Pages pages_;
  uintptr_t end_ = 0;
};

// Runs `read`, and returns false if it touched a part of a mapping that could not be read, where
// the process would otherwise end with SIGBUS. `read` is then abandoned, so it must own nothing.
bool ReadMappings(absl::FunctionRef<void()> read);

}  // namespace hotrow
