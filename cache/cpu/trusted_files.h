// Tells which files a batch's reads can be trusted from, without a system call for every row. Use
// it only once those reads have ended. Not thread-safe.

#pragma once

#include <utility>

#include "base/clock.h"
#include "base/system/file.h"

namespace hotrow::cache {

class TrustedFiles {
 public:
  explicit TrustedFiles(TimePoint reads_began) : reads_began_(reads_began) {}

  bool Contains(const InputFile& file) {
    if (std::exchange(last_file_, &file) != &file) last_answer_ = file.IsTrustedSince(reads_began_);
    return last_answer_;
  }

 private:
  const TimePoint reads_began_;
  const InputFile* last_file_ = nullptr;
  bool last_answer_ = false;
};

}  // namespace hotrow::cache
