// One run of a graph, on samples of one or more requests. Not thread-safe.

#pragma once

#include <cstddef>
#include <memory>
#include <span>

#include "absl/status/status.h"
#include "backends/buffer_pool.h"
#include "scoring/score_request.h"
#include "scoring/scorer.h"

namespace hotrow {

// One request's part of a run.
struct RunEntry {
  std::shared_ptr<ScoreRequest> request;
  SampleRange samples;
  absl::Status status;
};

size_t SamplesIn(std::span<const RunEntry> entries);

// Scores the entries, whose requests must be able to share a run, and sets the status of each. If
// the graph fails, each is run again alone, so that no request fails for another's inputs. Inputs
// that must be put together in host memory get buffers from `host_buffers`.
void RunDense(std::span<RunEntry> entries, const RunLimits& limits, BufferPool& host_buffers);

}  // namespace hotrow
