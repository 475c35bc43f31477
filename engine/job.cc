#include "engine/job.h"

#include <algorithm>
#include <cstring>
#include <memory>
#include <utility>

#include "base/status.h"

namespace hotrow {

absl::Status Job::Check(TimePoint now) const {
  if (!status.ok()) return status;
  if (now >= deadline) {
    return DeadlineExceeded("the deadline passed after {} in the queue",
                            FormatDuration(now - arrived));
  }
  if (cancelled->load(std::memory_order_relaxed)) return Cancelled("the caller cancelled");
  return absl::OkStatus();
}

void Job::Store(size_t piece, const BatchResult& result, size_t offset) {
  const std::byte* output = result.output.get() + offset;
  if (result.output_is_scarce) {
    const size_t bytes = pieces[piece].workload.output_bytes;
    auto copy = std::make_unique_for_overwrite<std::byte[]>(bytes);
    std::memcpy(copy.get(), output, bytes);
    reply.buffers[piece] = std::move(copy);
  } else {
    reply.buffers[piece] = Lease(result.output, output);
  }
}

void Job::Finish(TimePoint now) {
  const TimePoint start = started.value_or(now);
  const Duration fetch = std::min(fetch_time, now - start);
  Outcome outcome{
      .status = status, .model = model, .times = {{start - arrived, fetch, now - start - fetch}}};
  Reply answer = std::move(reply);
  if (status.ok()) {
    for (size_t i = 0; i < pieces.size(); ++i) {
      for (const Piece::Chunk& chunk : pieces[i].chunks) {
        answer.tensors[chunk.tensor].chunks.emplace_back(answer.buffers[i].get() + chunk.offset,
                                                         chunk.bytes);
      }
    }
    outcome.reply = std::move(answer);
  } else {
    answer = {};  // Frees its room before the caller hears, and perhaps retries.
  }
  done(std::move(outcome));
}

}  // namespace hotrow
