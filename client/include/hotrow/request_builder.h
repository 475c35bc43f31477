// Puts a LookupRequest together, feature by feature.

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
  // `model` may be empty if the server has only one. Version 0 is the default one.
  explicit RequestBuilder(std::string model = "", uint64_t model_version = 0);

  // `weights` is empty, or has one for each id. No unsigned id is padding.
  RequestBuilder& Add(std::string feature, std::span<const uint32_t> lengths,
                      std::span<const int64_t> ids, std::span<const float> weights = {});
  RequestBuilder& AddUnsigned(std::string feature, std::span<const uint32_t> lengths,
                              std::span<const uint64_t> ids, std::span<const float> weights = {});
  RequestBuilder& Add(std::string feature, const std::vector<std::vector<int64_t>>& bags);

  // Asks for a tensor of these features, side by side, in place of the default ones. By default,
  // pooled features share one tensor only if all features have as many bags, so name the outputs if
  // that can vary.
  RequestBuilder& AddOutput(const std::vector<std::string>& features);

  RequestBuilder& SetDataType(v1::DataType dtype);

  // Fails if a feature's lists do not fit each other. The builder is of no further use.
  absl::StatusOr<v1::LookupRequest> Build();

 private:
  v1::LookupRequest request_;
  absl::Status status_;
};

}  // namespace hotrow::client
