#include "tables/updates/delta_log.h"

#include <algorithm>
#include <string>

#include "base/log.h"
#include "base/status.h"

namespace hotrow {

absl::StatusOr<LogView> DeltaLog::Look(uint64_t model_id, const std::stop_token& stop,
                                       uint64_t after) {
  HOTROW_ASSIGN_OR_RETURN(LogListing listing, folder_.ListLog());
  LogView view{.model_id = model_id, .last = listing.last, .strays = std::move(listing.strays)};
  for (const auto& [number, path] : listing.snapshots) {
    absl::StatusOr<Snapshot> snapshot = Snapshot::Open(path);
    if (absl::IsUnavailable(snapshot.status())) return snapshot.status();
    if (snapshot.ok() && snapshot->position().delta == number &&
        (model_id == 0 || snapshot->folded().model_id == model_id))
      view.snapshots.insert(view.snapshots.begin(), *std::move(snapshot));
  }
  listing.deltas.erase(listing.deltas.begin(),
                       listing.deltas.upper_bound(std::min(after, view.Anchor().delta)));
  const MutexLock lock(mutex_);
  std::erase_if(checked_, [&](const auto& entry) { return !listing.deltas.contains(entry.first); });
  for (const auto& [number, path] : listing.deltas) {
    view.deltas.emplace(number, Check(number, path, stop));
    if (stop.stop_requested()) return Cancelled("it was stopped");
  }
  return view;
}

absl::StatusOr<DeltaFile> DeltaLog::Check(uint64_t number, const std::filesystem::path& path,
                                          const std::stop_token& stop) {
  if (const auto known = checked_.find(number);
      known != checked_.end() && known->second.stamp.Holds(FileStamp::Of(path)))
    return known->second.delta;
  HOTROW_ASSIGN_OR_RETURN(const auto file, InputFile::Open(path));
  Checked checked{file->opened(), DeltaFile::Check(number, file, stop)};
  if (!checked.delta.ok() && !IsPermanent(checked.delta.status())) return checked.delta;
  if (checked.delta.ok() && checked.delta->is_sealed()) checked.stamp.checked = WallTime::max();
  return (checked_[number] = std::move(checked)).delta;
}

absl::Status DeltaLog::CheckWhole(const std::stop_token& stop) {
  HOTROW_ASSIGN_OR_RETURN(const LogView view, Look(0, stop));
  return view.RouteFrom(view.Anchor()).blocked;
}

absl::Status DeltaLog::TryEachStart(uint64_t model_id, const std::stop_token& stop,
                                    absl::FunctionRef<absl::Status(const LogStart&)> attempt,
                                    std::optional<uint64_t> newer_than) {
  const auto try_start = [&](const Snapshot* snapshot) {
    const LogPosition start = snapshot != nullptr ? snapshot->position() : LogPosition{0, model_id};
    HOTROW_ASSIGN_OR_RETURN(const LogView view, Look(model_id, stop, start.delta));
    Route route = view.RouteFrom(start);
    HOTROW_RETURN_IF_ERROR(route.blocked);
    return attempt({snapshot, std::move(route)});
  };
  HOTROW_ASSIGN_OR_RETURN(const LogView view, Look(model_id, stop));
  HOTROW_RETURN_IF_ERROR(view.RouteFrom(view.Anchor()).blocked);
  std::string passed_over;  // Why the newest snapshot was.
  absl::Status status = Incomplete("it has no newer snapshot");
  for (const Snapshot& snapshot : view.snapshots) {
    if (snapshot.position().delta <= newer_than) break;
    status = try_start(&snapshot);
    if (!IsPermanent(status) && !IsIncomplete(status)) break;
    if (passed_over.empty())
      passed_over = fmt::format("snapshot {}: {}", snapshot.position().delta, Message(status));
  }
  if (IsPermanent(status) || IsIncomplete(status)) {
    if (newer_than && !passed_over.empty()) return Incomplete("{}", passed_over);
    if (!newer_than) status = try_start(nullptr);
  }
  if (passed_over.empty()) return status;
  if (status.ok()) {
    Log(LogLevel::kWarning, "a snapshot is not used, so its deltas must stay",
        {{"folder", folder_.path.native()}, {"reason", passed_over}});
  }
  return WithContext(passed_over + "; and without it", status);
}

}  // namespace hotrow
