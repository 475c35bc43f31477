// The sizes and encodings of the values in a tensor on the wire. The functions are pure, and so
// thread-safe.

#pragma once

#include <cstddef>
#include <optional>
#include <string>

#include "base/bits.h"
#include "hotrow/v1/embeddings.pb.h"
#include "tables/small_float.h"

namespace hotrow::client {

// An unspecified type is float32.
constexpr bool IsFloat(v1::DataType type) {
  return type >= v1::DATA_TYPE_UNSPECIFIED && type <= v1::DATA_TYPE_BFLOAT16;
}

// Returns 0 for an unknown type.
constexpr size_t ValueBytes(v1::DataType type) {
  switch (type) {
    case v1::DATA_TYPE_INT64:
      return 8;
    case v1::DATA_TYPE_UNSPECIFIED:
    case v1::DATA_TYPE_FLOAT32:
    case v1::DATA_TYPE_INT32:
      return 4;
    case v1::DATA_TYPE_FLOAT16:
    case v1::DATA_TYPE_BFLOAT16:
      return 2;
    case v1::DATA_TYPE_BOOL:
      return 1;
    default:
      return 0;
  }
}

// Returns how many bytes the tensor's shape and type call for, or nothing if either is invalid.
inline std::optional<size_t> DataBytes(const v1::NamedTensor& tensor) {
  size_t bytes = ValueBytes(tensor.dtype());
  if (bytes == 0) return std::nullopt;
  for (const int64_t size : tensor.shape()) {
    if (size < 0 || __builtin_mul_overflow(bytes, size, &bytes)) return std::nullopt;
  }
  return bytes;
}

// Returns value number `index` of `data`, whose type is one of the floats.
inline float FloatAt(const std::string& data, v1::DataType type, size_t index) {
  const auto* bytes = reinterpret_cast<const std::byte*>(data.data()) + index * ValueBytes(type);
  if (type <= v1::DATA_TYPE_FLOAT32) return LoadUnaligned<float>(bytes);
  const auto bits = LoadUnaligned<uint16_t>(bytes);
  return type == v1::DATA_TYPE_FLOAT16 ? HalfToFloat(bits) : BfloatToFloat(bits);
}

}  // namespace hotrow::client
