#include "cli/bag_syntax.h"

#include <optional>
#include <string_view>
#include <vector>

#include "base/status.h"
#include "base/text.h"
#include "base/units.h"
#include "hotrow/request_builder.h"
#include "loadtest/workload/id_parser.h"

namespace hotrow::cli {
namespace {

// One feature's part of a request.
struct TypedBags {
  absl::Status Add(std::string_view bag) {
    const auto entries = Trim(bag).empty() ? std::vector<std::string_view>() : Split(bag, ',');
    lengths.push_back(static_cast<uint32_t>(entries.size()));
    for (const std::string_view entry : entries) {
      const std::vector<std::string_view> parts = Split(Trim(entry), ':');
      const std::optional<int64_t> id = numbers.Parse(parts[0]);
      const auto weight = parts.size() == 1 ? 1.0F : ParseNumber<float>(parts[1]);
      if (!id || !weight || parts.size() > 2) {
        return InvalidArgument("{} is not ID or ID:WEIGHT", Quote(entry));
      }
      ids.push_back(*id);
      weights.push_back(*weight);
    }
    return numbers.CheckOneType();
  }

  loadtest::IdParser numbers;
  std::vector<uint32_t> lengths;
  std::vector<int64_t> ids;
  std::vector<float> weights;
};

}  // namespace

absl::StatusOr<v1::LookupRequest> ParseBags(std::span<const std::string> arguments) {
  client::RequestBuilder builder;
  for (const std::string_view argument : arguments) {
    const size_t equals = argument.rfind('=');
    if (equals == std::string_view::npos) {
      return InvalidArgument("{} is not FEATURE=IDS, such as clicked=1,2/3", Quote(argument));
    }
    const std::string name(argument.substr(0, equals));
    const std::string_view text = argument.substr(equals + 1);
    TypedBags bags;
    for (const std::string_view bag : Split(text, '/')) {
      HOTROW_RETURN_IF_ERROR(WithContext("feature " + Quote(name), bags.Add(bag)));
    }
    if (text.find(':') == std::string_view::npos) bags.weights.clear();
    if (bags.numbers.type() == IdType::kUnsigned) {
      builder.AddUnsigned(name, bags.lengths,
                          std::vector<uint64_t>(bags.ids.begin(), bags.ids.end()), bags.weights);
    } else {
      builder.Add(name, bags.lengths, bags.ids, bags.weights);
    }
  }
  return builder.Build();
}

}  // namespace hotrow::cli
