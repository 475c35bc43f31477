// Where a report will go. It is opened first, so that a bad path does not waste a long test.

#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "base/system/file.h"

namespace hotrow::cli {

class ReportFile {
 public:
  // An empty path discards the report, and "-" is standard output. A file is replaced only by
  // Write().
  static absl::StatusOr<ReportFile> Open(const std::string& path);

  bool is_standard_output() const { return path_ == "-" || path_ == "/dev/stdout"; }

  absl::Status Write(std::string_view text);

 private:
  explicit ReportFile(std::string path) : path_(std::move(path)) {}

  std::string path_;
  std::optional<OutputFile> file_;  // Unset for a link, pipe or device, which are written through.
};

}  // namespace hotrow::cli
