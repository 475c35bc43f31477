#include "hotrow/output_reader.h"

#include <algorithm>
#include <functional>
#include <numeric>
#include <string>

#include "absl/strings/str_cat.h"
#include "client/tensor_values.h"

namespace hotrow::client {
namespace {

size_t CountOf(std::span<const int64_t> shape) {
  return std::accumulate(shape.begin(), shape.end(), size_t{1}, std::multiplies());
}

int64_t IntegerAt(const std::string& data, v1::DataType type, size_t index) {
  const auto* bytes = reinterpret_cast<const std::byte*>(data.data()) + index * ValueBytes(type);
  if (type == v1::DATA_TYPE_BOOL) return *bytes == std::byte{0} ? 0 : 1;
  return type == v1::DATA_TYPE_INT32 ? LoadUnaligned<int32_t>(bytes)
                                     : LoadUnaligned<int64_t>(bytes);
}

}  // namespace

absl::StatusOr<OutputReader> OutputReader::Open(const v1::NamedTensor& output) {
  if (DataBytes(output) == output.data().size()) return OutputReader(output);
  return absl::DataLossError(absl::StrCat("the server sent an output '", output.name(),
                                          "' whose data does not fit its shape and type"));
}

absl::StatusOr<OutputReader> OutputReader::Open(const v1::ScoreResponse& reply,
                                                std::string_view name) {
  const auto found = std::ranges::find(reply.outputs(), name, &v1::NamedTensor::name);
  if (found != reply.outputs().end()) return Open(*found);
  std::string message = "the reply has no output '" + std::string(name) + "'; it has:";
  for (const v1::NamedTensor& output : reply.outputs())
    absl::StrAppend(&message, " '", output.name(), "'");
  return absl::NotFoundError(message);
}

bool OutputReader::has_floats() const { return IsFloat(output_->dtype()); }

bool OutputReader::HasShape(std::span<const int64_t> expected) const {
  return std::ranges::equal(shape(), expected, [](int64_t size, int64_t wanted) {
    return wanted == -1 || size == wanted;
  });
}

absl::StatusOr<std::vector<float>> OutputReader::Floats() const {
  if (!has_floats()) {
    return absl::InvalidArgumentError(
        absl::StrCat("output '", output_->name(), "' has integers or bools, not floats"));
  }
  std::vector<float> values(CountOf(shape()));
  for (size_t i = 0; i < values.size(); ++i)
    values[i] = FloatAt(output_->data(), output_->dtype(), i);
  return values;
}

absl::StatusOr<std::vector<int64_t>> OutputReader::Integers() const {
  if (has_floats()) {
    return absl::InvalidArgumentError(
        absl::StrCat("output '", output_->name(), "' has floats, not integers"));
  }
  std::vector<int64_t> values(CountOf(shape()));
  for (size_t i = 0; i < values.size(); ++i)
    values[i] = IntegerAt(output_->data(), output_->dtype(), i);
  return values;
}

}  // namespace hotrow::client
