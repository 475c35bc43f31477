#include "hotrow/tensor_reader.h"

#include "client/tensor_values.h"

namespace hotrow::client {

TensorReader::TensorReader(const v1::Tensor& tensor) : tensor_(&tensor) {
  for (const uint32_t dim : tensor.dims()) first_columns_.push_back(width() + dim);
}

absl::StatusOr<TensorReader> TensorReader::Open(const v1::Tensor& tensor) {
  if (!IsFloat(tensor.dtype())) {
    return absl::DataLossError("the server sent rows that are not of a float type");
  }
  TensorReader reader(tensor);
  const size_t row_bytes = reader.width() * ValueBytes(tensor.dtype());
  const size_t bytes = tensor.data().size();
  if (tensor.dims_size() != tensor.features_size() || row_bytes == 0 || bytes % row_bytes != 0 ||
      bytes / row_bytes != tensor.rows()) {
    return absl::DataLossError("the server sent a tensor whose data does not fit its shape");
  }
  return reader;
}

std::vector<float> TensorReader::Read(int feature, size_t row) const {
  size_t position = row * width() + first_columns_[feature];
  std::vector<float> values(tensor_->dims(feature));
  for (float& value : values) value = FloatAt(tensor_->data(), tensor_->dtype(), position++);
  return values;
}

}  // namespace hotrow::client
