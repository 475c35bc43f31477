// Jagged ids as they are typed on a command line: `clicked=1,2/7:0.5/` is three bags, [1, 2], [7]
// with weight 0.5, and an empty one.

#pragma once

#include <span>
#include <string>

#include "absl/status/statusor.h"
#include "hotrow/v1/embeddings.pb.h"

namespace hotrow::cli {

// Sets the request's features, lengths and ids; its weights if any id has one (the others get 1);
// and its batch sizes if the features differ in them.
absl::StatusOr<v1::LookupRequest> ParseBags(std::span<const std::string> arguments);

}  // namespace hotrow::cli
