#include "tables/updates/delta_log.h"

#include <algorithm>

#include "base/log.h"
#include "base/status.h"
#include "tables/updates/source_files.h"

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
  const MutexLock lock(mutex_);
  // A snapshot does not count if one of its deltas was withdrawn while it was being folded.
  const auto withdraws_anchor = [&](const auto& entry) {
    return entry.second.ok() && entry.second->parent.delta < view.Anchor().delta &&
           entry.first > view.Anchor().delta;
  };
  for (;; view.snapshots.erase(view.snapshots.begin())) {
    for (auto file = listing.deltas.upper_bound(std::min(after, view.Anchor().delta));
         file != listing.deltas.end(); ++file) {
      view.deltas.insert_or_assign(file->first, Check(file->first, file->second, stop));
      if (stop.stop_requested()) return Cancelled("it was stopped");
    }
    if (std::ranges::none_of(view.deltas, withdraws_anchor)) break;
  }
  for (const auto& [number, delta] : view.deltas) {
    if (!delta.ok()) continue;
    for (auto withdrawn = listing.deltas.upper_bound(delta->parent.delta);
         withdrawn->first < number; ++withdrawn)
      view.strays.emplace_back(FileNameOf(withdrawn->second));
  }
  std::ranges::sort(view.strays);
  std::erase_if(checked_, [&](const auto& entry) { return !view.deltas.contains(entry.first); });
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
  if (checked.delta.ok() && checked.delta->is_sealed())
    checked.stamp = CheckedStamp::ForGood(checked.stamp.stamp);
  return (checked_[number] = std::move(checked)).delta;
}

absl::StatusOr<LogView> DeltaLog::LookIfWhole(const std::stop_token& stop) {
  HOTROW_ASSIGN_OR_RETURN(const SourceFiles files, SourceFiles::Open(folder_));
  HOTROW_ASSIGN_OR_RETURN(LogView view, Look(files.claimed_id(), stop));
  HOTROW_RETURN_IF_ERROR(view.RouteFrom(view.Anchor()).blocked);
  return view;
}

absl::Status DeltaLog::TryEachStart(const std::stop_token& stop,
                                    absl::FunctionRef<absl::Status(const LogStart&)> attempt,
                                    std::optional<uint64_t> newer_than) {
  HOTROW_ASSIGN_OR_RETURN(const LogView newest, LookIfWhole(stop));
  const auto try_start = [&](const Snapshot* snapshot, LogPosition position) {
    HOTROW_ASSIGN_OR_RETURN(const LogView view, Look(newest.model_id, stop, position.delta));
    Route route = view.RouteFrom(position);
    HOTROW_RETURN_IF_ERROR(route.blocked);
    return attempt({snapshot, std::move(route)});
  };
  absl::Status passed_over;  // Why the newest snapshot was.
  const auto explain = [&](const absl::Status& outcome) {
    if (passed_over.ok()) return outcome;
    if (outcome.ok()) {
      Log(LogLevel::kWarning, "a snapshot is not used, so its deltas must stay",
          {{"folder", folder_.path.native()}, {"reason", Message(passed_over)}});
    }
    return WithContext(fmt::format("{}; and without it", Message(passed_over)), outcome);
  };
  for (const Snapshot& snapshot : newest.snapshots) {
    if (newer_than && snapshot.position().delta <= *newer_than) break;
    const absl::Status status = try_start(&snapshot, snapshot.position());
    if (!IsPermanent(status) && !IsIncomplete(status)) return explain(status);
    passed_over.Update(
        FailedPrecondition("snapshot {}: {}", snapshot.position().delta, Message(status)));
  }
  if (!newer_than) return explain(try_start(nullptr, newest.Base()));
  return passed_over.ok() ? Incomplete("it has no newer snapshot") : passed_over;
}

}  // namespace hotrow
