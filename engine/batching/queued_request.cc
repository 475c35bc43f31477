#include "engine/batching/queued_request.h"

#include <algorithm>
#include <cstring>
#include <memory>
#include <utility>

namespace hotrow {

void QueuedRequest::Store(size_t sub_request, const BatchResult& result, size_t offset) {
  const std::byte* output = result.output.get() + offset;
  if (result.buffers_are_low) {
    const size_t bytes = sub_requests[sub_request].size.output_bytes;
    auto copy = std::make_unique_for_overwrite<std::byte[]>(bytes);
    std::memcpy(copy.get(), output, bytes);
    outputs[sub_request] = std::move(copy);
  } else {
    outputs[sub_request] = Lease(result.output, output);
  }
}

void QueuedRequest::Finish(TimePoint now) {
  const TimePoint start = started.value_or(now);
  const Duration fetch = std::min(fetch_time, now - start);
  LookupResult answer{.status = status,
                      .times = {{start - context.arrived, fetch, now - start - fetch}}};
  if (status.ok()) {
    answer.tensors.resize(tensors);
    for (size_t i = 0; i < sub_requests.size(); ++i)
      sub_requests[i].AddChunks(outputs[i].get(), answer.tensors);
    answer.buffers = std::move(outputs);
  }
  outputs.clear();
  std::exchange(done, nullptr)(std::move(answer));
}

}  // namespace hotrow
