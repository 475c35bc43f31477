// Reads the numbers of a reply's tensor as fp32, whatever their type.

#pragma once

#include <cstddef>
#include <vector>

#include "absl/status/statusor.h"
#include "hotrow/v1/embeddings.pb.h"
#include "kernels/work_item.h"

namespace hotrow::client {

class TensorReader {
 public:
  // Fails unless the tensor's data fits its shape. `tensor` must outlive the reader.
  static absl::StatusOr<TensorReader> Open(const v1::Tensor& tensor);

  OutputType type() const { return type_; }
  size_t width() const { return first_columns_.back(); }

  // The columns of the tensor's `feature`th feature in one row.
  std::vector<float> Read(int feature, size_t row) const;

 private:
  TensorReader(const v1::Tensor& tensor, OutputType type);

  const v1::Tensor* tensor_;
  OutputType type_;
  std::vector<size_t> first_columns_ = {0};  // Per feature, and then the width.
};

}  // namespace hotrow::client
