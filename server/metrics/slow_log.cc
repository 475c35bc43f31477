#include "server/metrics/slow_log.h"

#include "base/enum_names.h"
#include "base/log.h"
#include "engine/model_state.h"

namespace hotrow {
namespace {

constexpr size_t kMaxTraceparentBytes = 128;  // A valid one has 55.

std::string Milliseconds(Duration duration) {
  return fmt::format("{:.3f}", Seconds(duration) * 1000);
}

}  // namespace

void SlowLog::Write(const RequestRecord& record, std::string_view traceparent, TimePoint now) {
  const std::optional<size_t> skipped = limiter_.Admit(now);
  if (!skipped) return;
  const StageTimes times = record.times.value_or(StageTimes{});
  Log(LogLevel::kWarning, "slow request",
      {{"model", record.model ? record.model->name() : ""},
       {"code", absl::StatusCodeToString(record.code)},
       {"ids", record.ids},
       {"total_ms", Milliseconds(record.total)},
       {"queue_ms", Milliseconds(times.queue)},
       {"fetch_ms", Milliseconds(times.fetch)},
       {"compute_ms", Milliseconds(times.compute)},
       {"peers_ms", Milliseconds(times.peers)},
       {"dense_ms", Milliseconds(times.dense)},
       {"send_ms", Milliseconds(record.send)},
       {"origin", Name(record.origin)},
       {"traceparent", traceparent.substr(0, kMaxTraceparentBytes)},
       {"skipped", *skipped}});
}

}  // namespace hotrow
