#include "lifecycle/config_watcher.h"

#include "base/status.h"
#include "fmt/ranges.h"

namespace hotrow {

void ConfigWatcher::Poll(const LoadContext& context) {
  const Text text = source_.read();
  if (std::exchange(last_read_, text) != text) return;
  if (refusal_ && refusal_->text == text && !refusal_->backoff.IsDue(clock_.Now())) return;
  Try(text, context);
}

void ConfigWatcher::Reload(const LoadContext& context) {
  last_read_ = source_.read();
  refusal_.reset();
  if (last_read_ == Text(applied_)) Log(LogLevel::kInfo, "config unchanged");
  Try(last_read_, context);
}

void ConfigWatcher::Try(const Text& text, const LoadContext& context) {
  const TimePoint began = clock_.Now();
  absl::Status status = text.status();
  if (text.ok() && *text != applied_) status = Apply(*text, context);
  if (context.stop.stop_requested()) return;
  status_.is_refused = !status.ok();
  if (status.ok()) return refusal_.reset();

  if (!refusal_ || refusal_->text != text) refusal_ = {text};
  refusal_->backoff.RecordFailure(began, clock_.Now());
  if (std::exchange(refusal_->reason, status) == status) return;
  ++status_.refused;
  Log(LogLevel::kError, "config refused", {{"error", Message(status)}});
}

absl::Status ConfigWatcher::Apply(const std::string& text, const LoadContext& context) {
  HOTROW_ASSIGN_OR_RETURN(const ConfigUpdate update, source_.parse(text));
  HOTROW_RETURN_IF_ERROR(manager_.Apply(update.models, context));
  applied_ = text;
  SetLogLevel(update.log_level);
  status_.is_refused = false;
  status_.restart_needed = !update.restart_keys.empty();
  ++status_.applied;
  if (status_.restart_needed) {
    Log(LogLevel::kWarning, "these keys need a restart",
        {{"keys", fmt::join(update.restart_keys, ",")}});
  }
  std::vector<std::string_view> names;
  for (const ModelOptions& model : update.models.models) names.emplace_back(model.name);
  Log(LogLevel::kInfo, "config applied", {{"models", fmt::join(names, ",")}});
  return absl::OkStatus();
}

}  // namespace hotrow
