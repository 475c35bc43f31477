// Shows how far a long job has come: as one line, redrawn, on a terminal, and otherwise as a log
// line every few seconds. A job that ends quickly shows nothing.

#pragma once

#include <cstdint>
#include <string>

#include "base/clock.h"

namespace hotrow::cli {

class Progress {
 public:
  // Such as "loading", and the model's name.
  Progress(std::string action, std::string subject, uint64_t total_bytes);
  Progress(const Progress&) = delete;
  ~Progress();

  void Advance(uint64_t bytes);

  Duration elapsed() const { return SystemClock().Now() - start_; }

 private:
  const std::string action_;
  const std::string subject_;
  const uint64_t total_;
  const bool terminal_;
  const TimePoint start_ = SystemClock().Now();
  uint64_t done_ = 0;
  Duration last_shown_{};
};

}  // namespace hotrow::cli
