#include "engine/batching/queued_request.h"

#include <algorithm>
#include <cstring>
#include <memory>
#include <utility>

namespace hotrow {

void Job::Store(size_t piece, const BatchResult& result, size_t offset) {
  const std::byte* output = result.output.get() + offset;
  if (result.output_is_scarce) {
    const size_t bytes = pieces[piece].workload.output_bytes;
    auto copy = std::make_unique_for_overwrite<std::byte[]>(bytes);
    std::memcpy(copy.get(), output, bytes);
    outputs[piece] = std::move(copy);
  } else {
    outputs[piece] = Lease(result.output, output);
  }
}

void Job::Finish(TimePoint now) {
  const TimePoint start = started.value_or(now);
  const Duration fetch = std::min(fetch_time, now - start);
  Answer answer{.status = status, .times = {{start - terms.arrived, fetch, now - start - fetch}}};
  if (status.ok()) {
    answer.tensors.resize(tensors);
    for (size_t i = 0; i < pieces.size(); ++i)
      pieces[i].AddChunks(outputs[i].get(), answer.tensors);
    answer.buffers = std::move(outputs);
  }
  outputs.clear();
  std::exchange(done, nullptr)(std::move(answer));
}

}  // namespace hotrow
