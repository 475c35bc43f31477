// Works out what a delta does to each slice that a version holds. Only the thread that applies the
// version's deltas may call these.

#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <stop_token>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "engine/model/model_version.h"
#include "tables/formats/delta_reader.h"

namespace hotrow {

// Some of a delta's changes to one slice, as the slice is now.
struct SliceUpdate {
  struct Rows {
    std::vector<int64_t> ids;
    std::vector<std::byte> data;  // In the slice's format. It is empty if only ids were read.
  };

  size_t device;
  uint32_t slice;  // Its position on the device.
  Rows changed;    // By the slice's row numbers.
  Rows inserted;   // By key.
  std::vector<int64_t> erased_keys;
  uint64_t freed_rows = 0;
};

absl::StatusOr<DeltaCounts> ForEachUpdate(const ModelVersion& version, const DeltaFile& delta,
                                          DeltaParts parts, const std::stop_token& stop,
                                          absl::FunctionRef<absl::Status(SliceUpdate)> use);

// `formats` and `id_maps` have one for each of the schema's tables, which are the first targets.
std::vector<DeltaTarget> DeltaTargetsOf(const Schema& schema, std::span<const RowFormat> formats,
                                        std::span<const IdMap> id_maps,
                                        std::span<const std::string> unserved);

}  // namespace hotrow
