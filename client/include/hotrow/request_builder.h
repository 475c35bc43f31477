// Builds a LookupRequest or a ScoreRequest, one input at a time. A RequestBuilder is not
// thread-safe.

#pragma once

#include <cstddef>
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

  // These add a dense input, for a score. Its values are in row-major order. The last takes any of
  // the protocol's types, such as float16, as little-endian bytes.
  using Shape = std::vector<int64_t>;
  RequestBuilder& AddDense(std::string name, const Shape& shape, std::span<const float> values);
  RequestBuilder& AddDense(std::string name, const Shape& shape, std::span<const int64_t> values);
  RequestBuilder& AddDense(std::string name, const Shape& shape, std::span<const int32_t> values);
  RequestBuilder& AddDense(std::string name, const Shape& shape, std::span<const bool> values);
  RequestBuilder& AddDense(std::string name, const Shape& shape, v1::DataType dtype,
                           std::span<const std::byte> data);

  // These return the request. They fail if a feature's lengths, ids and weights do not match, if a
  // dense input's values do not fit its shape, or if something was set that only the other kind of
  // request has. The builder must not be used afterwards.
  absl::StatusOr<v1::LookupRequest> Build();
  absl::StatusOr<v1::ScoreRequest> BuildScore();

 private:
  v1::LookupRequest TakeSparse();

  v1::LookupRequest request_;
  google::protobuf::RepeatedPtrField<v1::NamedTensor> dense_;
  absl::Status status_;
};

}  // namespace hotrow::client
