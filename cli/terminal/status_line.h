// Shows how a long job stands: as one line, redrawn, on a terminal, and otherwise as a log line
// every few seconds. A job that ends quickly shows nothing.

#pragma once

#include <initializer_list>
#include <string_view>

#include "base/clock.h"
#include "base/log.h"

namespace hotrow::cli {

class StatusLine {
 public:
  StatusLine();
  StatusLine(const StatusLine&) = delete;
  ~StatusLine();

  // Whether it is time for another Show().
  bool due() const;

  // `text` is for a terminal, and the rest for the log.
  void Show(std::string_view text, std::string_view event, std::initializer_list<LogField> fields);

 private:
  const bool terminal_;
  bool drawn_ = false;
  TimePoint last_ = SystemClock().Now();
};

}  // namespace hotrow::cli
