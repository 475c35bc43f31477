// Works out which column of a trace holds each feature, and whether there is a header. Where the
// trace could be read in two ways, it fails and names the flag that would say which. Thread-safe.

#pragma once

#include <cstddef>
#include <optional>
#include <span>
#include <vector>

#include "absl/status/statusor.h"
#include "loadtest/workload/model_input.h"
#include "loadtest/workload/parsing/delimited.h"
#include "loadtest/workload/workload_options.h"

namespace hotrow::loadtest {

// Positions count from 0.
struct TraceColumns {
  std::vector<ModelInput> inputs;  // Those that have a column.
  std::vector<size_t> positions;   // Each input's column.
  std::vector<bool> hex;           // For every column, whether its ids are hex.
  std::optional<size_t> time;
  bool header = false;
};

// `head` has the trace's first records: at least one, and all of one length. An error begins with
// the line.
absl::StatusOr<TraceColumns> FindColumns(std::span<const Record> head, const TraceOptions& options,
                                         std::span<const ModelInput> model);

}  // namespace hotrow::loadtest
