#include "server/protocols/inference_inputs.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <span>
#include <string>
#include <type_traits>
#include <utility>

#include "base/bits.h"
#include "base/status.h"
#include "base/text.h"
#include "fmt/ranges.h"
#include "proto/messages.h"
#include "server/protocols/request_parser.h"

namespace hotrow {
namespace {

constexpr std::string_view kDensePrefix = "dense.";

// The inverse of InferenceNameOf().
std::string_view DenseNameOf(std::string_view name) {
  const bool has_prefix =
      name.starts_with(kDensePrefix) && InferenceNameOf(name.substr(kDensePrefix.size())) == name;
  return has_prefix ? name.substr(kDensePrefix.size()) : name;
}

// One input, of any shape, as a flat list.
class InputTensor {
 public:
  // `raw` is null if its contents are typed.
  InputTensor(const inference::ModelInferRequest::InferInputTensor& wire, const std::string* raw)
      : wire_(wire), raw_(raw) {}

  bool is_uint64() const { return wire_.datatype() == "UINT64"; }

  // Ids of 64 bits may be signed or not, and keep their bits.
  template <typename T>
  absl::Status ReadIntegers(std::vector<T>& storage, std::span<const T>& out) const {
    const inference::InferTensorContents& typed = wire_.contents();
    const std::string& type = wire_.datatype();
    if (type == "INT64") return Read(AsSpan(typed.int64_contents()), storage, out);
    if (type == "UINT64") return Read(AsSpan(typed.uint64_contents()), storage, out);
    if (type == "INT32") return Read(AsSpan(typed.int_contents()), storage, out);
    if (type == "UINT32") return Read(AsSpan(typed.uint_contents()), storage, out);
    return WrongType("integers of 32 or 64 bits");
  }

  absl::Status ReadFloats(std::vector<float>& storage, std::span<const float>& out) const {
    if (wire_.datatype() != "FP32") return WrongType("FP32");
    return Read(AsSpan(wire_.contents().fp32_contents()), storage, out);
  }

  absl::Status ReadDense(std::vector<DenseTensor>& storage, RequestView& view) const {
    const auto* datatype = std::ranges::find(kDatatypes, wire_.datatype());
    if (datatype == kDatatypes.end())
      return WrongType(fmt::format("one of {}", fmt::join(kDatatypes, ", ")));
    DenseTensor tensor{DenseNameOf(wire_.name()),
                       static_cast<ElementType>(datatype - kDatatypes.begin()),
                       {wire_.shape().begin(), wire_.shape().end()}};
    const inference::InferTensorContents& typed = wire_.contents();
    if (tensor.type == ElementType::kFloat32)
      tensor.data = std::as_bytes(AsSpan(typed.fp32_contents()));
    if (tensor.type == ElementType::kInt64)
      tensor.data = std::as_bytes(AsSpan(typed.int64_contents()));
    if (tensor.type == ElementType::kInt32)
      tensor.data = std::as_bytes(AsSpan(typed.int_contents()));
    if (tensor.type == ElementType::kBool)
      tensor.data = std::as_bytes(AsSpan(typed.bool_contents()));
    if (raw_ != nullptr) tensor.data = std::as_bytes(std::span(*raw_));
    storage.push_back(std::move(tensor));
    view.dense = storage;
    return absl::OkStatus();
  }

  // Raw strings each follow their length, in four bytes.
  absl::Status ReadNames(std::vector<std::string_view>& names, NameList& out) const {
    if (wire_.datatype() != "BYTES") return WrongType("BYTES");
    if (raw_ == nullptr)
      names.assign(wire_.contents().bytes_contents().begin(),
                   wire_.contents().bytes_contents().end());
    std::string_view rest = raw_ == nullptr ? std::string_view() : *raw_;
    if (rest.size() > kMaxNameBytes)
      return ResourceExhausted("it is larger than {}", FormatSize(kMaxNameBytes));
    while (rest.size() >= sizeof(uint32_t)) {
      const size_t size = LoadUnaligned<uint32_t>(std::as_bytes(std::span(rest)).data());
      if (size > rest.size() - sizeof(uint32_t)) break;
      names.push_back(rest.substr(sizeof(uint32_t), size));
      rest.remove_prefix(sizeof(uint32_t) + size);
    }
    if (!rest.empty()) return InvalidArgument("its last string is cut short");
    out = names;
    return CheckCount(names.size());
  }

 private:
  absl::Status WrongType(std::string_view wanted) const {
    return InvalidArgument("it holds {}, not {}", Quote(wire_.datatype()), wanted);
  }

