#include "tables/table_source.h"

#include <cassert>
#include <cstring>
#include <memory>
#include <utility>
#include <vector>

#include "base/status.h"
#include "base/text.h"
#include "tables/row_codec.h"

namespace hotrow {
namespace {

absl::StatusOr<std::optional<Precision>> StoredPrecision(const StoredTensor& tensor) {
  if (tensor.dtype == "F64") return std::nullopt;
  if (tensor.dtype == "F32") return Precision::kFp32;
  if (tensor.dtype == "F16") return Precision::kFp16;
  if (tensor.dtype == "BF16") return Precision::kBf16;
  return InvalidArgument("tensor {} holds {}; tables are read from F64, F32, F16 or BF16",
                         Quote(tensor.name), tensor.dtype);
}

absl::Status CheckShape(const StoredTensor& tensor) {
  const auto& shape = tensor.shape;
  if (shape.size() != 2) {
    return InvalidArgument("tensor {} has {}; a table has 2", Quote(tensor.name),
                           Plural(shape.size(), "dimension"));
  }
  if (shape[0] == 0 || shape[1] == 0 || shape[1] > kMaxDim) {
    return InvalidArgument("tensor {} is {} x {}; a table has at least 1 row and 1 to {} columns",
                           Quote(tensor.name), shape[0], shape[1], kMaxDim);
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<TableSource> TableSource::Create(FoundTable table,
                                                std::optional<Precision> precision) {
  TableSource source;
  if (table.packed) {
    source.stored_precision_ = table.packed->precision;
  } else {
    HOTROW_RETURN_IF_ERROR(CheckShape(table.tensor));
    HOTROW_ASSIGN_OR_RETURN(source.stored_precision_, StoredPrecision(table.tensor));
  }
  source.format_ = {
      precision.value_or(source.stored_precision_.value_or(Precision::kFp32)),
      table.packed ? table.packed->dim : static_cast<uint32_t>(table.tensor.shape[1])};
  source.table_ = std::move(table);
  return source;
}

absl::Status TableSource::Read(RowRange range, std::byte* out) const {
  assert(range.first + range.count <= rows());
  const size_t row_bytes = stored_row_bytes();
  const size_t stride = format_.stride();
  const size_t stored_bytes = range.count * row_bytes;
  const uint64_t offset = tensor().offset + range.first * row_bytes;
  if (!needs_converting() && row_bytes == stride) {
    return tensor().file->Read(offset, {out, stored_bytes});
  }

  const auto stored = std::make_unique_for_overwrite<std::byte[]>(stored_bytes);
  HOTROW_RETURN_IF_ERROR(tensor().file->Read(offset, {stored.get(), stored_bytes}));
  std::vector<float> values(format_.dim);
  for (uint64_t i = 0; i < range.count; ++i) {
    if (auto status = Convert(&stored[i * row_bytes], values, out + i * stride); !status.ok()) {
      return Within(fmt::format("table {}, row {}", Quote(name()), range.first + i), status);
    }
  }
  return absl::OkStatus();
}

absl::Status TableSource::Convert(const std::byte* stored, std::span<float> values,
                                  std::byte* out) const {
  if (!needs_converting()) {
    std::memcpy(out, stored, format_.size());
    std::memset(out + format_.size(), 0, format_.stride() - format_.size());
    return absl::OkStatus();
  }
  if (stored_precision_) {
    DecodeRow({*stored_precision_, format_.dim}, stored, values);
  } else {
    for (size_t i = 0; i < values.size(); ++i) {
      values[i] = static_cast<float>(LoadUnaligned<double>(stored + i * sizeof(double)));
    }
  }
  return EncodeRow(format_, values, out);
}

}  // namespace hotrow
