#include "server/protocols/inference_inputs.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <optional>
#include <span>
#include <string>
#include <type_traits>
#include <utility>

#include "base/bits.h"
#include "base/status.h"
#include "base/text.h"
#include "fmt/ranges.h"
#include "google/protobuf/io/coded_stream.h"
#include "proto/messages.h"
#include "server/protocols/embeddings_protocol.h"
#include "server/protocols/request_parser.h"
#include "server/protocols/wire_format.h"

namespace hotrow {
namespace {

using google::protobuf::io::CodedInputStream;
using inference::InferTensorContents;
using WireInput = inference::ModelInferRequest::InferInputTensor;

// A field of typed contents, and the one datatype that it holds here.
struct ContentsField {
  int number;
  std::string_view datatype;
  uint32_t unpacked_wire_type;
  size_t value_size;  // Once it is parsed. It is 0 for strings, which count as names.
};

constexpr auto kContentsFields = std::to_array<ContentsField>({
    {InferTensorContents::kBoolContentsFieldNumber, "BOOL", kVarint, 1},
    {InferTensorContents::kIntContentsFieldNumber, "INT32", kVarint, 4},
    {InferTensorContents::kInt64ContentsFieldNumber, "INT64", kVarint, 8},
    {InferTensorContents::kUintContentsFieldNumber, "UINT32", kVarint, 4},
    {InferTensorContents::kUint64ContentsFieldNumber, "UINT64", kVarint, 8},
    {InferTensorContents::kFp32ContentsFieldNumber, "FP32", kFixed32, 4},
    {InferTensorContents::kFp64ContentsFieldNumber, "FP64", kFixed64, 8},
    {InferTensorContents::kBytesContentsFieldNumber, "BYTES", kDelimited, 0},
});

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
  InputTensor(const WireInput& wire, const std::string* raw) : wire_(wire), raw_(raw) {}

  bool is_uint64() const { return wire_.datatype() == "UINT64"; }

  // Refuses values that are anywhere but where they will be read from, as they would be ignored.
  absl::Status CheckWhereValuesAre() const {
    if (wire_.parameters().count("shared_memory_region") > 0)
      return InvalidArgument("shared memory is not supported");
    if (!wire_.has_contents()) return absl::OkStatus();
    std::vector<const google::protobuf::FieldDescriptor*> filled;
    InferTensorContents::GetReflection()->ListFields(wire_.contents(), &filled);
    for (const auto* field : filled) {
      const std::string name(field->name());
      if (raw_ != nullptr) {
        return InvalidArgument(
            "it has typed contents, in {}, but the request has raw_input_contents; use one or the "
            "other for all inputs",
            name);
      }
      if (wire_.datatype() == "FP16" || wire_.datatype() == "BF16")
        return InvalidArgument("{} can be sent only in raw_input_contents", wire_.datatype());
      if (std::ranges::count(kContentsFields, wire_.datatype(), &ContentsField::datatype) == 0)
        return InvalidArgument("it holds {}, which is not supported", Quote(wire_.datatype()));
      const auto* known =
          std::ranges::find(kContentsFields, field->number(), &ContentsField::number);
      if (known->datatype != wire_.datatype()) {
        return InvalidArgument("it holds {}, but has {}, which is read for {}",
                               Quote(wire_.datatype()), name, known->datatype);
      }
    }
    return absl::OkStatus();
  }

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
    if (std::ranges::any_of(wire_.shape(), [](int64_t extent) { return extent < 0; }))
      return InvalidArgument("its shape has a negative size");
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

  const WireInput& wire_;
  const std::string* raw_;
};

// The first two are required.
enum InputName : uint8_t { kIds, kLengths, kWeights, kFeatures, kBatchSizes };
constexpr auto kInputNames =
    std::to_array<std::string_view>({"ids", "lengths", "weights", "features", "batch_sizes"});

// Counts the numbers in a request's typed contents, as they are on the wire. Its functions return
// false if what they read is malformed.
class TypedContentsCounter {
 public:
  explicit TypedContentsCounter(CodedInputStream& in) : in_(in) {}

  size_t ids() const { return ids_; }
  size_t wire_bytes() const { return wire_bytes_; }
  size_t parsed_bytes() const { return parsed_bytes_; }

  bool ReadRequest() {
    return ReadFields([this](uint32_t tag) {
      if (!IsDelimited(tag, inference::ModelInferRequest::kInputsFieldNumber)) return Skip(tag);
      input_ = {};
      if (!ReadMessage([this](uint32_t inner) { return ReadInputField(inner); })) return false;
      if (input_.is_ids) ids_ += input_.values;
      return true;
    });
  }

 private:
  static bool IsDelimited(uint32_t tag, uint32_t number) {
    return tag == (number << 3 | kDelimited);
  }

  bool Skip(uint32_t tag) { return SkipField(in_, tag).has_value(); }

  bool ReadFields(const auto& read_field) {
    while (true) {
      field_start_ = in_.CurrentPosition();
      const uint32_t tag = in_.ReadTag();
      if (tag == 0) return in_.ConsumedEntireMessage();
      if (!read_field(tag)) return false;
    }
  }

  // Calls `read` with the stream ending where the delimited value does.
  bool ReadDelimited(const auto& read) {
    int length = 0;
    if (!in_.ReadVarintSizeAsInt(&length)) return false;
    const int64_t end = int64_t{in_.CurrentPosition()} + length;
    const auto limit = in_.PushLimit(length);
    const bool is_whole = read() && in_.CurrentPosition() == end;
    in_.PopLimit(limit);
    return is_whole;
  }

