#include "engine/request/request_plan.h"

#include <algorithm>
#include <numeric>
#include <optional>
#include <utility>

#include "base/bits.h"
#include "base/status.h"
#include "base/text.h"
#include "engine/request/resolve_ids.h"

namespace hotrow {
namespace {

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
  Planner(const RequestView& request, const Schema& schema)
      : request_(request),
        schema_(schema),
        inputs_(schema.inputs().size()),
        lookups_(schema.features().size()) {}

  absl::StatusOr<RequestPlan> Plan() && {
    HOTROW_RETURN_IF_ERROR(CheckBagCounts(request_));
    const size_t features = request_.features.size();
    HOTROW_RETURN_IF_ERROR(CheckPerFeature("unsigned_ids", request_.unsigned_ids, features));
    HOTROW_RETURN_IF_ERROR(CheckPerFeature("unweighted", request_.unweighted, features));
    HOTROW_RETURN_IF_ERROR(SliceInputs());
    HOTROW_RETURN_IF_ERROR(request_.outputs.empty() ? AddDefaultTensors() : AddRequestedTensors());
    return std::move(plan_);
  }

 private:
  using FeatureLookup = LookupPlan::FeatureLookup;
  using Section = LookupPlan::Section;

  struct LookupPosition {
    size_t section;
    size_t lookup;
  };

