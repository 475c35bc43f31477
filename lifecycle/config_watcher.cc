#include "lifecycle/config_watcher.h"

#include <algorithm>
#include <iterator>

#include "base/status.h"
#include "base/system/exhaustion.h"
#include "fmt/ranges.h"

namespace hotrow {
namespace {

// Adds the stamps of a model's checkpoint, or of each of its versions.
void AddStamps(const ModelOptions& model, std::vector<FileStamp>& stamps) {
  stamps.push_back(FileStamp::Of(model.checkpoint));
  for (const VersionFolder& version : VersionsOf(model).value_or(std::vector<VersionFolder>())) {
    std::ranges::copy(SignatureOf(model, version), std::back_inserter(stamps));
  }
}

}  // namespace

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
  if (!refusal_ || refusal_->text != text) refusal_ = {text};
  absl::Status status = text.status();
  if (text.ok() && *text != applied_)
    status = CatchExhaustion([&] { return Apply(*text, context); });
  if (absl::IsCancelled(status)) return;
  status_.is_refused = !status.ok();
  if (status.ok()) return refusal_.reset();

  refusal_->backoff.RecordFailure(began, clock_.Now());
  if (std::exchange(refusal_->reason, status) == status) return;
  ++status_.refused;
  Log(LogLevel::kError, "config refused", {{"error", Message(status)}});
}

absl::Status ConfigWatcher::Apply(const std::string& text, const LoadContext& context) {
  HOTROW_ASSIGN_OR_RETURN(const ConfigUpdate update, source_.parse(text));
  HOTROW_RETURN_IF_ERROR(ApplyModels(text, update.models, context));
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
  names.reserve(update.models.models.size());
  for (const ModelOptions& model : update.models.models) names.emplace_back(model.name);
  Log(LogLevel::kInfo, "config applied", {{"models", fmt::join(names, ",")}});
  return absl::OkStatus();
}

absl::Status ConfigWatcher::ApplyModels(const std::string& text, const ModelList& models,
                                        const LoadContext& context) {
  std::vector<FileStamp> files;
  for (const ModelOptions& model : models.models) {
    if (manager_.HasChanged(model)) AddStamps(model, files);
  }
  if (refusal_->faulty_files == files) return refusal_->reason;
  const absl::Status status =
      manager_.Apply(models, context, [&] { return source_.read() != Text(text); });
  refusal_->faulty_files = IsPermanent(status) ? std::optional(files) : std::nullopt;
  return status;
}

}  // namespace hotrow
