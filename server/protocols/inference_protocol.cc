#include "server/protocols/inference_protocol.h"

#include <algorithm>
#include <array>
#include <iterator>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "base/status.h"
#include "base/text.h"
#include "base/units.h"
#include "inference/open_inference.pb.h"
#include "server/protocols/inference_inputs.h"
#include "server/protocols/reply_writer.h"
#include "server/protocols/request_parser.h"
#include "server/protocols/wire_format.h"

namespace hotrow {
namespace {

using inference::ModelInferRequest;
using inference::ModelInferResponse;

constexpr std::array kInferBulk = {
    BulkField{ModelInferRequest::kRawInputContentsFieldNumber, kDelimited}};

constexpr auto kOutputDatatypes = std::span(kDatatypes).first<3>();

absl::StatusOr<OutputType> OutputTypeOf(const ModelInferRequest& request) {
  const auto parameter = request.parameters().find("dtype");
  if (parameter == request.parameters().end()) return OutputType::kFloat32;
  if (!parameter->second.has_string_param())
    return InvalidArgument("the parameter dtype must be a string");
  const std::string& name = parameter->second.string_param();
  const auto known = std::ranges::find(kOutputDatatypes, name);
  if (known != kOutputDatatypes.end())
    return static_cast<OutputType>(known - kOutputDatatypes.begin());
  return InvalidArgument("the parameter dtype is {}, not FP32, FP16 or BF16", Quote(name));
}

// Triton's clients send their `timeout` argument as this parameter.
absl::StatusOr<std::optional<Duration>> TimeoutOf(const ModelInferRequest& request) {
  const auto parameter = request.parameters().find("timeout");
  if (parameter == request.parameters().end()) return std::nullopt;
  const inference::InferParameter& value = parameter->second;
  if (value.has_uint64_param()) return TimeoutFromMicroseconds(value.uint64_param());
  if (value.has_int64_param() && value.int64_param() >= 0)
    return TimeoutFromMicroseconds(value.int64_param());
  return InvalidArgument("the parameter timeout must be an integer from 0, in microseconds");
}

// Returns 0, which means the default version, for an empty text.
absl::StatusOr<uint64_t> ParseInferenceVersion(std::string_view text) {
  if (text.empty()) return 0;
  if (const auto number = ParseNumber<uint64_t>(text); number > 0U) return *number;
  return InvalidArgument("the version {} is not a number from 1", Quote(text));
}

// A feature's output has the feature's name. Where that could be taken for kPooledOutput, it has
// this prefix too.
constexpr std::string_view kFeaturePrefix = "feature.";

bool NeedsPrefix(std::string_view feature) {
  while (feature.starts_with(kFeaturePrefix)) feature.remove_prefix(kFeaturePrefix.size());
  return feature == kPooledOutput;
}

std::string OutputNameOf(const Feature& feature) {
  return NeedsPrefix(feature.name) ? std::string(kFeaturePrefix) + feature.name : feature.name;
}

// The inverse of OutputNameOf().
std::string_view FeatureNameOf(std::string_view output) {
  const bool has_prefix = output != kPooledOutput && NeedsPrefix(output);
  return has_prefix ? output.substr(kFeaturePrefix.size()) : output;
}

bool IsPooled(const Schema& schema, const Feature& feature) {
  return schema.TableOf(feature).settings.pooling != Pooling::kNone;
}

std::vector<TensorType> LookupOutputsOf(const Schema& schema) {
  std::vector<TensorType> unpooled;
  std::vector<TensorType> pooled;
  absl::flat_hash_set<uint32_t> pooled_inputs;
  int64_t columns = 0;
  for (const Feature& feature : schema.features()) {
    const int64_t dim = schema.TableOf(feature).dim;
    const bool is_pooled = IsPooled(schema, feature);
    (is_pooled ? pooled : unpooled)
        .push_back({.name = OutputNameOf(feature), .shape = {kAnySize, dim}});
    if (!is_pooled) continue;
    pooled_inputs.insert(feature.input);
    columns += dim;
  }
  // Those that a request gets by default come first.
  std::vector<TensorType> outputs;
  if (!pooled.empty()) {
    // A request may send any of the inputs, so the width is fixed only if there is no choice.
    outputs.push_back({.name = kPooledOutput,
                       .shape = {kAnySize, pooled_inputs.size() == 1 ? columns : kAnySize}});
  }
  std::ranges::move(unpooled, std::back_inserter(outputs));
  std::ranges::move(pooled, std::back_inserter(outputs));
  return outputs;
}

bool IsLookupOutput(std::string_view name, const Schema& schema) {
  return name == kPooledOutput ||
         std::ranges::count(schema.features(), FeatureNameOf(name), &Feature::name) > 0;
}

// Tells from the names of its outputs whether a request is for scores. One that a lookup has too
// decides nothing, and is refused if no other does, since rows could be mistaken for scores.
absl::StatusOr<bool> NamesScores(NameList names, const ModelVersion& version) {
  const std::string* shared = nullptr;
  size_t shared_names = 0;
  for (const TensorType& output : version.dense->signature.outputs) {
    const auto times = std::ranges::count(names, output.name);
    if (times == 0) continue;
    if (!IsLookupOutput(output.name, version.schema)) return true;
    shared = &output.name;
    shared_names += times;
  }
  if (shared == nullptr || shared_names < names.size()) return false;
  return InvalidArgument(
      "both a lookup and the dense half have an output {}; set the parameter scores to true or "
      "false",
      Quote(*shared));
}

bool HasDenseInput(const ModelInferRequest& request) {
  return !std::ranges::all_of(request.inputs(), IsLookupInput,
                              &ModelInferRequest::InferInputTensor::name);
}

// Unless its parameter says, a request is for scores if its model has a dense half, and it brings a
// dense input or names an output of that half. `version` is null if it is not known.
absl::StatusOr<bool> AsksForScores(const ModelInferRequest& request, NameList outputs,
                                   const ModelVersion* version) {
  if (const auto stated = request.parameters().find("scores");
      stated != request.parameters().end()) {
    if (stated->second.has_bool_param()) return stated->second.bool_param();
    return InvalidArgument("the parameter scores must be a bool");
  }
  // Without a version, the engine's refusal says more than one of the inputs would.
  if (version == nullptr) return HasDenseInput(request);
  if (!version->dense) return false;
  return HasDenseInput(request) ? true : NamesScores(outputs, *version);
}

// The outputs that a request has the inputs for. An unknown or repeated feature is left for the
// engine to report.
absl::flat_hash_set<std::string> FillableOutputs(const RequestView& request,
                                                 const ModelVersion& version) {
  absl::flat_hash_set<std::string> outputs;
  if (request.dense) {
    if (!version.dense) return outputs;
    for (const TensorType& output : version.dense->signature.outputs) outputs.insert(output.name);
    return outputs;
  }
  const Schema& schema = version.schema;
  const NameList inputs = request.features.empty() ? schema.input_names() : request.features;
  absl::flat_hash_set<uint32_t> pooled_batch_sizes;
  for (size_t i = 0; i < std::min(inputs.size(), schema.inputs().size()); ++i) {
    const absl::StatusOr<uint32_t> input = schema.FindInput(inputs[i], i);
    if (!input.ok()) break;
    for (const uint32_t position : schema.inputs()[*input].features) {
      const Feature& feature = schema.features()[position];
      outputs.insert(OutputNameOf(feature));
      if (IsPooled(schema, feature))
        pooled_batch_sizes.insert(i < request.batch_sizes.size() ? request.batch_sizes[i] : 0);
    }
  }
  if (pooled_batch_sizes.size() == 1) outputs.insert(kPooledOutput);
  return outputs;
}

// Tools such as perf_analyzer name every output in the metadata, whatever inputs they send. For
// such a request, this removes the names that it cannot fill. Any other is refused for naming one.
void DropUnfillableIfAllAreNamed(std::vector<std::string_view>& names, const RequestView& request,
                                 const ModelVersion& version) {
  if (names.size() < version.schema.features().size()) return;
  const std::vector<TensorType> listed = InferenceOutputsOf(version);
  const absl::flat_hash_set<std::string_view> named(names.begin(), names.end());
  const absl::flat_hash_set<std::string> fillable = FillableOutputs(request, version);
  absl::flat_hash_map<std::string_view, bool> is_wanted;
  for (const TensorType& output : listed) {
    if (!named.contains(output.name)) return;
    is_wanted[output.name] = fillable.contains(output.name);
  }
  // The metadata may list a name twice, and a reply has it once.
  std::erase_if(names, [&](std::string_view name) {
    const auto known = is_wanted.find(name);
    return known != is_wanted.end() && !std::exchange(known->second, false);
  });
}

// The engine would only call such an output unknown.
absl::Status CheckNamesNoRows(NameList scores, const ModelVersion& version) {
  if (!version.dense) return absl::OkStatus();
  const auto& known = version.dense->signature.output_positions;
  const auto other = std::ranges::find_if(scores, [&](auto name) { return !known.contains(name); });
  if (other == scores.end() || !IsLookupOutput(*other, version.schema)) return absl::OkStatus();
  return InvalidArgument(
      "output {} is a lookup's, and the request is for scores; ask for each in a request of its "
      "own",
      Quote(*other));
}

class InferenceCodec final : public Codec {
 public:
  explicit InferenceCodec(const Engine& engine) : engine_(engine) {}

