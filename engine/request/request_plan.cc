#include "engine/request/request_plan.h"

#include <algorithm>
#include <numeric>
#include <optional>
#include <utility>

#include "absl/container/fixed_array.h"
#include "absl/container/inlined_vector.h"
#include "base/bits.h"
#include "base/status.h"
#include "base/text.h"
#include "engine/request/resolve_ids.h"

namespace hotrow {
namespace {

constexpr size_t kUsualFeatures = 128;
using FeatureList = absl::InlinedVector<uint32_t, kUsualFeatures>;

// Totals are 64-bit, so no list that fits a message can wrap them.
size_t Total(std::span<const uint32_t> counts) {
  return std::accumulate(counts.begin(), counts.end(), size_t{0});
}

absl::Status CheckBagCounts(const RequestView& request) {
  const size_t features = request.features.size();
  const size_t lengths = request.lengths.size();
  if (!request.batch_sizes.empty()) {
    if (request.batch_sizes.size() != features) {
      return InvalidArgument("expected {}, one per feature, got {}", Plural(features, "batch size"),
                             request.batch_sizes.size());
    }
    if (const size_t bags = Total(request.batch_sizes); bags != lengths) {
      return InvalidArgument("lengths must match the sum of batch_sizes: expected {}, got {}", bags,
                             lengths);
    }
  } else if (features == 0 && lengths > 0) {
    return InvalidArgument("the request has {} but names no features", Plural(lengths, "length"));
  } else if (features > 0 && lengths % features != 0) {
    return InvalidArgument(
        "lengths must divide evenly among the {} features unless batch_sizes is set: for a batch "
        "of {}, expected {}, got {}",
        features, CeilDiv(lengths, features), RoundUp(lengths, features), lengths);
  }
  return absl::OkStatus();
}

absl::Status CheckPerFeature(std::string_view field, std::span<const bool> flags, size_t features) {
  if (flags.empty() || flags.size() == features) return absl::OkStatus();
  return InvalidArgument("{} must be empty or have one entry per feature: expected {}, got {}",
                         field, features, flags.size());
}

bool IsSet(std::span<const bool> flags, size_t feature) { return !flags.empty() && flags[feature]; }

// The weights that a pooled feature's rows get, of those that came with its ids.
absl::StatusOr<std::span<const float>> WeightsFor(const Feature& feature, const TableSpec& table,
                                                  size_t ids, std::span<const float> weights) {
  if (table.settings.weights == Weights::kRequired && weights.size() != ids) {
    return InvalidArgument("feature {} requires weights, and its {} came with none",
                           Quote(feature.name), Plural(ids, "id"));
  }
  // Weights of 1 give the same answer whether or not the model would apply them.
  if (table.settings.weights == Weights::kUnstated &&
      std::ranges::any_of(weights, [](float weight) { return weight != 1; })) {
    return InvalidArgument(
        "feature {} came with weights, but the checkpoint does not say whether table {} applies "
        "them; start the server with --weights required if its module is weighted, or --weights "
        "ignored if not, or set `weights` in the config",
        Quote(feature.name), Quote(table.name));
  }
  const bool applies =
      table.settings.weights == Weights::kOptional || table.settings.weights == Weights::kRequired;
  return applies ? weights : std::span<const float>();
}

// One input's part of the request.
struct Jagged {
  std::span<const uint32_t> lengths;
  std::span<const int64_t> ids;
  std::span<const float> weights;
  IdType id_type;
};

class Planner {
 public:
  Planner(const RequestView& request, const Schema& schema, OutputBuffer& output)
      : request_(request),
        schema_(schema),
        output_(output),
        inputs_(schema.inputs().size()),
        uses_(schema.features().size()) {
    plan_.lookup_plan.copies.buffer = plan_.repeats.buffer = &output;
  }

  absl::StatusOr<RequestPlan> Plan() && {
    HOTROW_RETURN_IF_ERROR(CheckBagCounts(request_));
    const size_t features = request_.features.size();
    HOTROW_RETURN_IF_ERROR(CheckPerFeature("unsigned_ids", request_.unsigned_ids, features));
    HOTROW_RETURN_IF_ERROR(CheckPerFeature("unweighted", request_.unweighted, features));
    HOTROW_RETURN_IF_ERROR(SliceInputs());
    plan_.lookup_plan.items.reserve(requested_.size());
    plan_.sources.reserve(requested_.size());
    HOTROW_RETURN_IF_ERROR(request_.outputs.empty() ? AddDefaultTensors() : AddRequestedTensors());
    return std::move(plan_);
  }

 private:
  // How often the tensors so far include a feature. It is looked up for the first, and copied to
  // the others.
  struct Uses {
    uint32_t count = 0;
    uint32_t item = 0;
  };

