#include "lifecycle/version_tracker.h"

#include <algorithm>
#include <utility>

#include "base/checksum.h"
#include "base/log.h"
#include "base/status.h"
#include "base/text.h"
#include "engine/model/model_plan.h"

namespace hotrow {
namespace {

bool MustReload(const ModelVersion& version) {
  return version.files->differs() || version.deltas->state().report.must_reload;
}

// A CPU keeps the rows that are added to a file's table in memory. On a GPU, a cache whose size is
// a share is a share of the rows that were loaded.
bool HasOutgrownLoad(const ModelVersion& version, const DeviceTables& device) {
  for (size_t i = 0; i < device.keys.size(); ++i) {
    const SliceKeys* keys = device.keys[i].get();
    const Placement placement = version.schema.tables()[device.positions[i]].settings.placement;
    if (keys == nullptr || placement == Placement::kResident) continue;
    if (version.reads_files && keys->rows() > keys->loaded_rows()) return true;
    const bool has_share = placement == Placement::kCached && version.cache.size.bytes == 0;
    if (has_share && keys->rows() >= 2 * keys->loaded_rows()) return true;
  }
  return false;
}

// Moving to a snapshot changes no row, so it is worth a load only if it frees memory or enlarges a
// cache.
bool GainsFromSnapshot(const ModelVersion& version) {
  const DeltaProgress::Report report = version.deltas->state().report;
  const auto gains = [&](const DeviceTables& device) {
    return device.tables->overlay_bytes() > 0 || HasOutgrownLoad(version, device);
  };
  return report.snapshot > version.deltas->snapshot() &&
         (std::ranges::any_of(version.devices, gains) || report.too_large ||
          (report.lacks_memory && version.reads_files));
}

// Whether `version` has everything that `old` has applied.
bool Continues(const ModelVersion& version, const ModelVersion& old) {
  const LogPosition reached = old.deltas->state().applied;
  return version.id() == old.id() && version.deltas->applied() >= reached.delta &&
         !version.deltas->Contradicts(reached);
}

// Fails if `version` is behind `old` only because it cannot follow the log.
absl::Status CheckKeepsDeltas(const ModelVersion& version, const ModelVersion& old) {
  const DeltaProgress::State state = version.deltas->state();
  if (version.id() != old.id() || state.applied.delta >= old.deltas->applied())
    return absl::OkStatus();
  return WithContext(fmt::format("version {} of model {} would lose delta {}", version.number,
                                 Quote(version.name), state.applied.delta + 1),
                     state.report.blocked);
}

// Fails if `version` has settings under which more of the deltas' rows are left out.
absl::Status CheckKeepsRows(const ModelVersion& version, const ModelVersion& old) {
  const uint64_t left_out = version.deltas->state().left_out_rows;
  const uint64_t before = old.deltas->state().left_out_rows;
  if (left_out <= before || !Continues(version, old)) return absl::OkStatus();
  // If the old copy has not met all of the deltas yet, it may come to leave out as many.
  const bool are_level = version.deltas->applied() == old.deltas->applied();
  return (are_level ? InvalidArgument : Unavailable)(
      "version {} of model {} would lose {} of its deltas; the log says why", version.number,
      Quote(version.name), Plural(left_out - before, "row"));
}

}  // namespace

VersionTracker VersionTracker::WithOptions(ModelOptions options) const {
  VersionTracker changed(std::move(options));
  changed.replaced_ = replaced_;
  changed.waits_for_incomplete_ = waits_for_incomplete_;
  if (LoadSameTables(options_, changed.options_)) {
    changed.loaded_ = loaded_;
    changed.failures_ = failures_;
    changed.stall_ = stall_;
    changed.failures_.erase(changed.options_.versions.default_version);
  }
  return changed;
}

const ModelVersion* VersionTracker::DefaultVersion() const {
  const uint64_t number = options_.versions.default_version;
  const auto found = number == 0 ? loaded_.begin() : loaded_.find(number);
  return found == loaded_.end() ? nullptr : found->second.get();
}

bool VersionTracker::has_default() const { return DefaultVersion() != nullptr; }

const VersionTracker::Failure* VersionTracker::Awaited() const {
  if (!waits_for_incomplete_) return nullptr;
  const ModelVersion* loaded = DefaultVersion();
  const uint64_t named = options_.versions.default_version;
  for (const auto& [number, failure] : failures_) {
    const bool would_be_default =
        (named == 0 || number == named) && (loaded == nullptr || number > loaded->number);
    if (!would_be_default) continue;
    if (IsIncomplete(failure.reason) && loaded == nullptr) return &failure;
    if (failure.had_deltas && !IsPermanent(failure.reason)) return &failure;
  }
  return nullptr;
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
  auto before = std::exchange(published_, {});
  for (const VersionFolder& folder : folders) {
    const std::shared_ptr<DeltaLog>& known = before[folder.number];
    published_[folder.number] = known ? known : std::make_shared<DeltaLog>(folder);
  }
}

void VersionTracker::CheckLoaded(TimePoint now, const std::stop_token& stop) {
  if (has_default() && Awaited() == nullptr) waits_for_incomplete_ = false;
  for (const auto& [number, version] : loaded_)
    version->files->Check({.stop = stop, .in_background = true});

  const ModelVersion* version = DefaultVersion();
  const DeltaProgress::State state =
      version != nullptr ? version->deltas->state() : DeltaProgress::State();
  if (version == nullptr ||
      (state.applied.delta >= state.report.last && !state.report.must_reload)) {
    stall_.reset();
  } else if (!stall_ || stall_->version != version->number ||
             stall_->delta != state.applied.delta) {
    stall_ = {version->number, state.applied.delta, now};
  }
  is_lagging_ = stall_ && (!state.report.blocked.ok() || version->files->differs()) &&
                now - stall_->since >= options_.versions.max_lag;
}

std::vector<FileStamp> VersionTracker::SignatureOf(uint64_t number) const {
  return hotrow::SignatureOf(options_, published_.at(number)->folder());
}

void VersionTracker::BeginRound(TimePoint now) {
  std::erase_if(failures_, [&](const auto& entry) { return !published_.contains(entry.first); });
  for (auto& [number, failure] : failures_) {
    const Attempt next = BeginAttempt(number, now);
    const bool is_same = next.signature == failure.attempt.signature &&
                         next.newer_than == failure.attempt.newer_than;
    failure.blocked = is_same && failure.attempt.is_costly &&
                      (IsPermanent(failure.reason) || !failure.backoff.IsDue(now));
  }
}

VersionTracker::Attempt VersionTracker::BeginAttempt(uint64_t number, TimePoint now) const {
  Attempt attempt{.log = published_.at(number), .signature = SignatureOf(number), .began = now};
  if (const auto old = loaded_.find(number); old != loaded_.end() && !MustReload(*old->second))
    attempt.newer_than = old->second->deltas->snapshot();
  return attempt;
}

std::optional<VersionAction> VersionTracker::NextAction() const {
  if (!listing_.ok()) return std::nullopt;
  return hotrow::NextAction(Statuses(), options_.versions);
}

std::vector<VersionStatus> VersionTracker::Statuses() const {
  NewestFirst<VersionStatus> by_number;
  for (const auto& [number, version] : loaded_) by_number[number] = {number, false, true};
  for (const auto& [number, log] : published_) {
    const auto loaded = loaded_.find(number);
    const auto failure = failures_.find(number);
    by_number[number] = {
        .number = number,
        .loaded = loaded != loaded_.end(),
        .outdated = loaded != loaded_.end() &&
                    (MustReload(*loaded->second) || GainsFromSnapshot(*loaded->second)),
        .blocked = failure != failures_.end() && failure->second.blocked};
  }
  // Versions get no deltas while they are not served, so none is loaded behind an awaited one.
  if (const Failure* awaited = Awaited(); awaited != nullptr && awaited->had_deltas) {
    for (auto& [number, status] : by_number)
      status.blocked |=
          !failures_.contains(number) && number < awaited->attempt.log->folder().number;
  }
  std::vector<VersionStatus> statuses;
  statuses.reserve(by_number.size());
  for (const auto& [number, status] : by_number) statuses.push_back(status);
  return statuses;
}

absl::Status VersionTracker::OnLoaded(std::shared_ptr<const ModelVersion> version) {
  const uint64_t number = version->number;
  if (const auto old = loaded_.find(number);
      old != loaded_.end() && !Continues(*version, *old->second)) {
    HOTROW_RETURN_IF_ERROR(CheckKeepsDeltas(*version, *old->second));
    ++replaced_;
    Log(LogLevel::kWarning, "version replaced, as its files or its deltas have changed",
        {{"model", options_.name},
         {"version", number},
         {"id", FormatDigest(version->id())},
         {"delta", version->deltas->applied()},
         {"old_id", FormatDigest(old->second->id())},
         {"old_delta", old->second->deltas->applied()}});
  }
  failures_.erase(number);
  loaded_[number] = std::move(version);
  is_lagging_ = is_lagging_ && stall_->version > number;
  return absl::OkStatus();
}

void VersionTracker::UnloadUnwanted() {
  for (auto next = NextAction(); next && next->kind == VersionAction::kUnload; next = NextAction())
    loaded_.erase(next->number);
}

void VersionTracker::OnFailed(Attempt attempt, absl::Status reason, TimePoint now) {
  const VersionFolder& folder = attempt.log->folder();
  if (IsPermanent(reason) && SignatureOf(folder.number) != attempt.signature)
    reason = Incomplete("its files changed while it loaded: {}", Message(reason));
  Failure& failure = failures_[folder.number];
  const bool same_files = failure.attempt.signature == attempt.signature;
  // A file that has never loaded fails the start or the config, which reports it.
  const bool caller_reports = !has_folder_ && !has_default() && !IsIncomplete(reason);
  if (!caller_reports && (!same_files || failure.reason != reason)) {
    Log(LogLevel::kError, attempt.newer_than ? "snapshot refused" : "version refused",
        {{"model", options_.name}, {"version", folder.number}, {"error", Message(reason)}});
  }
  Backoff backoff = same_files ? failure.backoff : Backoff();
  if (attempt.is_costly) backoff.RecordFailure(attempt.began, now);
  const bool had_deltas = folder.ListLog().value_or(LogListing()).last > 0;
  failure = {std::move(reason), std::move(attempt), backoff, had_deltas};
}

void VersionTracker::OnMemoryFreed() {
  for (auto& [number, failure] : failures_) {
    if (absl::IsResourceExhausted(failure.reason)) failure.backoff.MakeDue();
  }
}

absl::Status VersionTracker::CheckHasDefault() const {
  if (has_default() || Awaited() != nullptr || (published_.empty() && loaded_.empty()))
    return absl::OkStatus();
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
  if (!AreSameFile(before.options_.checkpoint, options_.checkpoint)) return absl::OkStatus();
  for (const auto& [number, old] : before.loaded_) {
    if (const auto failure = failures_.find(number); failure != failures_.end())
      return failure->second.reason;
    const auto loaded = loaded_.find(number);
    if (loaded == loaded_.end()) continue;
    HOTROW_RETURN_IF_ERROR(CheckKeepsDeltas(*loaded->second, *old));
    HOTROW_RETURN_IF_ERROR(CheckKeepsRows(*loaded->second, *old));
  }
  return absl::OkStatus();
}

VersionSet VersionTracker::ToServe() const {
  VersionSet set{.options = options_.versions, .replaced = replaced_};
  for (const VersionStatus& missing : MissingVersions(Statuses(), options_.versions))
    set.refused += failures_.count(missing.number);
  set.newer = std::distance(
      published_.begin(),
      loaded_.empty() ? published_.end() : published_.lower_bound(loaded_.begin()->first));
  if (const Failure* awaited = Awaited()) {
    set.is_behind = true;
    set.why_empty =
        Unavailable("model {} is waiting for all of version {}; the server's log says why",
                    Quote(options_.name), awaited->attempt.log->folder().number);
  } else if (has_default()) {
    set.is_behind = is_lagging_ || DefaultVersion()->files->is_damaged();
    for (const auto& [number, version] : loaded_) set.versions.push_back(version);
  } else {
    set.why_empty =
        Unavailable("model {} has no version yet{}", Quote(options_.name),
                    set.refused > 0 ? " that can be loaded; the server's log says why" : "");
  }
  return set;
}

}  // namespace hotrow
