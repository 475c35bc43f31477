// Parses a trace of recorded lookups, which has a record for each sample and a column for each
// feature. docs/loadtest.md describes the format. Threads may share a Trace once it is parsed.

#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "loadtest/workload/model_input.h"
#include "loadtest/workload/workload_options.h"
#include "tables/table_settings.h"

namespace hotrow::loadtest {

struct Trace {
  std::span<const int64_t> Bag(size_t sample, size_t input) const {
    const size_t bag = order[sample] * inputs.size() + input;
    return std::span(ids).subspan(bag_starts[bag], bag_starts[bag + 1] - bag_starts[bag]);
  }

  std::vector<ModelInput> inputs;  // The inputs that the trace has columns for.
  std::vector<size_t> order;       // The record of each sample, in replay order.
  std::vector<int64_t> ids;
  // Where each bag starts in `ids`, by record and then by input, followed by the end.
  std::vector<size_t> bag_starts = {0};
  std::vector<IdType> id_types;  // The type of each input's ids.
};

// Parses `text` for a model with these inputs. An error names `options.file` and the line.
absl::StatusOr<Trace> ParseTrace(std::string_view text, const TraceOptions& options,
                                 std::span<const ModelInput> inputs);

}  // namespace hotrow::loadtest
