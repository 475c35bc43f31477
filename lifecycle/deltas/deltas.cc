#include "lifecycle/deltas/deltas.h"

#include <algorithm>
#include <array>
#include <span>
#include <utility>
#include <vector>

#include "base/log.h"
#include "base/status.h"
#include "base/system/exhaustion.h"
#include "base/text.h"
#include "lifecycle/deltas/delta_growth.h"
#include "lifecycle/deltas/delta_writer.h"

namespace hotrow {
namespace {

// Finding that a delta does not fit takes much of the time that applying it would, so it is not
// found again at every poll.
bool IsStillTooLarge(const ModelVersion& version, LogPosition delta, size_t overlay_size,
                     const DeltaProgress::Report& report) {
  const auto& shortage = report.lacks_memory;
  return report.too_large == std::pair(delta, overlay_size) ||
         (shortage && shortage->delta == delta && !CheckSpare(version, shortage->needed).ok());
}

// If the delta does not fit, this says so in `report`.
absl::Status ApplyDelta(const ModelVersion& version, const LogEntry& entry, size_t overlay_size,
                        Engine* engine, const std::stop_token& stop,
                        DeltaProgress::Report& report) {
  const auto note_shortage = [&](std::span<const MemoryUse> needed, absl::Status status) {
    if (absl::IsResourceExhausted(status))
      report.lacks_memory = {entry.position, {needed.begin(), needed.end()}};
    return status;
  };
  PromisedMemory for_reading;
  const std::array to_read = {MemoryToRead(version, entry.file)};
  HOTROW_RETURN_IF_ERROR(note_shortage(to_read, PromiseSpare(version, to_read, for_reading)));
  const absl::StatusOr<DeltaGrowth> growth =
      DeltaGrowth::Measure(version, entry.file, overlay_size, stop);
  if (absl::IsResourceExhausted(growth.status())) report.too_large = {entry.position, overlay_size};
  HOTROW_RETURN_IF_ERROR(growth.status());

  PromisedMemory for_growth;
  const absl::Status spare = PromiseSpare(version, growth->memory, for_growth);
  const absl::StatusOr<DeltaCounts> written =
      spare.ok() ? WriteDelta(version, entry, *growth, engine, stop) : spare;
  std::vector<MemoryUse> needed = growth->memory;
  needed[0] += to_read[0];
  HOTROW_RETURN_IF_ERROR(note_shortage(needed, written.status()));
  const DeltaCounts& counts = *written;
  version.deltas->Complete(entry.file.stamp.modified, counts.left_out);
  if (counts.left_out > 0) {
    Log(LogLevel::kError, "rows left out",
        {{"model", version.name},
         {"version", version.number},
         {"delta", entry.position.delta},
         {"rows", counts.left_out},
         {"error", counts.reason}});
  }
  Log(LogLevel::kDebug, "delta applied",
      {{"model", version.name}, {"version", version.number}, {"delta", entry.position.delta}});
  return absl::OkStatus();
}

// Sets the report's `blocked` to why it could not apply all of the entries.
void Follow(const ModelVersion& version, const Route& route, size_t overlay_size, Engine* engine,
            const std::stop_token& stop, DeltaProgress::Report& report) {
  for (const LogEntry& entry : route.entries) {
    // Only a sealed delta shows that it is not meant for weights that have replaced these.
    if (!entry.file.is_sealed() && !version.files->IsCurrent()) break;
    if (IsStillTooLarge(version, entry.position, overlay_size, report)) return;
    report.Block(absl::OkStatus());
    const auto apply = [&] {
      return ApplyDelta(version, entry, overlay_size, engine, stop, report);
    };
    report.blocked =
        WithContext(fmt::format("delta {}", entry.position.delta), CatchExhaustion(apply));
    if (!report.blocked.ok()) return;
  }
  report.Block(route.blocked);
}

void LogNews(const ModelVersion& version, const DeltaProgress::State& before,
             const DeltaProgress::Report& now) {
  if (!now.blocked.ok() && now.blocked != before.report.blocked) {
    Log(LogLevel::kError, "delta refused; later ones wait",
        {{"model", version.name},
         {"version", version.number},
         {"delta", version.deltas->applied() + 1},
         {"error", Message(now.blocked)}});
  }
  if (!std::ranges::includes(before.report.strays, now.strays)) {
    Log(LogLevel::kWarning, "these files are withdrawn deltas, or are not named NUMBER.safetensors",
        {{"folder", version.folder.deltas().native()}, {"files", QuoteSome(now.strays)}});
  }
}

}  // namespace

void ApplyDeltas(const ModelVersion& version, size_t overlay_size, Engine* engine,
                 const std::stop_token& stop) {
  if (version.folder.path.empty() || !version.folder.IsPublished()) return;
  const DeltaProgress::State before = version.deltas->state();
  DeltaProgress::Report report = before.report;
  const absl::StatusOr<LogView> log = CatchExhaustion(
      [&] { return version.log->Look(version.base_id, stop, before.applied.delta); });
  if (log.ok()) {
    const CatchUp plan = log->CatchUpFrom(before.applied, before.begun);
    report.last = log->last;
    report.snapshot = log->Anchor().delta;
    report.must_reload = plan.must_reload;
    report.strays = log->strays;
    version.deltas->SetReport(report);
    Follow(version, plan.route, overlay_size, engine, stop, report);
  } else {
    report.Block(log.status());
  }
  if (absl::IsCancelled(report.blocked)) return;
  LogNews(version, before, report);
  version.deltas->SetReport(std::move(report));
}

}  // namespace hotrow