  absl::Status CheckCount(size_t count) const {
    double expected = 1;  // It cannot wrap around.
    for (const int64_t extent : wire_.shape()) expected *= static_cast<double>(extent);
    if (expected == static_cast<double>(count)) return absl::OkStatus();
    return InvalidArgument("its shape makes {} values, but it has {}", expected, count);
  }

  template <typename Wire, typename T>
  absl::Status Read(std::span<const Wire> typed, std::vector<T>& storage,
                    std::span<const T>& out) const {
    const std::span<const std::byte> bytes =
        raw_ == nullptr ? std::as_bytes(typed) : std::as_bytes(std::span(*raw_));
    if (bytes.size() % sizeof(Wire) != 0) return InvalidArgument("its last value is cut short");
    const size_t count = bytes.size() / sizeof(Wire);
    HOTROW_RETURN_IF_ERROR(CheckCount(count));
    if (std::is_same_v<Wire, T> && reinterpret_cast<uintptr_t>(bytes.data()) % alignof(T) == 0) {
      out = {reinterpret_cast<const T*>(bytes.data()), count};
      return absl::OkStatus();
    }
    storage.resize(count);
    for (size_t i = 0; i < count; ++i) {
      const auto value = LoadUnaligned<Wire>(&bytes[i * sizeof(Wire)]);
      if constexpr (std::is_same_v<T, uint32_t>) {
        if (!std::in_range<T>(value))
          return InvalidArgument("{}, at position {}, is not a count", value, i);
      }
      storage[i] = static_cast<T>(value);
    }
    out = storage;
    return absl::OkStatus();
  }

  const inference::ModelInferRequest::InferInputTensor& wire_;
  const std::string* raw_;
};

// The first two are required.
enum InputName : uint8_t { kIds, kLengths, kWeights, kFeatures, kBatchSizes };
constexpr auto kInputNames =
    std::to_array<std::string_view>({"ids", "lengths", "weights", "features", "batch_sizes"});

}  // namespace

bool IsLookupInput(std::string_view name) { return std::ranges::count(kInputNames, name) > 0; }

std::string InferenceNameOf(std::string_view dense_input) {
  std::string_view stem = dense_input;
  while (stem.starts_with(kDensePrefix)) stem.remove_prefix(kDensePrefix.size());
  return fmt::format("{}{}", IsLookupInput(stem) ? kDensePrefix : "", dense_input);
}

absl::Status InferenceInputs::Read(const inference::ModelInferRequest& request, RequestView& view) {
  const bool raw = !request.raw_input_contents().empty();
  if (raw && request.raw_input_contents_size() != request.inputs_size()) {
    return InvalidArgument("the request has {}, but raw contents for {}",
                           Plural(request.inputs_size(), "input"),
                           request.raw_input_contents_size());
  }
  const auto read = [&](size_t name, const InputTensor& tensor) {
    switch (name) {
      case kIds:
        view.all_ids_unsigned = tensor.is_uint64();
        return tensor.ReadIntegers(ids_, view.ids);
      case kLengths:
        return tensor.ReadIntegers(lengths_, view.lengths);
      case kWeights:
        return tensor.ReadFloats(weights_, view.weights);
      case kFeatures:
        return tensor.ReadNames(features_, view.features);
      case kBatchSizes:
        return tensor.ReadIntegers(batch_sizes_, view.batch_sizes);
      default:
        return tensor.ReadDense(dense_, view);
    }
  };
  std::array<bool, kInputNames.size()> seen{};
  for (int i = 0; i < request.inputs_size(); ++i) {
    const std::string& name = request.inputs(i).name();
    const size_t known = std::ranges::find(kInputNames, name) - kInputNames.begin();
    const InputTensor tensor(request.inputs(i), raw ? &request.raw_input_contents(i) : nullptr);
    const bool is_list = known < seen.size();
    if (!is_list && !view.dense)
      return InvalidArgument("unknown input {}; {}", Quote(name), Suggest(name, kInputNames));
    if (is_list && std::exchange(seen[known], true))
      return InvalidArgument("input {} is given twice", Quote(name));
    const absl::Status status = read(known, tensor);
    if (!status.ok()) return WithContext("input " + Quote(name), status);
  }
  if (seen[kIds] && seen[kLengths]) return absl::OkStatus();
  return InvalidArgument("the input '{}' is missing", kInputNames[seen[kIds] ? kLengths : kIds]);
}

}  // namespace hotrow