  absl::StatusOr<AnyRequest> Decode(grpc::ByteBuffer& message) override {
    HOTROW_ASSIGN_OR_RETURN(const size_t typed_bytes,
                            CheckTypedContents(message, engine_.limits()));
    HOTROW_RETURN_IF_ERROR(ParseRequest(message, kInferBulk, request_, typed_bytes));
    RequestView view{.model = request_.model_name(), .implies_names = true};
    HOTROW_ASSIGN_OR_RETURN(view.model_version, ParseInferenceVersion(request_.model_version()));
    HOTROW_ASSIGN_OR_RETURN(view.output_type, OutputTypeOf(request_));
    HOTROW_ASSIGN_OR_RETURN(view.timeout, TimeoutOf(request_));
    HOTROW_RETURN_IF_ERROR(ReadOutputNames());

    std::shared_ptr<const ModelVersion> version;  // A plain lookup is read without it.
    if (!names_.empty() || HasDenseInput(request_))
      version =
          FindInferenceVersion(engine_, view.model, request_.model_version()).value_or(nullptr);
    HOTROW_ASSIGN_OR_RETURN(const bool is_for_scores,
                            AsksForScores(request_, names_, version.get()));
    if (is_for_scores) view.dense.emplace();
    if (view.dense && view.output_type != OutputType::kFloat32)
      return InvalidArgument("the parameter dtype is for lookups, not for scores");
    HOTROW_RETURN_IF_ERROR(inputs_.Read(request_, view));

    if (version != nullptr) DropUnfillableIfAllAreNamed(names_, view, *version);
    if (view.dense) {
      if (version != nullptr) HOTROW_RETURN_IF_ERROR(CheckNamesNoRows(names_, *version));
      view.score_names = names_;
    } else {
      view.outputs = GroupFeatures();
    }
    has_batch_sizes_ = !view.batch_sizes.empty();
    return view;
  }