  absl::Status SliceInputs() {
    const size_t ids = request_.ids.size();
    if (!request_.weights.empty() && request_.weights.size() != ids) {
      return InvalidArgument("expected {}, one per id, or none; got {}", Plural(ids, "weight"),
                             request_.weights.size());
    }
    size_t next_bag = 0;
    size_t next_id = 0;
    for (size_t i = 0; i < request_.features.size(); ++i) {
      const std::string_view name = request_.features[i];
      HOTROW_ASSIGN_OR_RETURN(const uint32_t input, schema_.FindInput(name, i));
      if (inputs_[input]) return InvalidArgument("feature {} is given twice", Quote(name));

      const size_t bags = request_.batch_sizes.empty()
                              ? request_.lengths.size() / request_.features.size()
                              : request_.batch_sizes[i];
      const auto lengths = request_.lengths.subspan(next_bag, bags);
      const size_t count = Total(lengths);
      if (count > ids - next_id) {
        return InvalidArgument("feature {}: its lengths add up to {}, but only {} of the {} remain",
                               Quote(name), count, ids - next_id, Plural(ids, "id"));
      }
      const bool weighted = !request_.weights.empty() && !IsSet(request_.unweighted, i);
      const bool is_unsigned = request_.all_ids_unsigned || IsSet(request_.unsigned_ids, i);
      inputs_[input] = {
          lengths, request_.ids.subspan(next_id, count),
          weighted ? request_.weights.subspan(next_id, count) : std::span<const float>(),
          is_unsigned ? IdType::kUnsigned : IdType::kSigned};
      requested_.insert(requested_.end(), schema_.inputs()[input].features.begin(),
                        schema_.inputs()[input].features.end());
      next_bag += bags;
      next_id += count;
    }
    if (next_id == ids) return absl::OkStatus();
    const std::string last =
        request_.features.empty() ? "" : ", ending with feature " + Quote(request_.features.back());
    return InvalidArgument("the lengths add up to {}{}, but the request has {}", next_id, last,
                           Plural(ids, "id"));
  }

  absl::Status AddDefaultTensors() {
    const auto is_grouped = [&](uint32_t feature) {
      return request_.batch_sizes.empty() && IsPooled(feature);
    };
    FeatureList group;
    std::ranges::copy_if(requested_, std::back_inserter(group), is_grouped);
    if (!group.empty()) HOTROW_RETURN_IF_ERROR(AddTensor(group));
    for (const uint32_t feature : requested_) {
      if (!is_grouped(feature)) HOTROW_RETURN_IF_ERROR(AddTensor({&feature, 1}));
    }
    return absl::OkStatus();
  }

  absl::Status AddRequestedTensors() {
    for (size_t i = 0; i < request_.outputs.size(); ++i) {
      const auto features = ResolveGroup(request_.outputs[i]);
      if (!features.ok()) return WithContext(fmt::format("output {}", i), features.status());
      HOTROW_RETURN_IF_ERROR(AddTensor(*features));
    }
    return absl::OkStatus();
  }

  absl::StatusOr<FeatureList> ResolveGroup(NameList group) const {
    std::vector<std::string_view> pooled;
    if (group.empty() && request_.implies_names) {
      for (const uint32_t feature : requested_) {
        if (IsPooled(feature)) pooled.emplace_back(schema_.features()[feature].name);
      }
      group = pooled;
    }
    if (group.empty()) return InvalidArgument("it names no features");
    FeatureList features;
    for (const std::string_view name : group) {
      HOTROW_ASSIGN_OR_RETURN(const uint32_t feature, schema_.FindFeature(name));
      features.push_back(feature);
      if (!inputs_[schema_.features()[feature].input]) {
        return InvalidArgument("feature {} is not among the request's features", Quote(name));
      }
      if (!IsPooled(feature) && group.size() > 1) {
        return InvalidArgument("feature {} is unpooled, so it must be alone", Quote(name));
      }
      if (RowsOf(feature) != RowsOf(features[0])) {
        return InvalidArgument("feature {} has {}, but {} has {}", Quote(name),
                               Plural(RowsOf(feature), "bag"), Quote(group[0]),
                               RowsOf(features[0]));
      }
    }
    return features;
  }

  absl::Status AddTensor(std::span<const uint32_t> features) {
    TensorView& tensor = plan_.tensors.emplace_back();
    tensor.rows = RowsOf(features[0]);
    tensor.features.reserve(features.size());
    size_t stride = 0;
    for (const uint32_t feature : features) {
      stride += RowBytesOf(*tensor.features.emplace_back(&schema_.features()[feature]));
    }
    tensor.range = {output_.Add(tensor.rows * stride), tensor.rows * stride};
    plan_.output_bytes += tensor.range.bytes;

    OutputColumns columns{tensor.range.offset, stride};
    for (const uint32_t feature : features) {
      HOTROW_RETURN_IF_ERROR(Fill(columns, schema_.features()[feature], uses_[feature]));
      columns.offset += RowBytesOf(schema_.features()[feature]);
    }
    return absl::OkStatus();
  }

