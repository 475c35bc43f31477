// Builds a LookupRequest, one feature at a time. A RequestBuilder is not thread-safe.

#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "hotrow/v1/embeddings.pb.h"

namespace hotrow::client {

class RequestBuilder {
 public:
  // An empty `model` means the server's default model, or its only one. A `model_version` of 0
  // means the model's default version.
  explicit RequestBuilder(std::string model = "", uint64_t model_version = 0);

  // These add a feature. `lengths` has the number of ids in each bag, and `ids` has the bags' ids
  // end to end. `weights` is empty, or has one weight for each id. The signed id -1 is padding, but
  // no unsigned id is.
  RequestBuilder& Add(std::string feature, std::span<const uint32_t> lengths,
                      std::span<const int64_t> ids, std::span<const float> weights = {});
  RequestBuilder& AddUnsigned(std::string feature, std::span<const uint32_t> lengths,
                              std::span<const uint64_t> ids, std::span<const float> weights = {});
  RequestBuilder& Add(std::string feature, const std::vector<std::vector<int64_t>>& bags);

  // Asks for an output tensor that holds these features side by side. Naming any output replaces
  // the default outputs. By default, pooled features share one tensor only if all features have the
  // same number of bags, so name the outputs if that can vary.
  RequestBuilder& AddOutput(const std::vector<std::string>& features);

  RequestBuilder& SetDataType(v1::DataType dtype);

  // Returns the request, or fails if a feature's lengths, ids and weights do not match. The builder
  // must not be used afterwards.
  absl::StatusOr<v1::LookupRequest> Build();

 private:
  v1::LookupRequest request_;
  absl::Status status_;
};

}  // namespace hotrow::client
