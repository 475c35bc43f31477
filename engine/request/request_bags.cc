#include "engine/request/request_bags.h"

#include <string>

#include "base/bits.h"
#include "base/status.h"
#include "base/text.h"

namespace hotrow {
namespace {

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

absl::Status CheckLists(const RequestView& request) {
  const size_t features = request.features.size();
  HOTROW_RETURN_IF_ERROR(CheckBagCounts(request));
  HOTROW_RETURN_IF_ERROR(CheckPerFeature("unsigned_ids", request.unsigned_ids, features));
  return CheckPerFeature("unweighted", request.unweighted, features);
}

}  // namespace

absl::Status RequestBags::Slice(const RequestView& request, const Schema& schema) {
  HOTROW_RETURN_IF_ERROR(CheckLists(request));
  const size_t ids = request.ids.size();
  if (!request.weights.empty() && request.weights.size() != ids) {
    return InvalidArgument("expected {}, one per id, or none; got {}", Plural(ids, "weight"),
                           request.weights.size());
  }
  size_t next_bag = 0;
  size_t next_id = 0;
  for (size_t i = 0; i < request.features.size(); ++i) {
    const std::string_view name = request.features[i];
    HOTROW_ASSIGN_OR_RETURN(const uint32_t input, schema.FindInput(name, i));
    if (inputs_[input]) return InvalidArgument("feature {} is given twice", Quote(name));

    const size_t bags = request.batch_sizes.empty()
                            ? request.lengths.size() / request.features.size()
                            : request.batch_sizes[i];
    const auto lengths = request.lengths.subspan(next_bag, bags);
    const size_t count = Total(lengths);
    if (count > ids - next_id) {
      return InvalidArgument("feature {}: its lengths add up to {}, but only {} of the {} remain",
                             Quote(name), count, ids - next_id, Plural(ids, "id"));
    }
    const bool weighted = !request.weights.empty() && !IsSet(request.unweighted, i);
    const bool is_unsigned = request.all_ids_unsigned || IsSet(request.unsigned_ids, i);
    inputs_[input] = {lengths, request.ids.subspan(next_id, count),
                      weighted ? request.weights.subspan(next_id, count) : std::span<const float>(),
                      is_unsigned ? IdType::kUnsigned : IdType::kSigned};
    order_.push_back(input);
    next_bag += bags;
    next_id += count;
  }
  if (next_id == ids) return absl::OkStatus();
  const std::string last =
      request.features.empty() ? "" : ", ending with feature " + Quote(request.features.back());
  return InvalidArgument("the lengths add up to {}{}, but the request has {}", next_id, last,
                         Plural(ids, "id"));
}

}  // namespace hotrow
