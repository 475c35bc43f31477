#include "base/log.h"

#include <memory>

#include "absl/strings/str_replace.h"
#include "base/text.h"
#include "spdlog/logger.h"
#include "spdlog/sinks/stdout_sinks.h"

namespace hotrow {
namespace {

spdlog::logger& Logger() {
  // Never destroyed, because libraries' threads may log while the process exits.
  static spdlog::logger* const logger = [] {
    auto* made = new spdlog::logger("hotrow", std::make_shared<spdlog::sinks::stderr_sink_mt>());
    made->set_pattern("time=%Y-%m-%dT%H:%M:%S.%eZ level=%l %v", spdlog::pattern_time_type::utc);
    return made;
  }();
  return *logger;
}

spdlog::level::level_enum ToSpdlog(LogLevel level) {
  using namespace spdlog::level;  // NOLINT(google-build-using-namespace)
  return std::array{debug, info, warn, err}[static_cast<size_t>(level)];
}

std::string FormatValue(std::string_view value) {
  std::string text = Printable(value);
  if (!text.empty() && text.find_first_of(" =\"\\") == std::string::npos) return text;
  return fmt::format("\"{}\"", absl::StrReplaceAll(text, {{"\\", "\\\\"}, {"\"", "\\\""}}));
}

}  // namespace

void SetLogLevel(LogLevel level) { Logger().set_level(ToSpdlog(level)); }

void Log(LogLevel level, std::string_view message, std::initializer_list<LogField> fields) {
  if (!Logger().should_log(ToSpdlog(level))) return;
  Logger().log(ToSpdlog(level), spdlog::string_view_t(FormatLogFields(message, fields)));
}

std::string FormatLogFields(std::string_view message, std::initializer_list<LogField> fields) {
  std::string line = "msg=" + FormatValue(message);
  for (const LogField& field : fields) {
    line += fmt::format(" {}={}", field.key, FormatValue(field.value));
  }
  return line;
}

}  // namespace hotrow
