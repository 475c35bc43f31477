// What goes through the engine's door, whatever the protocol: borrowed spans in, views out.

#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "absl/functional/any_invocable.h"
#include "absl/status/status.h"
#include "engine/model/model_version.h"
#include "engine/request/lookup_executor.h"
#include "engine/request/memory_budget.h"

namespace hotrow {

using NameList = std::span<const std::string_view>;

// The fields of LookupRequest, which proto/hotrow/v1/embeddings.proto explains. Not yet checked.
struct RequestView {
  std::string_view model;
  uint64_t model_version = 0;
  NameList features;
  std::span<const uint32_t> batch_sizes;
  std::span<const uint32_t> lengths;
  std::span<const int64_t> ids;
  std::span<const float> weights;
  std::span<const NameList> outputs;
  OutputType output_type = OutputType::kFloat32;
  std::span<const bool> unsigned_ids;
  std::span<const bool> unweighted;

  // For protocols that give all of the ids one type.
  bool all_ids_unsigned = false;

  // For protocols that leave names out. No features then means all of the model's inputs, in order,
  // and an output with no features means all of the request's pooled ones.
  bool implies_names = false;
};

// What a shard asks of a peer: lookups in the slices that the peer holds. Not yet checked.
struct PartView {
  std::string_view model;
  uint64_t model_version = 0;
  Fingerprint fingerprint;
  uint32_t shard = 0;               // That the caller takes the peer for.
  std::span<const WorkItem> items;  // Each is answered with a tensor.
};

// A row-major matrix: the columns of its features, side by side.
struct TensorView {
  size_t bytes() const {
    size_t bytes = 0;
    for (const auto chunk : chunks) bytes += chunk.size();
    return bytes;
  }

  std::vector<const Feature*> features;
  size_t rows = 0;
  Chunks chunks;
};

// Owns all that its tensors point to, and counts as in flight until it is destroyed.
struct Reply {
  std::vector<TensorView> tensors;
  OutputType output_type = OutputType::kFloat32;
  std::shared_ptr<const ModelVersion> version;
  DeltaRange deltas;
  Leases buffers;
  MemoryBudget::Reservation reservation;
};

struct Outcome {
  absl::Status status;
  Reply reply;                      // Empty unless `status` is OK.
  std::optional<size_t> model;      // Its position in the engine's list, if it has one.
  std::optional<StageTimes> times;  // Unset if the request was refused.
};

using LookupDone = absl::AnyInvocable<void(Outcome)>;

}  // namespace hotrow
