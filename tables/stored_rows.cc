#include "tables/stored_rows.h"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "base/enum_names.h"
#include "base/status.h"
#include "base/text.h"
#include "tables/row_codec.h"
#include "tables/small_float.h"

namespace hotrow {
namespace {

// FBGEMM's table-batched embedding (TBE) pads its rows to a multiple of at most this many bytes.
constexpr size_t kTbeAlignment = 16;

// Returns how many bytes of a tensor's row hold its scale and bias.
size_t ScaleBiasBytes(const ForeignFormat& format) {
  if (!IsInteger(format.precision) || format.layout == ForeignLayout::kSplit) return 0;
  return format.layout == ForeignLayout::kFusedFp32 ? 2 * sizeof(float) : sizeof(ScaleBias);
}

// Writes every `step`th row of a tensor to `out`, `stride` apart.
absl::Status GatherRows(const StoredTensor& tensor, uint64_t first, uint64_t step, uint64_t count,
                        std::byte* out, size_t stride) {
  const uint64_t rows = tensor.shape[0];
  // A row of a column-major tensor is in one piece per column.
  const uint64_t runs = tensor.column_major ? tensor.shape.back() : 1;
  const size_t run_bytes = tensor.bytes / rows / runs;
  std::vector<std::byte> span(((count - 1) * step + 1) * run_bytes);
  for (uint64_t run = 0; run < runs; ++run) {
    HOTROW_RETURN_IF_ERROR(
        tensor.file->Read(tensor.offset + (run * rows + first) * run_bytes, span));
    for (uint64_t i = 0; i < count; ++i) {
      std::memcpy(out + i * stride + run * run_bytes, &span[i * step * run_bytes], run_bytes);
    }
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<StoredRows> StoredRows::Open(const FoundTable& table) {
  StoredRows rows;
  rows.tensor_ = table.tensor;
  if (table.packed) {
    rows.format_ = *table.packed;
    return rows;
  }
  const std::vector<uint64_t>& shape = table.tensor.shape;
  if (shape.size() != 2) {
    return InvalidArgument("tensor {} has {}; a table has 2", Quote(table.tensor.name),
                           Plural(shape.size(), "dimension"));
  }
  if (shape[0] == 0 || shape[1] == 0 || (!table.foreign && shape[1] > kMaxDim)) {
    return InvalidArgument("tensor {} is {} x {}; a table has at least 1 row and 1 to {} columns",
                           Quote(table.tensor.name), shape[0], shape[1], kMaxDim);
  }
  rows.foreign_ = table.foreign;
  if (table.foreign && table.foreign->layout == ForeignLayout::kSplit)
    rows.scales_and_biases_ = table.scales_and_biases;
  HOTROW_RETURN_IF_ERROR(table.foreign
                             ? WithContext("tensor " + Quote(table.tensor.name), rows.OpenForeign())
                             : rows.OpenFloats());
  return rows;
}

absl::Status StoredRows::OpenFloats() {
  const std::string& dtype = tensor_.dtype;
  format_.dim = static_cast<uint32_t>(tensor_.shape[1]);
  if (dtype == "F16") format_.precision = Precision::kFp16;
  if (dtype == "BF16") format_.precision = Precision::kBf16;
  if (format_.precision != Precision::kFp32 || dtype == "F32" || dtype == "F64")
    return absl::OkStatus();
  return InvalidArgument(
      "tensor {} holds {}; tables are read from F64, F32, F16 or BF16{}", Quote(tensor_.name),
      dtype, dtype == "U8" ? ", or from quantised rows that the config's `stored` describes" : "");
}

absl::Status StoredRows::OpenForeign() {
  auto& [layout, precision, dim] = *foreign_;
  const bool is_tbe = layout == ForeignLayout::kTbe;
  if (tensor_.dtype != "U8")
    return InvalidArgument("`stored` describes U8, but it holds {}", tensor_.dtype);
  if (!is_tbe && !IsInteger(precision)) {
    return InvalidArgument("the layout {} is for int8, int4 and int2", Name(layout));
  }
  if (is_tbe && dim == 0) return InvalidArgument("the layout tbe pads its rows, so it needs a dim");

  const size_t room = row_bytes() - std::min<size_t>(row_bytes(), ScaleBiasBytes(*foreign_));
  if (dim == 0) dim = room * Planes(precision);
  const size_t needed = CeilDiv(dim * BitsPerValue(precision), 8) + ScaleBiasBytes(*foreign_);
  const bool padded =
      is_tbe && row_bytes() > needed && row_bytes() <= RoundUp(needed, kTbeAlignment);
  if (dim == 0 || dim > kMaxDim || (row_bytes() != needed && !padded)) {
    return InvalidArgument(
        "its rows have {} bytes, which do not make {} of {} in the layout {}", row_bytes(),
        dim == 0 || dim > kMaxDim ? fmt::format("1 to {} columns", kMaxDim) : Plural(dim, "column"),
        Name(precision), Name(layout));
  }
  const auto has_a_half_per_row = [&](const StoredTensor& each) {
    return each.dtype == "F16" && !each.shape.empty() && each.shape[0] == tensor_.shape[0] &&
           each.bytes == 2 * each.shape[0];
  };
  if (layout == ForeignLayout::kSplit &&
      std::ranges::count_if(scales_and_biases_, has_a_half_per_row) != 2) {
    return InvalidArgument("the layout split needs {} and {}, with an F16 for each row",
                           Quote(tensor_.name + "_qscale"), Quote(tensor_.name + "_qbias"));
  }
  // hotrow's integer rows have an fp16 scale and bias, so rows with fp32 ones keep their values
  // only if they are decoded to fp32.
  const bool decode = layout == ForeignLayout::kFusedFp32;
  format_ = {decode ? Precision::kFp32 : precision, static_cast<uint32_t>(dim)};
  return absl::OkStatus();
}

absl::StatusOr<StoredRows::Raw> StoredRows::Read(uint64_t first, uint64_t step,
                                                 uint64_t count) const {
  const bool in_one_piece = !tensor_.column_major && scales_and_biases_.empty();
  Raw raw{.stride = in_one_piece ? step * row_bytes() : row_bytes() + sizeof(ScaleBias)};
  const size_t size = count * raw.stride;
  raw.bytes = std::make_unique_for_overwrite<std::byte[]>(size);
  std::byte* out = raw.bytes.get();
  HOTROW_RETURN_IF_ERROR(in_one_piece ? tensor_.file->Read(tensor_.offset + first * row_bytes(),
                                                           {out, size - raw.stride + row_bytes()})
                                      : GatherRows(tensor_, first, step, count, out, raw.stride));
  // Appending each row's scale and bias turns the split layout into the fused one.
  for (size_t i = 0; i < scales_and_biases_.size(); ++i) {
    HOTROW_RETURN_IF_ERROR(GatherRows(scales_and_biases_[i], first, step, count,
                                      out + row_bytes() + i * sizeof(uint16_t), raw.stride));
  }
  const size_t value_bytes = row_bytes() / tensor_.shape[1];
  for (size_t i = 0; tensor_.big_endian && i < count * tensor_.shape[1]; ++i) {
    std::byte* value = out + i / tensor_.shape[1] * raw.stride + i % tensor_.shape[1] * value_bytes;
    std::reverse(value, value + value_bytes);
  }
  return raw;
}

absl::Status StoredRows::Import(const std::byte* raw, std::span<float> scratch,
                                std::byte* row) const {
  if (!foreign_) {
    for (size_t i = 0; i < scratch.size(); ++i) {
      scratch[i] = static_cast<float>(LoadUnaligned<double>(raw + i * sizeof(double)));
    }
    return EncodeRow(format_, scratch, row);
  }
  if (IsInteger(foreign_->precision)) return ImportCodes(raw, scratch, row);
  CopyColumns(format_, raw, 0, format_.dim, row);
  return absl::OkStatus();
}

absl::Status StoredRows::ImportCodes(const std::byte* raw, std::span<float> scratch,
                                     std::byte* row) const {
  const size_t bits = BitsPerValue(foreign_->precision);
  const bool leading = foreign_->layout == ForeignLayout::kTbe;
  const std::byte* codes = raw + (leading ? sizeof(ScaleBias) : 0);
  const std::byte* affine = leading ? raw : raw + CeilDiv(format_.dim * bits, 8);
  const auto code_of = [&](size_t column) {
    return codes[column * bits / 8] >> (column * bits % 8) &
           static_cast<std::byte>((1U << bits) - 1);
  };

  if (foreign_->layout == ForeignLayout::kFusedFp32) {
    const auto [scale, bias] = LoadUnaligned<std::array<float, 2>>(affine);
    for (size_t i = 0; i < scratch.size(); ++i) {
      // In fp64, so that it is rounded once, as by PyTorch's fused multiply-add.
      scratch[i] = static_cast<float>(static_cast<double>(code_of(i)) * scale + bias);
    }
    return EncodeRow(format_, scratch, row);
  }
  const auto narrow = LoadUnaligned<ScaleBias>(affine);
  if (!std::isfinite(HalfToFloat(narrow.scale)) || !std::isfinite(HalfToFloat(narrow.bias))) {
    return InvalidArgument("its scale or bias is not a finite fp16; is the layout {}?",
                           Name(foreign_->layout));
  }
  std::memset(row, 0, format_.stride());
  const size_t units = format_.units();
  for (size_t column = 0, shift = 0; column < format_.dim; shift += bits) {
    for (size_t unit = 0; unit < units && column < format_.dim; ++unit)
      row[unit] |= code_of(column++) << shift;
  }
  StoreUnaligned(narrow, row + format_.scale_bias_offset());
  return absl::OkStatus();
}

}  // namespace hotrow
