// What goes through the engine's door, whatever the protocol: borrowed spans in, views out.

#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "absl/functional/any_invocable.h"
#include "absl/status/status.h"
#include "backends/backend.h"
#include "base/units.h"
#include "engine/budget.h"
#include "engine/model_version.h"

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
};

// Set once the caller no longer wants an answer.
using Cancellation = std::atomic<bool>;

// A row-major matrix: the columns of its features, side by side.
struct TensorView {
  std::vector<const Feature*> features;
  size_t rows = 0;

  // Its bytes, as runs of whole rows: one run, unless the request was split over batches.
  absl::InlinedVector<std::span<const std::byte>, 1> chunks;
};

// Owns all that its tensors point to, and counts as in flight until it is destroyed.
struct Reply {
  std::vector<TensorView> tensors;
  OutputType output_type = OutputType::kFloat32;
  std::shared_ptr<const ModelVersion> version;
  absl::InlinedVector<Lease, 1> buffers;
  Budget::Share share;
};

struct StageTimes {
  Duration queue{};    // Until its first batch began, or until it was dropped.
  Duration fetch{};    // While its batches read cache misses from files.
  Duration compute{};  // The rest, until its last batch ended.
};

struct Outcome {
  absl::Status status;
  Reply reply;                      // Empty unless `status` is OK.
  std::optional<size_t> model;      // Its position in the engine's list, if it has one.
  std::optional<StageTimes> times;  // Unset if the request was refused.
  bool overloaded = false;          // It was refused for lack of room, so a retry should wait.
};

using LookupDone = absl::AnyInvocable<void(Outcome)>;

}  // namespace hotrow
