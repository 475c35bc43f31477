// Reads the values of a reply's tensor as fp32, whatever their type. A TensorReader is immutable,
// and so thread-safe.

#pragma once

#include <cstddef>
#include <vector>

#include "absl/status/statusor.h"
#include "hotrow/v1/embeddings.pb.h"

namespace hotrow::client {

class TensorReader {
 public:
  // Fails unless the tensor's data fits its shape. `tensor` must outlive the reader.
  static absl::StatusOr<TensorReader> Open(const v1::Tensor& tensor);

  size_t width() const { return first_columns_.back(); }

  // Returns one row of the feature at position `feature` in the tensor.
  std::vector<float> Read(int feature, size_t row) const;

 private:
  explicit TensorReader(const v1::Tensor& tensor);

  const v1::Tensor* tensor_;
  // Each feature's first column, followed by the total width.
  std::vector<size_t> first_columns_ = {0};
};

}  // namespace hotrow::client
