#include "tables/row_codec.h"

#include <algorithm>
#include <bit>
#include <cassert>
#include <cmath>
#include <cstdint>
#include <cstring>

#include "base/enum_names.h"
#include "base/status.h"
#include "tables/float_scan.h"
#include "tables/small_float.h"

namespace hotrow {
namespace {

// The loop vectorises only if the conversion is inlined.
template <auto kNarrow>
[[gnu::flatten]] void EncodeFloats(RowFormat format, std::span<const float> values,
                                   std::byte* row) {
  const float factor = PowerOfTwo(-format.exponent);
  for (size_t i = 0; i < values.size(); ++i) {
    StoreUnaligned(kNarrow(values[i] * factor), row + i * sizeof(kNarrow(0)));
  }
}

template <typename Stored, float (*kWiden)(Stored)>
void DecodeFloats(const std::byte* row, std::span<float> values) {
  for (size_t i = 0; i < values.size(); ++i) {
    values[i] = kWiden(LoadUnaligned<Stored>(row + i * sizeof(Stored)));
  }
}

// Returns the columns that one plane holds.
template <typename T>
std::span<T> PlaneOf(std::span<T> values, RowFormat format, size_t plane) {
  const size_t first = std::min(plane * format.units(), values.size());
  return values.subspan(first, std::min(format.units(), values.size() - first));
}

// Every step here, even multiplying by a reciprocal, is needed to reproduce FBGEMM's codes. The
// bias is rounded before the scale is derived, so a nearly constant row can get a negative scale.
bool EncodeIntegers(RowFormat format, std::span<const float> values, FloatRange range,
                    std::byte* row) {
  const size_t bits = BitsPerValue(format.precision);
  const auto top_code = static_cast<float>((1U << bits) - 1);
  const float factor = PowerOfTwo(-format.exponent);
  const float bias = HalfToFloat(FloatToHalf(range.min * factor));
  float scale = HalfToFloat(FloatToHalf((range.max * factor - bias) / top_code));
  if (scale == 0) scale = 1;
  if (!std::isfinite(scale) || !std::isfinite(bias)) return false;

  const float reciprocal = 1 / scale;
  for (size_t plane = 0; plane < Planes(format.precision); ++plane) {
    const std::span<const float> columns = PlaneOf(values, format, plane);
    const auto shift = static_cast<uint32_t>(plane * bits);
    for (size_t i = 0; i < columns.size(); ++i) {
      const float exact =
          std::min(std::max((columns[i] * factor - bias) * reciprocal, 0.0F), top_code);
      // Adding 2^23 leaves the nearest integer, ties to even, in the lowest bits.
      row[i] |= static_cast<std::byte>(std::bit_cast<uint32_t>(exact + 0x1p23F) << shift);
    }
  }
  StoreUnaligned(ScaleBias{FloatToHalf(scale), FloatToHalf(bias)},
                 row + format.scale_bias_offset());
  return true;
}

void DecodeIntegers(RowFormat format, const std::byte* row, std::span<float> values) {
  const size_t bits = BitsPerValue(format.precision);
  const auto stored = LoadUnaligned<ScaleBias>(row + format.scale_bias_offset());
  const float scale = HalfToFloat(stored.scale);
  const float bias = HalfToFloat(stored.bias);
  for (size_t plane = 0; plane < Planes(format.precision); ++plane) {
    const std::span<float> columns = PlaneOf(values, format, plane);
    for (size_t i = 0; i < columns.size(); ++i) {
      const uint32_t code =
          std::to_integer<uint32_t>(row[i]) >> (plane * bits) & ((1U << bits) - 1);
      columns[i] = static_cast<float>(code) * scale + bias;
    }
  }
}

// Returns false if the range does not fit the precision.
bool EncodeFinite(RowFormat format, std::span<const float> values, FloatRange range,
                  std::byte* row) {
  const float magnitude = range.magnitude() * PowerOfTwo(-format.exponent);
  switch (format.precision) {
    case Precision::kFp32:
      EncodeFloats<std::bit_cast<uint32_t, float>>(format, values, row);
      return std::isfinite(magnitude);
    case Precision::kFp16:
      EncodeFloats<FloatToHalf>(format, values, row);
      return std::isfinite(HalfToFloat(FloatToHalf(magnitude)));
    case Precision::kBf16:
      EncodeFloats<FloatToBfloat>(format, values, row);
      return std::isfinite(BfloatToFloat(FloatToBfloat(magnitude)));
    case Precision::kFp8:
      EncodeFloats<FloatToFp8>(format, values, row);
      return magnitude <= kLargestFp8;
    default:
      return EncodeIntegers(format, values, range, row);
  }
}

// `rows` are a stride apart, and the last may lack its padding.
bool AreFinite(RowFormat format, std::span<const std::byte> rows) {
  if (format.precision == Precision::kFp32) return AllFinite(rows, ExponentBits::kFp32);
  if (format.precision == Precision::kFp16) return AllFinite(rows, ExponentBits::kFp16);
  if (format.precision == Precision::kBf16) return AllFinite(rows, ExponentBits::kBf16);
  if (format.precision == Precision::kFp8) return true;
  const size_t stride = format.stride();
  uint32_t found = 0;
  for (size_t at = format.scale_bias_offset(); at < rows.size(); at += stride) {
    found |= NonFiniteBits(LoadUnaligned<uint32_t>(&rows[at]), ExponentBits::kFp16);
  }
  return found == 0;
}

}  // namespace

absl::Status CheckFinite(std::span<const float> values, size_t first_column) {
  const auto bad = std::ranges::find_if_not(values, [](float x) { return std::isfinite(x); });
  if (bad == values.end()) return absl::OkStatus();
  return InvalidArgument("column {} is {}, and a table's values must be finite",
                         first_column + (bad - values.begin()),
                         std::isnan(*bad) ? "NaN" : "infinite");
}

absl::Status EncodeRow(RowFormat format, std::span<const float> values, std::byte* row) {
  assert(values.size() == format.dim);
  const FloatRange range = RangeOf(values);
  if (!std::isfinite(range.min) || !std::isfinite(range.max)) return CheckFinite(values);
  std::memset(row, 0, format.stride());
  if (EncodeFinite(format, values, range, row)) return absl::OkStatus();
  return InvalidArgument(
      "its values, from {} to {}, overflow {}{}; precision {} would hold them", range.min,
      range.max, Name(format.precision),
      format.exponent == 0 ? "" : " at the scale of the table's other rows",
      std::isfinite(BfloatToFloat(FloatToBfloat(range.magnitude()))) ? "bf16" : "fp32");
}

void DecodeRow(RowFormat format, const std::byte* row, std::span<float> values) {
  assert(values.size() == format.dim);
  switch (format.precision) {
    case Precision::kFp32:
      std::memcpy(values.data(), row, values.size_bytes());
      break;
    case Precision::kFp16:
      DecodeFloats<uint16_t, HalfToFloat>(row, values);
      break;
    case Precision::kBf16:
      DecodeFloats<uint16_t, BfloatToFloat>(row, values);
      break;
    case Precision::kFp8:
      DecodeFloats<uint8_t, Fp8ToFloat>(row, values);
      break;
    default:
      DecodeIntegers(format, row, values);
  }
  if (format.exponent == 0) return;
  for (float& value : values) value *= PowerOfTwo(format.exponent);
}

std::optional<size_t> FindNonFiniteRow(RowFormat format, std::span<const std::byte> rows) {
  if (AreFinite(format, rows)) return std::nullopt;
  for (size_t row = 0; row < rows.size() / format.stride(); ++row) {
    if (!AreFinite(format, rows.subspan(row * format.stride(), format.size()))) return row;
  }
  return std::nullopt;  // The non-finite bits were in padding, which no kernel adds.
}

void CopyColumns(RowFormat format, const std::byte* row, uint32_t first_column, uint32_t columns,
                 std::byte* out) {
  const RowFormat part{format.precision, columns};
  const size_t bits = BitsPerValue(format.precision);
  std::memset(out, 0, part.stride());
  if (bits >= 8 || columns == format.dim) {
    const size_t unit = UnitBytes(format.precision);
    std::memcpy(out, row + first_column * unit, part.units() * unit);
  } else {
    const auto mask = static_cast<std::byte>((1U << bits) - 1);
    for (size_t to = 0, from = first_column; to < columns; ++to, ++from) {
      const std::byte code = row[from % format.units()] >> (from / format.units() * bits) & mask;
      out[to % part.units()] |= code << (to / part.units() * bits);
    }
  }
  if (IsInteger(format.precision)) {
    std::memcpy(out + part.scale_bias_offset(), row + format.scale_bias_offset(),
                sizeof(ScaleBias));
  }
}

}  // namespace hotrow
