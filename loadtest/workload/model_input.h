// Extracts from a server's description what a load test needs in order to build valid requests. The
// functions are thread-safe.

#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "hotrow/v1/embeddings.pb.h"

namespace hotrow::loadtest {

inline constexpr int64_t kEqualBags = -1;

// A feature name that requests use. It may feed several tables.
struct ModelInput {
  std::string name;
  uint64_t rows = 0;  // Every table that the input feeds accepts the ids below this.
  bool needs_weights = false;
  bool refuses_unknown_ids = false;
  bool keyed = false;   // Its ids are arbitrary keys, which the server does not list.
  bool modulo = false;  // Some table takes its ids modulo the rows, so their sign matters.
  bool unused = false;  // Requests are scores, and the dense half does not need it.
  // How many ids each bag must have: kEqualBags for any one number, or 0 if they may differ.
  int64_t bag_length = 0;
};

// Finds a loaded version of a model. An empty `name` means the server's default model, or its only
// one, and a `version` of 0 means the model's default version.
absl::StatusOr<v1::Model> FindModel(const v1::DescribeResponse& description, std::string_view name,
                                    uint64_t version);

// Returns the model's inputs, in the server's order.
absl::StatusOr<std::vector<ModelInput>> InputsOf(const v1::Model& model);

// Returns the same inputs, with what a score needs of each. Fails if the server cannot score.
absl::StatusOr<std::vector<ModelInput>> InputsForScores(const v1::Model& model);

// Returns the index of the input called `name`.
absl::StatusOr<size_t> FindInput(std::span<const ModelInput> inputs, std::string_view name);

}  // namespace hotrow::loadtest
