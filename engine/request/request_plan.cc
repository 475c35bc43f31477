#include "engine/request/request_plan.h"

#include <algorithm>
#include <utility>

#include "absl/container/inlined_vector.h"
#include "base/status.h"
#include "base/text.h"
#include "engine/request/graph_feed.h"
#include "engine/request/position_map.h"
#include "engine/request/request_bags.h"
#include "engine/request/resolve_ids.h"

namespace hotrow {
namespace {

using FeatureList = absl::InlinedVector<uint32_t, kUsualFeatures>;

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

class Planner {
 public:
  Planner(const RequestView& request, const Schema& schema, OutputBuffer& output)
      : request_(request),
        schema_(schema),
        output_(output),
        inputs_(request, schema),
        uses_(schema.features().size(), request.features.size()) {
    plan_.lookup_plan.copies.buffer = plan_.repeats.buffer = &output;
  }

  // `graph` is null unless the request is for scores.
  absl::StatusOr<RequestPlan> Plan(const DenseSignature* graph) && {
    HOTROW_RETURN_IF_ERROR(inputs_.Slice(request_, schema_));
    for (const uint32_t input : inputs_.order()) {
      const std::vector<uint32_t>& features = schema_.inputs()[input].features;
      requested_.insert(requested_.end(), features.begin(), features.end());
    }
    plan_.lookup_plan.items.reserve(requested_.size());
    plan_.sources.reserve(requested_.size());
    if (graph != nullptr) {
      HOTROW_RETURN_IF_ERROR(AddGraphInputs(*graph));
    } else {
      HOTROW_RETURN_IF_ERROR(request_.outputs.empty() ? AddDefaultTensors()
                                                      : AddRequestedTensors());
    }
    return std::move(plan_);
  }

 private:
  // How often the tensors so far include a feature. It is looked up for the first, and copied to
  // the others.
  struct Uses {
    uint32_t count = 0;
    uint32_t item = 0;
  };

  absl::Status AddGraphInputs(const DenseSignature& graph) {
    HOTROW_ASSIGN_OR_RETURN(plan_.feed, PlanFeed(graph, schema_, inputs_, *request_.dense));
    for (size_t i = 0; i < graph.inputs.size(); ++i) {
      const GraphInput& input = graph.inputs[i];
      const GraphFeed::Tensor& tensor = plan_.feed.tensors[i];
      if (input.source != GraphInput::Source::kRows) {
        plan_.output_bytes += tensor.bytes;
      } else {
        HOTROW_RETURN_IF_ERROR(
            AddTensor(input.features, tensor.bytes / sizeof(float) / input.width));
      }
    }
    return absl::OkStatus();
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
      if (pooled.empty()) return InvalidArgument("the request has no pooled feature");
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
    return AddTensor(features, RowsOf(features[0]));
  }

  // A feature that has fewer rows than the tensor is repeated to fill it.
  absl::Status AddTensor(std::span<const uint32_t> features, size_t rows) {
    TensorView& tensor = plan_.tensors.emplace_back();
    tensor.rows = rows;
    tensor.features.reserve(features.size());
    size_t stride = 0;
    for (const uint32_t feature : features) {
      stride += RowBytesOf(*tensor.features.emplace_back(&schema_.features()[feature]));
    }
    tensor.range = {output_.Add(tensor.rows * stride), tensor.rows * stride};
    plan_.output_bytes += tensor.range.bytes;

    OutputColumns columns{tensor.range.offset, stride};
    for (const uint32_t feature : features) {
      if (rows == 0 && RowsOf(feature) > 0) continue;
      HOTROW_RETURN_IF_ERROR(Fill(columns, rows, schema_.features()[feature], uses_[feature]));
      columns.offset += RowBytesOf(schema_.features()[feature]);
    }
    return absl::OkStatus();
  }

  absl::Status Fill(OutputColumns columns, size_t rows, const Feature& feature, Uses& uses) {
    LookupPlan& plan = plan_.lookup_plan;
    if (++uses.count > kMaxUsesOfFeature) {
      return ResourceExhausted("the outputs name feature {} more than {} times",
                               Quote(feature.name), kMaxUsesOfFeature);
    }
    const bool is_first_use = uses.count == 1;
    if (is_first_use) {
      uses.item = static_cast<uint32_t>(plan.items.size());
      HOTROW_RETURN_IF_ERROR(AddItem(columns, feature));
    }
    const PlannedItem& item = plan.items[uses.item];
    const size_t own_rows = item.output_rows();
    if (own_rows == rows) {
      if (!is_first_use) plan.copies.list.push_back({item.output, columns, rows, item.row_bytes});
      return absl::OkStatus();
    }
    // It is one bag: a pooled row, or the adjacent rows of a feature that is alone in its tensor.
    const size_t in_place = is_first_use ? 1 : 0;
    columns.stride *= own_rows;
    columns.offset += in_place * columns.stride;
    plan_.repeats.list.push_back(
        {{item.output.offset, 0}, columns, rows / own_rows - in_place, item.output_bytes()});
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
  RequestBags inputs_;
  PositionMap<Uses> uses_;  // Per feature of the schema.
  FeatureList requested_;   // The features of the request's inputs.
  RequestPlan plan_;
};

bool IsSound(const WorkItem& item, std::span<const HeldSlice> held) {
  const size_t rows = item.rows.size();
  const bool sums = item.operation == Operation::kSum;
  if (item.table >= held.size()) return false;
  const Slice& slice = held[item.table].slice;
  return (slice.by_key || AllKnown(item.rows, slice.rows)) &&
         (sums ? Total(item.lengths) == rows : item.lengths.empty()) &&
         (item.weights.empty() || (sums && item.weights.size() == rows)) &&
         (item.divisors.empty() || item.divisors.size() == item.lengths.size());
}

}  // namespace

absl::Status CheckIdCount(size_t ids, const Limits& limits) {
  if (ids <= limits.max_request_ids) return absl::OkStatus();
  return ResourceExhausted("the request has {} ids; limits.max_request_ids is {}", ids,
                           limits.max_request_ids);
}

absl::StatusOr<RequestPlan> PlanRequest(const RequestView& request, const ModelVersion& version,
                                        const Limits& limits, OutputBuffer& output) {
  const Schema& schema = version.schema;
  if (request.dense) HOTROW_RETURN_IF_ERROR(CheckCanScore(version, request.score_names));
  HOTROW_RETURN_IF_ERROR(CheckIdCount(request.ids.size(), limits));
  RequestView named = request;
  if (request.implies_names && request.features.empty()) named.features = schema.input_names();
  HOTROW_ASSIGN_OR_RETURN(
      RequestPlan plan,
      Planner(named, schema, output).Plan(request.dense ? &version.dense->signature : nullptr));
  if (plan.output_bytes > limits.max_response_size) {
    return ResourceExhausted("the {} would be {} bytes ({}); limits.max_response_size is {}",
                             request.dense ? "dense half's inputs" : "reply", plan.output_bytes,
                             FormatSize(plan.output_bytes), FormatSize(limits.max_response_size));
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
    planned.tag = static_cast<uint32_t>(plan.tensors.size());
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
