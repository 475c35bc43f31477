#include "engine/warm_start.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "base/log.h"
#include "base/status.h"
#include "cache/monitor.h"

namespace hotrow {
namespace {

constexpr size_t kRowsPerBatch = 65'536;

// The sums are thrown away, so bags are long, and the output small.
constexpr uint32_t kRowsPerBag = 256;

absl::Status Touch(const ModelVersion& version, Backend& backend, uint32_t table,
                   std::span<const int64_t> rows) {
  std::vector<uint32_t> lengths(rows.size() / kRowsPerBag, kRowsPerBag);
  lengths.push_back(rows.size() % kRowsPerBag);
  const size_t stride = version.schema.tables()[table].dim * sizeof(float);
  const WorkItem item{.table = table, .rows = rows, .lengths = lengths, .output = {0, stride}};
  version.cache->Prime({&item, 1});
  const BatchResult result = RunAndWait(backend, {.tables = version.tables.get(),
                                                  .items = {&item, 1},
                                                  .output_bytes = lengths.size() * stride});
  return result.statuses.empty() ? absl::OkStatus() : result.statuses[0];
}

size_t CountRows(const cache::HotRows& hot) {
  size_t rows = 0;
  for (const auto& table : hot) rows += table.size();
  return rows;
}

}  // namespace

absl::Status WarmUp(const ModelVersion& version, Backend& backend, const cache::HotRows& hot,
                    const std::stop_token& stop) {
  std::vector<int64_t> rows;
  for (uint64_t rank = cache::kWays; rank-- > 0;) {
    for (uint32_t table = 0; table < hot.size(); ++table) {
      for (auto next = hot[table].begin(); next != hot[table].end();) {
        if (stop.stop_requested()) return Cancelled("warming up was stopped");
        for (rows.clear(); next != hot[table].end() && rows.size() < kRowsPerBatch; ++next) {
          if (next->rank() != rank) continue;
          rows.insert(rows.end(), std::max<size_t>(next->frequency(), 1),
                      static_cast<int64_t>(next->row()));
        }
        if (!rows.empty()) HOTROW_RETURN_IF_ERROR(Touch(version, backend, table, rows));
      }
    }
  }
  return absl::OkStatus();
}

absl::Status RestoreHotRows(const ModelVersion& version, Backend& backend,
                            const std::stop_token& stop) {
  if (!version.state_file) return absl::OkStatus();
  const TimePoint start = SystemClock().Now();
  const absl::StatusOr<cache::HotRows> hot = version.state_file->Read();
  if (!hot.ok()) {
    Log(absl::IsNotFound(hot.status()) ? LogLevel::kInfo : LogLevel::kWarning,
        "the cache starts cold", {{"model", version.name}, {"reason", Message(hot.status())}});
    return absl::OkStatus();
  }
  Log(LogLevel::kInfo, "warming the cache", {{"model", version.name}, {"rows", CountRows(*hot)}});
  HOTROW_RETURN_IF_ERROR(Within("warming the cache", WarmUp(version, backend, *hot, stop)));
  Log(LogLevel::kInfo, "the cache is warm",
      {{"model", version.name},
       {"seconds", fmt::format("{:.2f}", Seconds(SystemClock().Now() - start))}});
  return absl::OkStatus();
}

HotRowSaver::HotRowSaver(std::shared_ptr<const ModelVersion> version, Duration interval,
                         Clock& clock)
    : version_(std::move(version)), alarm_(clock.NewAlarm([this, interval, &clock] {
        Save();
        alarm_->RingBy(clock.Now() + interval);
      })) {
  alarm_->RingBy(clock.Now() + interval);
}

void HotRowSaver::Save() {
  const std::lock_guard lock(mutex_);
  const absl::StatusOr<cache::HotRows> hot = version_->tables->ListHotRows();
  const absl::Status status = hot.ok() ? version_->state_file->Write(*hot) : hot.status();
  if (status.ok()) {
    Log(LogLevel::kDebug, "hot rows saved", {{"model", version_->name}, {"rows", CountRows(*hot)}});
  } else {
    Log(LogLevel::kWarning, "hot rows not saved",
        {{"model", version_->name}, {"error", Message(status)}});
  }
}

}  // namespace hotrow