  absl::Status SliceInputs() {
    const size_t ids = request_.ids.size();
    if (!request_.weights.empty() && request_.weights.size() != ids) {
      return InvalidArgument("expected {}, one per id, or none; got {}", Plural(ids, "weight"),
                             request_.weights.size());
    }
    requested_.reserve(inputs_.size());
    size_t next_bag = 0;
    size_t next_id = 0;
    for (size_t i = 0; i < request_.features.size(); ++i) {
      const std::string_view name = request_.features[i];
      HOTROW_ASSIGN_OR_RETURN(const uint32_t input, schema_.FindInput(name));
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
    auto alone = requested_.begin();
    if (request_.batch_sizes.empty()) {
      alone = std::stable_partition(requested_.begin(), requested_.end(),
                                    [&](uint32_t feature) { return IsPooled(feature); });
      if (alone != requested_.begin()) {
        HOTROW_RETURN_IF_ERROR(AddTensor({requested_.begin(), alone}));
      }
    }
    for (; alone != requested_.end(); ++alone) HOTROW_RETURN_IF_ERROR(AddTensor({alone, 1}));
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

  absl::StatusOr<std::vector<uint32_t>> ResolveGroup(NameList group) const {
    std::vector<std::string_view> pooled;
    if (group.empty() && request_.implies_names) {
      for (const uint32_t feature : requested_) {
        if (IsPooled(feature)) pooled.emplace_back(schema_.features()[feature].name);
      }
      group = pooled;
    }
    if (group.empty()) return InvalidArgument("it names no features");
    std::vector<uint32_t> features;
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
    const auto index = static_cast<uint32_t>(plan_.tensors.size());
    const size_t section = SectionFor(features[0]);
    std::vector<FeatureLookup>& lookups = lookup_plan().sections[section].lookups;
    if (lookups.empty()) lookups.reserve(features.size());
    TensorView tensor{.rows = RowsOf(features[0])};
    tensor.features.reserve(features.size());

    size_t row_bytes = 0;
    for (const uint32_t feature : features) {
      if (!lookups_[feature]) {
        lookups_[feature] = {section, lookups.size()};
        HOTROW_ASSIGN_OR_RETURN(lookups.emplace_back(), NewLookup(schema_.features()[feature]));
      }
      FeatureLookup& lookup = lookups[lookups_[feature]->lookup];
      if (lookup.destinations.size() == kMaxUsesOfFeature) {
        return ResourceExhausted("the outputs name feature {} more than {} times",
                                 Quote(lookup.feature->name), kMaxUsesOfFeature);
      }
      lookup.destinations.push_back({index, row_bytes});
      row_bytes += lookup.row_bytes;
      tensor.features.push_back(lookup.feature);
    }
    lookup_plan().output_bytes += tensor.rows * row_bytes;
    lookup_plan().sections[section].tensors.push_back(index);
    lookup_plan().row_bytes.push_back(row_bytes);
    plan_.tensors.push_back(std::move(tensor));
    return absl::OkStatus();
  }

  size_t SectionFor(uint32_t feature) {
    if (lookups_[feature]) return lookups_[feature]->section;
    const size_t rows = RowsOf(feature);
    const auto shared = std::ranges::find_if(lookup_plan().sections, [&](const Section& section) {
      return section.rows == rows && section.lookups[0].item.operation == Operation::kSum;
    });
    if (IsPooled(feature) && shared != lookup_plan().sections.end())
      return shared - lookup_plan().sections.begin();
    lookup_plan().sections.push_back({rows});
    return lookup_plan().sections.size() - 1;
  }

  absl::StatusOr<FeatureLookup> NewLookup(const Feature& feature) const {
    const TableSpec& table = schema_.TableOf(feature);
    const Jagged& input = *inputs_[feature.input];
    WorkItem item{.table = feature.table, .output_type = request_.output_type, .rows = input.ids};
    if (table.settings.pooling == Pooling::kNone) {
      item.operation = Operation::kGather;
    } else {
      item.lengths = input.lengths;
      if (table.settings.pooling == Pooling::kMean) item.divisors = input.lengths;
      HOTROW_ASSIGN_OR_RETURN(item.weights,
                              WeightsFor(feature, table, input.ids.size(), input.weights));
    }
    return FeatureLookup{&feature, item,          table.dim * SizeOf(item.output_type),
                         {},       input.id_type, input.ids.size()};
  }

  LookupPlan& lookup_plan() { return plan_.lookup_plan; }

  bool IsPooled(uint32_t feature) const {
    return schema_.TableOf(schema_.features()[feature]).settings.pooling != Pooling::kNone;
  }

  size_t RowsOf(uint32_t feature) const {
    const Jagged& input = *inputs_[schema_.features()[feature].input];
    return IsPooled(feature) ? input.lengths.size() : input.ids.size();
  }

  const RequestView& request_;
  const Schema& schema_;
  std::vector<std::optional<Jagged>> inputs_;           // Per input of the schema.
  std::vector<std::optional<LookupPosition>> lookups_;  // Per feature of the schema.
  std::vector<uint32_t> requested_;                     // The features of the request's inputs.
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
                                        const Limits& limits) {
  if (request.ids.size() > limits.max_request_ids) {
    return ResourceExhausted("the request has {} ids; limits.max_request_ids is {}",
                             request.ids.size(), limits.max_request_ids);
  }
  RequestView named = request;
  if (request.implies_names && request.features.empty()) named.features = schema.input_names();
  HOTROW_ASSIGN_OR_RETURN(RequestPlan plan, Planner(named, schema).Plan());
  if (plan.lookup_plan.output_bytes > limits.max_response_size) {
    return ResourceExhausted("the reply would be {} bytes ({}); limits.max_response_size is {}",
                             plan.lookup_plan.output_bytes,
                             FormatSize(plan.lookup_plan.output_bytes),
                             FormatSize(limits.max_response_size));
  }
  plan.lookup_plan.asks_every_rank = request.all_shards;
  return plan;
}

absl::StatusOr<RequestPlan> PlanPart(const PartView& part, std::span<const HeldSlice> held,
                                     const Limits& limits) {
  RequestPlan plan;
  plan.lookup_plan.sections.reserve(part.items.size());
  plan.tensors.resize(part.items.size());
  for (const WorkItem& item : part.items) {
    if (!IsSound(item, held)) {
      return InvalidArgument("item {} does not fit its table", &item - part.items.data());
    }
    plan.lookup_plan.AddWithOwnTensor(item, held[item.table].slice.columns);
  }
  // Partial sums are fp32, even for a 16-bit reply.
  if (const size_t most = std::min(2 * limits.max_response_size, kLargestResponse);
      plan.lookup_plan.output_bytes > most) {
    return ResourceExhausted(
        "its part of the reply would be {}; limits.max_response_size allows {}",
        FormatSize(plan.lookup_plan.output_bytes), FormatSize(most));
  }
  return plan;
}

}  // namespace hotrow