  grpc::ByteBuffer Encode(Reply reply) const override {
    ModelInferResponse head;
    head.set_model_name(reply.version->name);
    head.set_model_version(std::to_string(reply.version->number));
    head.set_id(request_.id());
    if (reply.deltas.lowest > 0)
      (*head.mutable_parameters())["delta"].set_int64_param(
          static_cast<int64_t>(reply.deltas.lowest));
    std::vector<DenseTensor> outputs = reply.scores;
    if (!outputs.empty() && !names_.empty()) {
      outputs.clear();
      for (const std::string_view name : names_)
        outputs.push_back(*std::ranges::find(reply.scores, name, &DenseTensor::name));
    }
    std::vector<std::string> row_names(reply.tensors.size());
    for (size_t i = 0; i < reply.tensors.size(); ++i) {
      row_names[i] = names_.empty() ? DefaultName(reply.tensors[i], reply.version->schema)
                                    : std::string(names_[i]);
      outputs.push_back(RowsOf(reply, reply.tensors[i], row_names[i]));
    }
    for (const DenseTensor& tensor : outputs) {
      auto& output = *head.add_outputs();
      output.set_name(std::string(tensor.name));
      output.set_datatype(std::string(kDatatypes[static_cast<size_t>(tensor.type)]));
      output.mutable_shape()->Add(tensor.shape.begin(), tensor.shape.end());
    }
    ReplyWriter writer;
    AppendMessage(writer.framing(), head);
    for (const DenseTensor& tensor : outputs) {
      AppendFieldHeader(writer.framing(), ModelInferResponse::kRawOutputContentsFieldNumber,
                        tensor.data.size());
      writer.AppendBorrowed(tensor.data);
    }
    return std::move(writer).Finish(std::move(reply));
  }

