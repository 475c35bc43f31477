#include "lifecycle/version_tracker.h"

#include <algorithm>
#include <system_error>
#include <utility>

#include "base/log.h"
#include "base/status.h"
#include "base/text.h"
#include "engine/model/model_plan.h"

namespace hotrow {

VersionTracker VersionTracker::WithOptions(ModelOptions options) const {
  VersionTracker changed(std::move(options));
  if (LoadSameTables(options_, changed.options_)) {
    changed.loaded_ = loaded_;
    changed.failures_ = failures_;
    changed.failures_.erase(changed.options_.versions.default_version);
  }
  return changed;
}

bool VersionTracker::has_default() const {
  const uint64_t default_version = options_.versions.default_version;
  return default_version == 0 ? !loaded_.empty() : loaded_.contains(default_version);
}

bool VersionTracker::default_may_yet_load() const {
  const uint64_t default_version = options_.versions.default_version;
  return !has_default() && (default_version == 0 || (published_.contains(default_version) &&
                                                     !failures_.contains(default_version)));
}

absl::Status VersionTracker::Open() {
  if (AwaitsFirstVersion(options_.checkpoint)) {
    has_folder_ = true;
    return absl::OkStatus();
  }
  HOTROW_ASSIGN_OR_RETURN(const std::vector<VersionFolder> folders, VersionsOf(options_));
  has_folder_ = !folders[0].path.empty();
  SetPublished(folders);
  return absl::OkStatus();
}

void VersionTracker::Poll() {
  if (!has_folder_) return;
  const auto folders = ListVersions(options_.checkpoint);
  if (folders.ok()) SetPublished(*folders);
  const bool is_news = std::exchange(listing_, folders.status()) != folders.status();
  UnloadUnwanted();
  if (folders.ok() || !is_news) return;
  if (loaded_.empty() && AwaitsFirstVersion(options_.checkpoint)) return;
  Log(LogLevel::kError, "no version is published; the loaded ones stay",
      {{"model", options_.name}, {"error", Message(listing_)}});
}

void VersionTracker::SetPublished(const std::vector<VersionFolder>& folders) {
  published_.clear();
  for (const VersionFolder& folder : folders) published_[folder.number] = folder;
}

void VersionTracker::BeginRound(TimePoint now) {
  std::erase_if(failures_, [&](const auto& entry) { return !published_.contains(entry.first); });
  for (auto& [number, failure] : failures_) {
    const bool files_changed = failure.signature != FolderOf(number).Signature();
    failure.blocked =
        !files_changed && (IsPermanent(failure.reason) || !failure.backoff.IsDue(now));
  }
}

std::optional<VersionAction> VersionTracker::NextAction() const {
  if (!listing_.ok()) return std::nullopt;
  return hotrow::NextAction(Statuses(), options_.versions);
}

std::vector<VersionStatus> VersionTracker::Statuses() const {
  NewestFirst<VersionStatus> by_number;
  for (const auto& [number, version] : loaded_) by_number[number] = {number, false, true};
  for (const auto& [number, folder] : published_) {
    const auto loaded = loaded_.find(number);
    const auto failure = failures_.find(number);
    by_number[number] = {
        .number = number,
        .loaded = loaded != loaded_.end(),
        .republished = loaded != loaded_.end() && loaded->second->folder.ready != folder.ready,
        .blocked = failure != failures_.end() && failure->second.blocked};
  }
  std::vector<VersionStatus> statuses;
  statuses.reserve(by_number.size());
  for (const auto& [number, status] : by_number) statuses.push_back(status);
  return statuses;
}

void VersionTracker::OnLoaded(std::shared_ptr<const ModelVersion> version) {
  const uint64_t number = version->number;
  failures_.erase(number);
  loaded_[number] = std::move(version);
}

void VersionTracker::UnloadUnwanted() {
  for (auto next = NextAction(); next && next->kind == VersionAction::kUnload; next = NextAction())
    loaded_.erase(next->number);
}

void VersionTracker::OnFailed(uint64_t number, const absl::Status& reason,
                              std::vector<FileStamp> signature, TimePoint began, TimePoint now) {
  Failure& failure = failures_[number];
  const bool same_files = failure.signature == signature;
  if (has_folder_ && (!same_files || failure.reason != reason)) {
    Log(LogLevel::kError, "version refused",
        {{"model", options_.name}, {"version", number}, {"error", Message(reason)}});
  }
  failure = {reason, std::move(signature), same_files ? failure.backoff : Backoff()};
  failure.backoff.RecordFailure(began, now);
}

void VersionTracker::OnMemoryFreed() {
  for (auto& [number, failure] : failures_) {
    if (absl::IsResourceExhausted(failure.reason)) failure.backoff.MakeDue();
  }
}

absl::Status VersionTracker::CheckHasDefault() const {
  if (has_default() || (published_.empty() && loaded_.empty())) return absl::OkStatus();
  const uint64_t default_version = options_.versions.default_version;
  const auto failure = default_version == 0 ? failures_.begin() : failures_.find(default_version);
  if (failure != failures_.end()) return failure->second.reason;
  return NotFound("{} has no version {}", options_.checkpoint.native(), default_version);
}

absl::Status VersionTracker::CheckCanReplace(const VersionTracker& before) const {
  if (before.has_default() && !has_default()) {
    return FailedPrecondition("model {} is being served, and {} has no version to replace it with",
                              Quote(options_.name), options_.checkpoint.native());
  }
  if (std::error_code ignored;
      !equivalent(before.options_.checkpoint, options_.checkpoint, ignored))
    return absl::OkStatus();
  for (const auto& [number, old] : before.loaded_) {
    if (const auto failure = failures_.find(number); failure != failures_.end())
      return failure->second.reason;
    const auto loaded = loaded_.find(number);
    if (loaded == loaded_.end() || loaded->second->folder.ready != old->folder.ready) continue;
    const DeltaProgress& deltas = *loaded->second->deltas;
    if (deltas.applied >= old->deltas->applied) continue;
    return WithContext(fmt::format("version {} of model {} would lose delta {}", number,
                                   Quote(options_.name), deltas.applied + 1),
                       deltas.stuck ? deltas.refusal : NotFound("its file is gone"));
  }
  return absl::OkStatus();
}

VersionSet VersionTracker::ToServe() const {
  VersionSet set{.options = options_.versions};
  for (const VersionStatus& missing : MissingVersions(Statuses(), options_.versions))
    set.refused += failures_.count(missing.number);
  if (has_default()) {
    for (const auto& [number, version] : loaded_) set.versions.push_back(version);
  } else {
    set.why_empty =
        Unavailable("model {} has no version yet{}", Quote(options_.name),
                    set.refused > 0 ? " that can be loaded; the server's log says why" : "");
  }
  return set;
}

}  // namespace hotrow
