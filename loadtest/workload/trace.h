// Recorded lookups: a record per sample, and a column per feature. docs/loadtest.md has the format.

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

  std::vector<ModelInput> inputs;  // Those that it has columns for.
  std::vector<size_t> order;       // Per sample, its record.
  std::vector<int64_t> ids;
  std::vector<size_t> bag_starts = {0};  // Per record and input, and then the end.
  std::vector<IdType> id_types;          // Per input.
};

// An error names `options.file`, and the line.
absl::StatusOr<Trace> ParseTrace(std::string_view text, const TraceOptions& options,
                                 std::span<const ModelInput> inputs);

}  // namespace hotrow::loadtest
