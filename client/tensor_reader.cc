#include "client/tensor_reader.h"

#include "base/status.h"
#include "proto/wire_enums.h"
#include "tables/row_codec.h"

namespace hotrow::client {

TensorReader::TensorReader(const v1::Tensor& tensor, OutputType type)
    : tensor_(&tensor), type_(type) {
  for (const uint32_t dim : tensor.dims()) first_columns_.push_back(width() + dim);
}

absl::StatusOr<TensorReader> TensorReader::Open(const v1::Tensor& tensor) {
  HOTROW_ASSIGN_OR_RETURN(const OutputType type, FromWire(tensor.dtype()));
  TensorReader reader(tensor, type);
  const size_t row_bytes = reader.width() * SizeOf(type);
  const size_t bytes = tensor.data().size();
  if (tensor.dims_size() != tensor.features_size() || row_bytes == 0 || bytes % row_bytes != 0 ||
      bytes / row_bytes != tensor.rows()) {
    return DataLoss("the server sent a tensor whose data does not fit its shape");
  }
  return reader;
}

std::vector<float> TensorReader::Read(int feature, size_t row) const {
  const uint32_t dim = tensor_->dims(feature);
  const auto* data = reinterpret_cast<const std::byte*>(tensor_->data().data());
  std::vector<float> values(dim);
  DecodeRow({PrecisionOf(type_), dim},
            data + (row * width() + first_columns_[feature]) * SizeOf(type_), values);
  return values;
}

}  // namespace hotrow::client
