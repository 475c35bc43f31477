// Reads one output of a ScoreResponse. An OutputReader is immutable, and so thread-safe.

#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "hotrow/v1/embeddings.pb.h"

namespace hotrow::client {

class OutputReader {
 public:
  // These fail unless the output's data fits its shape and type. The message must outlive the
  // reader.
  static absl::StatusOr<OutputReader> Open(const v1::NamedTensor& output);
  static absl::StatusOr<OutputReader> Open(const v1::ScoreResponse& reply, std::string_view name);

  std::span<const int64_t> shape() const {
    return {output_->shape().data(), static_cast<size_t>(output_->shape_size())};
  }

  // Whether the values are float32, float16 or bfloat16, and not int64, int32 or bool.
  bool has_floats() const;

  // Returns whether the output has this shape, in which -1 stands for any size.
  bool HasShape(std::span<const int64_t> expected) const;

  // These return every value, in row-major order. Each fails if the values are of the other kind.
  absl::StatusOr<std::vector<float>> Floats() const;
  absl::StatusOr<std::vector<int64_t>> Integers() const;

 private:
  explicit OutputReader(const v1::NamedTensor& output) : output_(&output) {}

  const v1::NamedTensor* output_;
};

}  // namespace hotrow::client
