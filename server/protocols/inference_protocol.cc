#include "server/protocols/inference_protocol.h"

#include <algorithm>
#include <array>
#include <string>
#include <utility>
#include <vector>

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

// In the order of OutputType.
constexpr std::array kOutputDatatypes = {"FP32", "FP16", "BF16"};

absl::StatusOr<OutputType> OutputTypeOf(const ModelInferRequest& request) {
  const auto parameter = request.parameters().find("dtype");
  if (parameter == request.parameters().end()) return OutputType::kFloat32;
  const std::string& name = parameter->second.string_param();
  const auto* known = std::ranges::find(kOutputDatatypes, name,
                                        [](const char* each) { return std::string_view(each); });
  if (known != kOutputDatatypes.end())
    return static_cast<OutputType>(known - kOutputDatatypes.begin());
  return InvalidArgument("the parameter dtype is {}, not FP32, FP16 or BF16", Quote(name));
}

class InferenceCodec final : public Codec {
 public:
  absl::StatusOr<AnyRequest> Decode(grpc::ByteBuffer& message) override {
    HOTROW_RETURN_IF_ERROR(ParseRequest(message, kInferBulk, request_));
    RequestView view{.model = request_.model_name(), .implies_names = true};
    HOTROW_ASSIGN_OR_RETURN(view.model_version, ParseInferenceVersion(request_.model_version()));
    HOTROW_ASSIGN_OR_RETURN(view.output_type, OutputTypeOf(request_));
    HOTROW_RETURN_IF_ERROR(inputs_.Read(request_, view));

    names_.reserve(request_.outputs_size());  // So that the lists made from it stay valid.
    for (const auto& output : request_.outputs()) {
      if (output.parameters().count("classification") +
              output.parameters().count("shared_memory_region") >
          0)
        return InvalidArgument("output {}: shared memory and classification are not supported",
                               Quote(output.name()));
      groups_.emplace_back(&names_.emplace_back(output.name()),
                           output.name() == kPooledOutput ? 0 : 1);
    }
    view.outputs = groups_;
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
    for (size_t i = 0; i < reply.tensors.size(); ++i) {
      const TensorView& tensor = reply.tensors[i];
      auto& output = *head.add_outputs();
      output.set_name(names_.empty() ? DefaultName(tensor, reply.version->schema)
                                     : std::string(names_[i]));
      output.set_datatype(kOutputDatatypes[static_cast<size_t>(reply.output_type)]);
      int64_t columns = 0;
      for (const Feature* feature : tensor.features)
        columns += reply.version->schema.TableOf(*feature).dim;
      output.add_shape(static_cast<int64_t>(tensor.rows));
      output.add_shape(columns);
    }
    ReplyWriter writer;
    head.SerializeToString(&writer.framing());
    for (const TensorView& tensor : reply.tensors) {
      AppendFieldHeader(writer.framing(), ModelInferResponse::kRawOutputContentsFieldNumber,
                        tensor.range.bytes);
      writer.AppendBorrowed(reply.DataOf(tensor));
    }
    return std::move(writer).Finish(std::move(reply));
  }

 private:
  std::string DefaultName(const TensorView& tensor, const Schema& schema) const {
    const Feature& first = *tensor.features[0];
    return has_batch_sizes_ || schema.TableOf(first).settings.pooling == Pooling::kNone
               ? first.name
               : kPooledOutput;
  }

  ModelInferRequest request_;
  InferenceInputs inputs_;
  std::vector<std::string_view> names_;  // Of the outputs that were asked for.
  std::vector<NameList> groups_;
  bool has_batch_sizes_ = false;
};

}  // namespace

absl::StatusOr<uint64_t> ParseInferenceVersion(std::string_view text) {
  if (text.empty()) return 0;
  if (const auto number = ParseNumber<uint64_t>(text); number > 0U) return *number;
  return InvalidArgument("the version {} is not a number from 1", Quote(text));
}

std::unique_ptr<Codec> NewInferenceCodec() { return std::make_unique<InferenceCodec>(); }

}  // namespace hotrow
