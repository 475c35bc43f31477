#include "server/embeddings_protocol.h"

#include <string>
#include <utility>
#include <vector>

#include "base/status.h"
#include "google/protobuf/io/coded_stream.h"
#include "grpcpp/support/proto_buffer_reader.h"
#include "proto/messages.h"
#include "proto/wire_enums.h"
#include "server/reply_writer.h"

namespace hotrow {
namespace {

// The most bytes of a request that are not its lists of numbers. Parsing can turn two bytes of
// names, groups or unknown fields into an object of fifty, so they are measured first.
constexpr size_t kMaxNameBytes = kMiB;

// Unknown fields in a message up to this size are not worth looking for.
constexpr size_t kSmallMessage = 16 * kKiB;

// A list may come packed or one by one. With any other wire type it would be an unknown field.
bool IsNumberList(uint32_t field, uint32_t wire_type) {
  switch (field) {
    case v1::LookupRequest::kIdsFieldNumber:
      return wire_type == kDelimited || wire_type == kFixed64;
    case v1::LookupRequest::kLengthsFieldNumber:
    case v1::LookupRequest::kWeightsFieldNumber:
      return wire_type == kDelimited || wire_type == kFixed32;
    default:
      return false;
  }
}

absl::Status Malformed() { return InvalidArgument("the request is not a valid LookupRequest"); }

absl::Status CheckNameBytes(grpc::ByteBuffer& message) {
  if (message.Length() <= kMaxNameBytes) return absl::OkStatus();
  grpc::ProtoBufferReader reader(&message);
  google::protobuf::io::CodedInputStream in(&reader);
  size_t bytes = 0;
  for (int start = 0; const uint32_t tag = in.ReadTag(); start = in.CurrentPosition()) {
    uint64_t number = 0;
    int length = 0;
    const uint32_t wire_type = tag & 7;
    const bool skipped =
        (wire_type == kVarint && in.ReadVarint64(&number)) ||
        (wire_type == kFixed64 && in.Skip(8)) || (wire_type == kFixed32 && in.Skip(4)) ||
        (wire_type == kDelimited && in.ReadVarintSizeAsInt(&length) && in.Skip(length));
    if (!skipped) return Malformed();
    if (!IsNumberList(tag >> 3, wire_type)) bytes += in.CurrentPosition() - start;
    if (bytes > kMaxNameBytes) {
      return ResourceExhausted("the request has more than {} besides its lengths, ids and weights",
                               FormatSize(kMaxNameBytes));
    }
  }
  return absl::OkStatus();
}

void WriteTensor(const TensorView& tensor, const Reply& reply, ReplyWriter& writer) {
  std::string head;
  std::string dims;
  for (const Feature* feature : tensor.features) {
    AppendStringField(head, v1::Tensor::kFeaturesFieldNumber, feature->name);
    AppendVarint(dims, reply.version->schema.TableOf(*feature).dim);
  }
  size_t data_bytes = 0;
  for (const auto chunk : tensor.chunks) data_bytes += chunk.size();
  AppendStringField(head, v1::Tensor::kDimsFieldNumber, dims);
  AppendNumberField(head, v1::Tensor::kRowsFieldNumber, tensor.rows);
  AppendNumberField(head, v1::Tensor::kDtypeFieldNumber, ToWire(reply.output_type));
  AppendFieldHeader(head, v1::Tensor::kDataFieldNumber, data_bytes);

  AppendFieldHeader(writer.framing(), v1::LookupResponse::kTensorsFieldNumber,
                    head.size() + data_bytes);
  writer.framing() += head;
  for (const auto chunk : tensor.chunks) writer.Lend(chunk);
}

class EmbeddingsExchange final : public Exchange {
 public:
  absl::StatusOr<RequestView> Decode(grpc::ByteBuffer& message) override {
    HOTROW_RETURN_IF_ERROR(CheckNameBytes(message));
    if (!Parse(message, request_)) return Malformed();
    if (message.Length() > kSmallMessage) request_.DiscardUnknownFields();
    message.Clear();
    HOTROW_ASSIGN_OR_RETURN(const OutputType output_type, FromWire(request_.dtype()));

    size_t names = request_.features_size();
    for (const v1::FeatureGroup& group : request_.outputs()) names += group.features_size();
    names_.reserve(names);  // So that the lists made from it stay valid.
    for (const v1::FeatureGroup& group : request_.outputs()) {
      groups_.push_back(AddNames(group.features()));
    }
    return RequestView{.model = request_.model(),
                       .model_version = request_.model_version(),
                       .features = AddNames(request_.features()),
                       .batch_sizes = AsSpan(request_.batch_sizes()),
                       .lengths = AsSpan(request_.lengths()),
                       .ids = AsSpan(request_.ids()),
                       .weights = AsSpan(request_.weights()),
                       .outputs = groups_,
                       .output_type = output_type};
  }

  grpc::ByteBuffer Encode(Reply reply) const override {
    ReplyWriter writer;
    AppendNumberField(writer.framing(), v1::LookupResponse::kModelVersionFieldNumber,
                      reply.version->number);
    for (const TensorView& tensor : reply.tensors) WriteTensor(tensor, reply, writer);
    return std::move(writer).Finish(std::move(reply));
  }

 private:
  NameList AddNames(const google::protobuf::RepeatedPtrField<std::string>& names) {
    names_.insert(names_.end(), names.begin(), names.end());
    return NameList(names_).last(names.size());
  }

  v1::LookupRequest request_;
  std::vector<std::string_view> names_;
  std::vector<NameList> groups_;
};

}  // namespace

std::unique_ptr<Exchange> NewEmbeddingsExchange() { return std::make_unique<EmbeddingsExchange>(); }

size_t MaxRequestBytes(const Limits& limits) {
  constexpr size_t kBytesPerId = sizeof(int64_t) + sizeof(float) + sizeof(uint32_t);
  return limits.max_request_ids * kBytesPerId + 4 * kMaxNameBytes;
}

}  // namespace hotrow
