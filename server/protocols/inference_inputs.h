// Reads the input tensors of a ModelInferRequest, whether raw or typed, as a lookup's lists.

#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "engine/request/lookup.h"
#include "inference/open_inference.pb.h"

namespace hotrow {

class InferenceInputs {
 public:
  // Call this once. The lists that it sets in `view` point into `request`, or into this object if
  // they had to be converted.
  absl::Status Read(const inference::ModelInferRequest& request, RequestView& view);

 private:
  std::vector<int64_t> ids_;
  std::vector<uint32_t> lengths_;
  std::vector<uint32_t> batch_sizes_;
  std::vector<float> weights_;
  std::vector<std::string_view> features_;
};

}  // namespace hotrow