 private:
  absl::Status ReadOutputNames() {
    for (const auto& output : request_.outputs()) {
      if (output.parameters().count("classification") +
              output.parameters().count("shared_memory_region") >
          0)
        return InvalidArgument("output {}: shared memory and classification are not supported",
                               Quote(output.name()));
      names_.emplace_back(output.name());
    }
    return absl::OkStatus();
  }

  // The engine takes an empty group to mean all of the request's pooled features.
  std::span<const NameList> GroupFeatures() {
    features_.reserve(names_.size());  // So that the lists made from it stay valid.
    for (const std::string_view name : names_)
      groups_.emplace_back(&features_.emplace_back(FeatureNameOf(name)),
                           name == kPooledOutput ? 0 : 1);
    return groups_;
  }

  static DenseTensor RowsOf(const Reply& reply, const TensorView& tensor, std::string_view name) {
    int64_t columns = 0;
    for (const Feature* feature : tensor.features)
      columns += reply.version->schema.TableOf(*feature).dim;
    return {name,
            static_cast<ElementType>(reply.output_type),
            {static_cast<int64_t>(tensor.rows), columns},
            reply.DataOf(tensor)};
  }

  std::string DefaultName(const TensorView& tensor, const Schema& schema) const {
    const Feature& first = *tensor.features[0];
    return has_batch_sizes_ || !IsPooled(schema, first) ? OutputNameOf(first) : kPooledOutput;
  }

  const Engine& engine_;
  ModelInferRequest request_;
  InferenceInputs inputs_;
  std::vector<std::string_view> names_;     // Of the outputs that were asked for.
  std::vector<std::string_view> features_;  // The feature of each of those, in a lookup.
  std::vector<NameList> groups_;
  bool has_batch_sizes_ = false;
};

}  // namespace

std::vector<TensorType> InferenceOutputsOf(const ModelVersion& version) {
  std::vector<TensorType> outputs;
  if (version.dense && version.dense->scorer.ok()) outputs = version.dense->signature.outputs;
  const size_t graph_outputs = outputs.size();
  for (TensorType& rows : LookupOutputsOf(version.schema)) {
    // If the graph has an output of this name, one entry describes both wherever it can.
    const auto scores = std::span(outputs).first(graph_outputs);
    const auto twin = std::ranges::find(scores, rows.name, &TensorType::name);
    if (twin == scores.end() || twin->type != rows.type ||
        twin->shape.size() != rows.shape.size()) {
      outputs.push_back(std::move(rows));
      continue;
    }
    for (size_t axis = 0; axis < rows.shape.size(); ++axis) {
      if (twin->shape[axis] != rows.shape[axis]) twin->shape[axis] = kAnySize;
    }
  }
  return outputs;
}

absl::StatusOr<std::shared_ptr<const ModelVersion>> FindInferenceVersion(const Engine& engine,
                                                                         std::string_view model,
                                                                         std::string_view version) {
  HOTROW_ASSIGN_OR_RETURN(const uint64_t number, ParseInferenceVersion(version));
  HOTROW_ASSIGN_OR_RETURN(const auto state, engine.registry().Find(model));
  HOTROW_ASSIGN_OR_RETURN(const auto served, state->Choose(number));
  return served->version;
}

std::unique_ptr<Codec> NewInferenceCodec(const Engine& engine) {
  return std::make_unique<InferenceCodec>(engine);
}

}  // namespace hotrow