  bool ReadMessage(const auto& read_field) {
    return ReadDelimited([&] { return ReadFields(read_field); });
  }

  bool ReadInputField(uint32_t tag) {
    if (IsDelimited(tag, WireInput::kContentsFieldNumber))
      return ReadMessage([this](uint32_t inner) { return ReadContentsField(inner); });
    if (!IsDelimited(tag, WireInput::kNameFieldNumber)) return Skip(tag);
    return ReadDelimited([this] {
      std::string name;
      input_.is_ids = in_.BytesUntilLimit() == std::ssize(kInputNames[kIds]) &&
                      in_.ReadString(&name, in_.BytesUntilLimit()) && name == kInputNames[kIds];
      return in_.Skip(in_.BytesUntilLimit());
    });
  }

  bool ReadContentsField(uint32_t tag) {
    const auto* field =
        std::ranges::find(kContentsFields, static_cast<int>(tag >> 3), &ContentsField::number);
    if (field == kContentsFields.end() || field->value_size == 0) return Skip(tag);
    size_t values = 1;
    if ((tag & 7) == kDelimited) {
      if (!ReadDelimited([&] { return CountPacked(*field, values); })) return false;
    } else if ((tag & 7) != field->unpacked_wire_type) {
      return Skip(tag);  // Protobuf takes it for an unknown field.
    } else if (!Skip(tag)) {
      return false;
    }
    input_.values += values;
    parsed_bytes_ += values * field->value_size;
    wire_bytes_ += in_.CurrentPosition() - field_start_;
    return true;
  }

  bool CountPacked(const ContentsField& field, size_t& values) {
    if (field.unpacked_wire_type != kVarint) {
      values = in_.BytesUntilLimit() / field.value_size;
      return in_.Skip(in_.BytesUntilLimit());
    }
    values = 0;
    const void* data = nullptr;
    for (int size = 0; in_.GetDirectBufferPointer(&data, &size);) {
      // Only the last byte of a varint has its top bit clear.
      values += std::ranges::count_if(std::span(static_cast<const uint8_t*>(data), size),
                                      [](uint8_t byte) { return byte < 0x80; });
      if (!in_.Skip(size)) return false;
    }
    return true;
  }

  CodedInputStream& in_;
  int field_start_ = 0;  // Where the last tag began.
  struct {
    bool is_ids;
    size_t values;
  } input_{};  // The input that is being read. Its name may come after its contents.
  size_t ids_ = 0;
  size_t wire_bytes_ = 0;
  size_t parsed_bytes_ = 0;
};

}  // namespace

bool IsLookupInput(std::string_view name) { return std::ranges::count(kInputNames, name) > 0; }

std::string InferenceNameOf(std::string_view dense_input) {
  std::string_view stem = dense_input;
  while (stem.starts_with(kDensePrefix)) stem.remove_prefix(kDensePrefix.size());
  return fmt::format("{}{}", IsLookupInput(stem) ? kDensePrefix : "", dense_input);
}

absl::StatusOr<size_t> CheckTypedContents(grpc::ByteBuffer& message, const Limits& limits) {
  // A message this small is safe to parse whatever it holds, and the engine checks its ids.
  if (message.Length() <= kMaxNameBytes) return 0;
  grpc::ProtoBufferReader reader(&message);
  CodedInputStream in(&reader);
  TypedContentsCounter typed(in);
  if (!typed.ReadRequest()) return InvalidArgument("the request is not a valid ModelInferRequest");
  HOTROW_RETURN_IF_ERROR(CheckIdCount(typed.ids(), limits));
  // The limit on a message allows four bytes for a length, and an INT64 takes twice that.
  const size_t for_ids = 2 * MaxRequestBytes(limits);
  const size_t most = std::min(for_ids, limits.max_in_flight_size);
  if (typed.parsed_bytes() <= most) return typed.wire_bytes();
  return ResourceExhausted("the request's typed contents would take {}; limits.{} allows {}",
                           FormatSize(typed.parsed_bytes()),
                           most == for_ids ? "max_request_ids" : "max_in_flight_size",
                           FormatSize(most));
}

absl::Status InferenceInputs::Read(const inference::ModelInferRequest& request, RequestView& view) {
  const bool raw = !request.raw_input_contents().empty();
  if (raw && request.raw_input_contents_size() != request.inputs_size()) {
    return InvalidArgument("the request has {}, but raw contents for {}",
                           Plural(request.inputs_size(), "input"),
                           request.raw_input_contents_size());
  }
  const auto read = [&](size_t name, const InputTensor& tensor) -> absl::Status {
    HOTROW_RETURN_IF_ERROR(tensor.CheckWhereValuesAre());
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
      return InvalidArgument("unknown input {} for a lookup; {}", Quote(name),
                             Suggest(name, kInputNames));
    if (is_list && std::exchange(seen[known], true))
      return InvalidArgument("input {} is given twice", Quote(name));
    const absl::Status status = read(known, tensor);
    if (!status.ok()) return WithContext("input " + Quote(name), status);
  }
  if (seen[kIds] && seen[kLengths]) return absl::OkStatus();
  return InvalidArgument("the input '{}' is missing", kInputNames[seen[kIds] ? kLengths : kIds]);
}

}  // namespace hotrow