  absl::Status Fill(const OutputColumns& columns, const Feature& feature, Uses& uses) {
    LookupPlan& plan = plan_.lookup_plan;
    if (++uses.count > kMaxUsesOfFeature) {
      return ResourceExhausted("the outputs name feature {} more than {} times",
                               Quote(feature.name), kMaxUsesOfFeature);
    }
    if (uses.count == 1) {
      uses.item = static_cast<uint32_t>(plan.items.size());
      return AddItem(columns, feature);
    }
    const PlannedItem& item = plan.items[uses.item];
    plan.copies.list.push_back({item.output, columns, item.output_rows(), item.row_bytes});
    return absl::OkStatus();
  }

  absl::Status AddItem(const OutputColumns& columns, const Feature& feature) {
    const TableSpec& table = schema_.TableOf(feature);
    const Jagged& input = *inputs_[feature.input];
    WorkItem item{.table = feature.table,
                  .output_type = request_.output_type,
                  .rows = input.ids,
                  .output = columns};
    if (table.settings.pooling == Pooling::kNone) {
      item.operation = Operation::kGather;
    } else {
      item.lengths = input.lengths;
      if (table.settings.pooling == Pooling::kMean) item.divisors = input.lengths;
      HOTROW_ASSIGN_OR_RETURN(item.weights,
                              WeightsFor(feature, table, input.ids.size(), input.weights));
    }
    plan_.lookup_plan.items.push_back({item, RowBytesOf(feature), &output_});
    plan_.sources.push_back({&feature, input.id_type, input.ids.size()});
    return absl::OkStatus();
  }

  size_t RowBytesOf(const Feature& feature) const {
    return schema_.TableOf(feature).dim * SizeOf(request_.output_type);
  }

  bool IsPooled(uint32_t feature) const {
    return schema_.TableOf(schema_.features()[feature]).settings.pooling != Pooling::kNone;
  }

  size_t RowsOf(uint32_t feature) const {
    const Jagged& input = *inputs_[schema_.features()[feature].input];
    return IsPooled(feature) ? input.lengths.size() : input.ids.size();
  }

  const RequestView& request_;
  const Schema& schema_;
  OutputBuffer& output_;
  // These are on the stack unless the model has unusually many features.
  absl::FixedArray<std::optional<Jagged>, kUsualFeatures> inputs_;  // Per input of the schema.
  absl::FixedArray<Uses, kUsualFeatures> uses_;                     // Per feature of the schema.
  FeatureList requested_;  // The features of the request's inputs.
  RequestPlan plan_;
};

bool IsSound(const WorkItem& item, std::span<const HeldSlice> held) {
  const size_t rows = item.rows.size();
  const bool sums = item.operation == Operation::kSum;
  return item.table < held.size() && AllKnown(item.rows, held[item.table].slice.rows) &&
         (sums ? Total(item.lengths) == rows : item.lengths.empty()) &&
         (item.weights.empty() || (sums && item.weights.size() == rows)) &&
         (item.divisors.empty() || item.divisors.size() == item.lengths.size());
}

}  // namespace

absl::StatusOr<RequestPlan> PlanRequest(const RequestView& request, const Schema& schema,
                                        const Limits& limits, OutputBuffer& output) {
  if (request.ids.size() > limits.max_request_ids) {
    return ResourceExhausted("the request has {} ids; limits.max_request_ids is {}",
                             request.ids.size(), limits.max_request_ids);
  }
  RequestView named = request;
  if (request.implies_names && request.features.empty()) named.features = schema.input_names();
  HOTROW_ASSIGN_OR_RETURN(RequestPlan plan, Planner(named, schema, output).Plan());
  if (plan.output_bytes > limits.max_response_size) {
    return ResourceExhausted("the reply would be {} bytes ({}); limits.max_response_size is {}",
                             plan.output_bytes, FormatSize(plan.output_bytes),
                             FormatSize(limits.max_response_size));
  }
  plan.lookup_plan.asks_every_rank = request.all_shards;
  return plan;
}

absl::StatusOr<RequestPlan> PlanPart(const PartView& part, std::span<const HeldSlice> held,
                                     const Limits& limits, OutputBuffer& output) {
  RequestPlan plan;
  plan.lookup_plan.items.reserve(part.items.size());
  plan.tensors.reserve(part.items.size());
  for (const WorkItem& item : part.items) {
    if (!IsSound(item, held)) {
      return InvalidArgument("item {} does not fit its table", &item - part.items.data());
    }
    PlannedItem planned{item, held[item.table].slice.columns * SizeOf(item.output_type), &output};
    planned.output = {output.Add(planned.output_bytes()), planned.row_bytes};
    plan.lookup_plan.items.push_back(planned);
    plan.tensors.push_back({.range = {planned.output.offset, planned.output_bytes()}});
    plan.output_bytes += planned.output_bytes();
  }
  // Partial sums are fp32, even for a 16-bit reply.
  if (const size_t most = std::min(2 * limits.max_response_size, kLargestResponse);
      plan.output_bytes > most) {
    return ResourceExhausted(
        "its part of the reply would be {}; limits.max_response_size allows {}",
        FormatSize(plan.output_bytes), FormatSize(most));
  }
  return plan;
}

}  // namespace hotrow
