#include "loadtest/workload/dense_inputs.h"

#include <algorithm>
#include <cstring>

#include "base/status.h"
#include "base/text.h"
#include "base/units.h"
#include "client/tensor_values.h"
#include "tables/small_float.h"

namespace hotrow::loadtest {
namespace {

// The values are multiples of 1/256 in (0, 1], which every type holds exactly, and of which a model
// may take a logarithm or a root.
void FillFloats(std::string& data, std::mt19937_64& random, const auto& encode) {
  constexpr size_t kBytes = sizeof(encode(1.0F));
  uint64_t bits = 0;
  for (size_t i = 0; i < data.size() / kBytes; ++i, bits >>= 8) {
    if (i % 8 == 0) bits = random();
    const auto value = encode(static_cast<float>((bits & 0xFF) + 1) / 256);
    std::memcpy(data.data() + i * kBytes, &value, kBytes);
  }
}

void FillValues(v1::DataType type, std::mt19937_64& random, std::string& data) {
  if (type == v1::DATA_TYPE_FLOAT16) return FillFloats(data, random, FloatToHalf);
  if (type == v1::DATA_TYPE_BFLOAT16) return FillFloats(data, random, FloatToBfloat);
  if (client::IsFloat(type)) return FillFloats(data, random, [](float value) { return value; });
  // An integer may be an index, and only 0 is sure to be in range.
  std::ranges::fill(data, 0);
  if (type != v1::DATA_TYPE_BOOL) return;
  // Bools may be a mask of either sense, and attention gives NaN if all of a row is masked.
  for (size_t i = 0; i < data.size(); i += 2) data[i] = 1;
}

}  // namespace

absl::StatusOr<DenseInputs> DenseInputs::Plan(const v1::Model& model,
                                              const WorkloadOptions& options,
                                              std::span<const std::string> features,
                                              uint32_t sequence_length) {
  DenseInputs dense;
  for (const v1::NamedTensor& described : model.dense_inputs()) {
    if (client::ValueBytes(described.dtype()) == 0)
      return DataLoss("dense input {} has an unknown type", Quote(described.name()));
    Input input{described.name(), described.dtype()};
    for (const int64_t size : described.shape()) {
      const uint32_t if_varying = input.shape.empty() ? options.samples : sequence_length;
      input.shape.push_back({size < 0 ? if_varying : size});
    }
    dense.inputs_.push_back(std::move(input));
  }
  for (const std::string& setting : options.dense_shapes) {
    HOTROW_RETURN_IF_ERROR(
        WithContext("--dense-shape", dense.SetShape(setting, options.samples, features)));
  }
  return dense;
}

absl::StatusOr<DenseInputs::Size> DenseInputs::ParseSize(std::string_view text, uint32_t samples,
                                                         std::span<const std::string> features) {
  if (text == "samples") return Size{samples};
  if (const auto number = ParseNumber<uint32_t>(text)) return Size{*number};
  for (size_t i = 0; i < features.size(); ++i) {
    if (text == features[i] + ".ids") return Size{.feature = i};
  }
  return InvalidArgument("{} is not a number, 'samples', or FEATURE.ids for one of {}", Quote(text),
                         QuoteSome(features));
}

absl::Status DenseInputs::SetShape(std::string_view setting, uint32_t samples,
                                   std::span<const std::string> features) {
  const size_t equals = setting.rfind('=');
  if (equals == setting.npos) return InvalidArgument("{} is not NAME=SIZE,...", Quote(setting));
  const std::string_view name = setting.substr(0, equals);
  const auto input = std::ranges::find(inputs_, name, &Input::name);
  if (input == inputs_.end()) {
    std::vector<std::string_view> names;
    names.reserve(inputs_.size());
    for (const Input& each : inputs_) names.emplace_back(each.name);
    return NotFound("unknown dense input {}; {}", Quote(name), Suggest(name, names));
  }
  const std::vector<std::string_view> sizes = Split(setting.substr(equals + 1), ',');
  if (sizes.size() != input->shape.size()) {
    return InvalidArgument("{} has {}, not {}", Quote(name), Plural(input->shape.size(), "size"),
                           sizes.size());
  }
  for (size_t i = 0; i < sizes.size(); ++i) {
    HOTROW_ASSIGN_OR_RETURN(input->shape[i], ParseSize(Trim(sizes[i]), samples, features));
  }
  return absl::OkStatus();
}

double DenseInputs::Input::Values(std::span<const uint64_t> ids) const {
  double values = 1;
  for (const Size& size : shape) values *= static_cast<double>(size.In(ids));
  return values;
}

double DenseInputs::Values(std::span<const uint64_t> ids) const {
  double values = 0;
  for (const Input& input : inputs_) values += input.Values(ids);
  return values;
}

double DenseInputs::Bytes(std::span<const uint64_t> ids) const {
  double bytes = 0;
  for (const Input& input : inputs_)
    bytes += input.Values(ids) * static_cast<double>(client::ValueBytes(input.dtype));
  return bytes;
}

void DenseInputs::Fill(std::span<const uint64_t> ids, std::mt19937_64& random,
                       v1::ScoreRequest& request) const {
  request.clear_dense();  // Protobuf keeps the memory for the tensors that are added next.
  for (const Input& input : inputs_) {
    v1::NamedTensor& tensor = *request.add_dense();
    tensor.set_name(input.name);
    tensor.set_dtype(input.dtype);
    for (const Size& size : input.shape) tensor.add_shape(size.In(ids));
    tensor.mutable_data()->resize(client::DataBytes(tensor).value_or(0));
    FillValues(input.dtype, random, *tensor.mutable_data());
  }
}

}  // namespace hotrow::loadtest
