#include "cli/progress.h"

#include <unistd.h>

#include <chrono>
#include <cstdio>
#include <utility>

#include "base/log.h"
#include "base/text.h"

namespace hotrow::cli {
namespace {

constexpr Duration kRedrawInterval = std::chrono::milliseconds(100);
constexpr Duration kLogInterval = std::chrono::seconds(2);
constexpr const char* kEraseLine = "\r\x1b[K";

}  // namespace

Progress::Progress(std::string action, std::string subject, uint64_t total_bytes)
    : action_(std::move(action)),
      subject_(std::move(subject)),
      total_(total_bytes),
      terminal_(isatty(STDERR_FILENO) != 0) {}

Progress::~Progress() {
  if (terminal_ && last_shown_ != Duration::zero()) std::fputs(kEraseLine, stderr);
}

void Progress::Advance(uint64_t bytes) {
  done_ += bytes;
  const Duration now = elapsed();
  if (now - last_shown_ < (terminal_ ? kRedrawInterval : kLogInterval)) return;
  last_shown_ = now;
  const uint64_t percent = done_ * 100 / total_;
  if (terminal_) {
    const std::string line =
        fmt::format("{}{} {}: {}% ({} of {})", kEraseLine, action_, Printable(subject_), percent,
                    FormatSize(done_), FormatSize(total_));
    std::fputs(line.c_str(), stderr);
  } else {
    Log(LogLevel::kInfo, action_, {{"name", subject_}, {"percent", percent}, {"bytes", done_}});
  }
}

}  // namespace hotrow::cli
