#include "cli/terminal/status_line.h"

#include <unistd.h>

#include <chrono>
#include <cstdio>
#include <string>

#include "base/text.h"

namespace hotrow::cli {
namespace {

constexpr Duration kRedrawInterval = std::chrono::milliseconds(100);
constexpr Duration kLogInterval = std::chrono::seconds(2);
constexpr const char* kEraseLine = "\r\x1b[K";

}  // namespace

StatusLine::StatusLine() : terminal_(isatty(STDERR_FILENO) != 0) {}

StatusLine::~StatusLine() {
  if (drawn_) std::fputs(kEraseLine, stderr);
}

bool StatusLine::due() const {
  return SystemClock().Now() - last_ >= (terminal_ ? kRedrawInterval : kLogInterval);
}

void StatusLine::Show(std::string_view text, std::string_view event,
                      std::initializer_list<LogField> fields) {
  last_ = SystemClock().Now();
  if (!terminal_) return Log(LogLevel::kInfo, event, fields);
  std::fputs((kEraseLine + Printable(text)).c_str(), stderr);
  drawn_ = true;
}

}  // namespace hotrow::cli
