#include "cli/bag_syntax.h"

#include <algorithm>
#include <string_view>

#include "base/status.h"
#include "base/text.h"
#include "base/units.h"

namespace hotrow::cli {
namespace {

absl::Status AddBag(std::string_view bag, v1::LookupRequest& request) {
  const auto entries = Trim(bag).empty() ? std::vector<std::string_view>() : Split(bag, ',');
  request.add_lengths(static_cast<uint32_t>(entries.size()));
  for (const std::string_view entry : entries) {
    const std::vector<std::string_view> parts = Split(Trim(entry), ':');
    const auto id = ParseNumber<int64_t>(parts[0]);
    const auto weight = parts.size() == 1 ? 1.0F : ParseNumber<float>(parts[1]);
    if (!id || !weight || parts.size() > 2) {
      return InvalidArgument("{} is not ID or ID:WEIGHT", Quote(entry));
    }
    request.add_ids(*id);
    request.add_weights(*weight);
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<v1::LookupRequest> ParseBags(std::span<const std::string> arguments) {
  v1::LookupRequest request;
  bool weighted = false;
  for (const std::string_view argument : arguments) {
    const size_t equals = argument.rfind('=');
    if (equals == std::string_view::npos) {
      return InvalidArgument("{} is not FEATURE=IDS, such as clicked=1,2/3", Quote(argument));
    }
    const std::string_view name = argument.substr(0, equals);
    const std::vector<std::string_view> bags = Split(argument.substr(equals + 1), '/');
    weighted |= argument.find(':', equals) != std::string_view::npos;
    request.add_features(std::string(name));
    request.add_batch_sizes(static_cast<uint32_t>(bags.size()));
    for (const std::string_view bag : bags) {
      HOTROW_RETURN_IF_ERROR(Within("feature " + Quote(name), AddBag(bag, request)));
    }
  }
  if (!weighted) request.clear_weights();
  const auto& sizes = request.batch_sizes();
  if (std::adjacent_find(sizes.begin(), sizes.end(), std::not_equal_to()) == sizes.end()) {
    request.clear_batch_sizes();
  }
  return request;
}

}  // namespace hotrow::cli
