#include "cli/report_file.h"

#include <filesystem>
#include <fstream>
#include <system_error>
#include <utility>

#include "base/status.h"

namespace hotrow::cli {

absl::StatusOr<ReportFile> ReportFile::Open(const std::string& path) {
  ReportFile report(path);
  if (path.empty() || report.is_standard_output()) return report;
  std::error_code error;
  if (std::filesystem::is_directory(path, error)) return InvalidArgument("{} is a folder", path);
  const auto status = std::filesystem::symlink_status(path, error);
  if (exists(status) && !is_regular_file(status)) return report;
  HOTROW_ASSIGN_OR_RETURN(OutputFile file, OutputFile::Create(path));
  report.file_.emplace(std::move(file));
  return report;
}

absl::Status ReportFile::Write(std::string_view text) {
  if (file_) {
    HOTROW_RETURN_IF_ERROR(file_->Append(text));
    return file_->Commit();
  }
  if (is_standard_output()) {
    fmt::print("{}", text);
  } else if (!path_.empty() && !(std::ofstream(path_) << text << std::flush)) {
    return ErrnoStatus(path_);
  }
  return absl::OkStatus();
}

}  // namespace hotrow::cli
