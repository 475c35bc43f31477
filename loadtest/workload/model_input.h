// What a load test must know of a model to make requests that it will accept.

#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "hotrow/v1/embeddings.pb.h"

namespace hotrow::loadtest {

struct ModelInput {
  std::string name;
  uint64_t rows = 0;  // The ids below this are known to every table that it feeds.
  bool needs_weights = false;
  bool refuses_unknown_ids = false;
  bool keyed = false;   // Its ids are arbitrary keys, which the server does not tell.
  bool modulo = false;  // Some table takes its ids modulo the rows, so their sign matters.
};

// `name` may be empty if there is one model, and `version` 0 for its default.
absl::StatusOr<v1::Model> FindModel(const v1::DescribeResponse& description, std::string_view name,
                                    uint64_t version);

// In the server's order.
absl::StatusOr<std::vector<ModelInput>> InputsOf(const v1::Model& model);

absl::StatusOr<size_t> FindInput(std::span<const ModelInput> inputs, std::string_view name);

}  // namespace hotrow::loadtest
