// The engine's requests and replies, which are the same for every wire protocol. A request borrows
// its caller's memory, and a reply points into the buffer that the kernels wrote.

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
#include "base/system/file.h"
#include "engine/model/model_version.h"
#include "engine/request/lookup_executor.h"
#include "engine/request/memory_budget.h"
#include "tables/dense/tensor.h"

namespace hotrow {

using NameList = std::span<const std::string_view>;

// The fields of LookupRequest, which proto/hotrow/v1/embeddings.proto explains. The engine
// validates them.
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
  uint64_t model_id = 0;
  bool all_shards = false;

  // For protocols that give all of the ids one type.
  bool all_ids_unsigned = false;

  // For protocols that let names be left out. An empty `features` then means all of the model's
  // inputs, in order, and an output that names no features means all of the request's pooled ones.
  bool implies_names = false;

  // Set if the request is for scores. The engine then checks these against the dense half, and
  // answers with the graph's inputs, which scoring/ranker.h goes on with.
  std::optional<std::span<const DenseTensor>> dense;
  NameList score_names;  // Outputs that the dense half must have, each named once.

  std::optional<Duration> timeout;  // Set if the message itself limits the time for an answer.
};

// The part of a request that one shard sends to another: lookups in the slices that the other
// holds. The engine validates it. A part with no items only asks whether the peer serves that
// version with that fingerprint.
struct PartView {
  std::string_view model;
  uint64_t model_version = 0;
  Fingerprint fingerprint;
  uint32_t shard = 0;               // The shard that the caller believes it is calling.
  std::span<const WorkItem> items;  // Each is answered with a tensor of its own.
  LogPosition position;             // The last delta that the caller has begun.
  std::optional<Duration> timeout;  // Set by a protocol whose transport may not carry deadlines.
};

// The memory that a request takes, as it counts against the budget.
size_t InputBytes(const RequestView& request);
size_t InputBytes(const PartView& part);

// One output of a request: a row-major matrix with the columns of its features side by side.
struct TensorView {
  std::vector<const Feature*> features;
  size_t rows = 0;
  ByteRange range;  // In Reply::output.
};

// What one request gives a dense half.
struct GraphFeed {
  struct Tensor {
    Shape shape;
    size_t bytes = 0;

    // The tensor is `data`, so many times over. An input of rows has none here: it is the next of
    // Reply::tensors, whole.
    std::span<const std::byte> data;
    size_t repeats = 1;
  };

  size_t samples = 1;
  std::vector<Tensor> tensors;                // One for each input of the graph.
  std::vector<std::vector<int64_t>> lengths;  // What some of them point to.

  // Copies within Reply::output that must run before the rows are whole. They fill in repeated
  // bags, and features that are in several inputs. None reads what another writes.
  std::vector<ColumnCopy> copies;

  bool rows_on_device = false;  // Whether Reply::output is in the memory of the dense half's GPU.
};

// Owns its tensors' bytes, and counts against the memory budget until it is destroyed.
struct Reply {
  std::span<const std::byte> DataOf(const TensorView& tensor) const {
    return {output.get() + tensor.range.offset, tensor.range.bytes};
  }

  std::vector<TensorView> tensors;
  OutputType output_type = OutputType::kFloat32;
  std::shared_ptr<const ModelVersion> version;
  DeltaRange deltas;
  std::vector<UnknownKeys> unknown_keys;  // Only for a peer, by the position of its item.
  Lease output;
  MemoryBudget::Reservation reservation;

  // For a request for scores, the engine sets `feed`. The ranker then replaces that and `tensors`
  // by the graph's outputs, whose bytes `output` owns.
  GraphFeed feed;
  std::vector<DenseTensor> scores;
};

class ModelState;

// How a request ended.
struct Outcome {
  absl::Status status;
  Reply reply;                              // Empty unless `status` is OK.
  std::shared_ptr<const ModelState> model;  // Null if the request named no model that exists.
  std::optional<StageTimes> times;          // Unset if it was refused before it was queued.
};

using LookupDone = absl::AnyInvocable<void(Outcome)>;

}  // namespace hotrow
