// Shows the progress of a job that works through a known number of bytes. Not thread-safe.

#pragma once

#include <algorithm>
#include <cstdint>
#include <string>
#include <utility>

#include "cli/terminal/status_line.h"

namespace hotrow::cli {

class Progress {
 public:
  // `action` is a word such as "loading", and `subject` is the model's name.
  Progress(std::string action, std::string subject, uint64_t total_bytes)
      : action_(std::move(action)), subject_(std::move(subject)), total_(total_bytes) {}

  void Advance(uint64_t bytes) {
    done_ = std::min(done_ + bytes, total_);  // The total of a keyed slice is an estimate.
    if (!line_.due()) return;
    const uint64_t percent = done_ * 100 / total_;
    line_.Show(fmt::format("{} {}: {}% ({} of {})", action_, subject_, percent, FormatSize(done_),
                           FormatSize(total_)),
               action_, {{"name", subject_}, {"percent", percent}, {"bytes", done_}});
  }

  Duration elapsed() const { return SystemClock().Now() - start_; }

 private:
  const std::string action_;
  const std::string subject_;
  const uint64_t total_;
  const TimePoint start_ = SystemClock().Now();
  uint64_t done_ = 0;
  StatusLine line_;
};

}  // namespace hotrow::cli
