// The tensors that a model's dense half takes and gives. These are plain values and views.

#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/container/inlined_vector.h"

namespace hotrow {

enum class ElementType : uint8_t { kFloat32, kFloat16, kBfloat16, kInt64, kInt32, kBool };
constexpr auto NamesOf(ElementType) {
  return std::array{"float32", "float16", "bfloat16", "int64", "int32", "bool"};
}
constexpr size_t SizeOf(ElementType type) {
  return std::array<size_t, 6>{4, 2, 2, 8, 4, 1}[static_cast<size_t>(type)];
}

// ONNX's number for each ElementType, in order.
inline constexpr std::array kOnnxElementTypes = {1, 10, 16, 7, 6, 9};

using Shape = absl::InlinedVector<int64_t, 4>;

// In a declared shape, a size that may vary.
inline constexpr int64_t kAnySize = -1;

// Returns nothing if a size is negative, or if the tensor would be larger than any memory.
std::optional<size_t> BytesOf(ElementType type, std::span<const int64_t> shape);

// As in "float32 [200, 13]".
std::string FormatType(ElementType type, std::span<const int64_t> shape);

// An input or output as a graph declares it.
struct TensorType {
  // Whether a tensor of this shape has the declared rank and fixed sizes.
  bool Admits(std::span<const int64_t> actual) const;

  bool has_variable_rows() const { return !shape.empty() && shape[0] == kAnySize; }

  std::string name;
  ElementType type = ElementType::kFloat32;
  Shape shape;
  std::vector<std::string> symbols;  // For each axis, the name of its size, or an empty string.
};

// A row-major tensor. It owns neither its name nor its data.
struct DenseTensor {
  std::string_view name;
  ElementType type = ElementType::kFloat32;
  Shape shape;
  std::span<const std::byte> data;
  bool on_device = false;  // Whether `data` is in a GPU's memory, where the host cannot read it.
};

}  // namespace hotrow
