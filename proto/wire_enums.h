// The engine's enums, to and from those of hotrow.v1.

#pragma once

#include "base/enum_names.h"
#include "base/status.h"
#include "hotrow/v1/embeddings.pb.h"
#include "kernels/work_item.h"
#include "tables/dense/tensor.h"
#include "tables/table_settings.h"

namespace hotrow {

// The wire has the same values in the same order, after a 0 for "unspecified".
constexpr v1::DataType ToWire(OutputType type) { return v1::DataType(static_cast<int>(type) + 1); }
constexpr v1::DataType ToWire(ElementType type) { return v1::DataType(static_cast<int>(type) + 1); }
constexpr v1::Pooling ToWire(Pooling pooling) { return v1::Pooling(static_cast<int>(pooling) + 1); }

static_assert(ToWire(OutputType::kFloat16) == v1::DATA_TYPE_FLOAT16);
static_assert(ToWire(OutputType::kBfloat16) == v1::DATA_TYPE_BFLOAT16);
static_assert(ToWire(ElementType::kFloat16) == v1::DATA_TYPE_FLOAT16);
static_assert(ToWire(ElementType::kBfloat16) == v1::DATA_TYPE_BFLOAT16);
static_assert(ToWire(ElementType::kInt64) == v1::DATA_TYPE_INT64);
static_assert(ToWire(ElementType::kBool) == v1::DataType_MAX);
static_assert(ToWire(Pooling::kMean) == v1::POOLING_MEAN);
static_assert(ToWire(Pooling::kNone) == v1::Pooling_MAX);

inline absl::StatusOr<ElementType> ElementTypeOf(v1::DataType type) {
  if (!v1::DataType_IsValid(type)) return InvalidArgument("unknown dtype {}", int{type});
  return type == v1::DATA_TYPE_UNSPECIFIED ? ElementType::kFloat32 : ElementType(type - 1);
}

inline absl::StatusOr<OutputType> FromWire(v1::DataType type) {
  HOTROW_ASSIGN_OR_RETURN(const ElementType element, ElementTypeOf(type));
  if (element <= ElementType::kBfloat16) return static_cast<OutputType>(element);
  return InvalidArgument("rows cannot be returned as {}", Name(element));
}

inline absl::StatusOr<Pooling> FromWire(v1::Pooling pooling) {
  if (!v1::Pooling_IsValid(pooling) || pooling == v1::POOLING_UNSPECIFIED) {
    return InvalidArgument("unknown pooling {}", int{pooling});
  }
  return Pooling(pooling - 1);
}

}  // namespace hotrow
