#include "server/protocols/embeddings_protocol.h"

#include <array>
#include <string>
#include <utility>
#include <vector>

#include "base/status.h"
#include "proto/messages.h"
#include "proto/wire_enums.h"
#include "server/protocols/reply_writer.h"
#include "server/protocols/request_parser.h"
#include "server/protocols/wire_format.h"

namespace hotrow {
namespace {

constexpr auto kLookupBulk = std::to_array<BulkField>(
    {{v1::LookupRequest::kLengthsFieldNumber, kFixed32,
      ReserveField<v1::LookupRequest, &v1::LookupRequest::mutable_lengths>},
     {v1::LookupRequest::kIdsFieldNumber, kFixed64,
      ReserveField<v1::LookupRequest, &v1::LookupRequest::mutable_ids>},
     {v1::LookupRequest::kWeightsFieldNumber, kFixed32,
      ReserveField<v1::LookupRequest, &v1::LookupRequest::mutable_weights>}});

// Enough for the names and dims of a few dozen features.
constexpr size_t kUsualFraming = 1000;

void WriteTensor(const TensorView& tensor, const Reply& reply, ReplyWriter& writer) {
  std::string head;
  std::string dims;
  head.reserve(kUsualFraming);
  for (const Feature* feature : tensor.features) {
    AppendStringField(head, v1::Tensor::kFeaturesFieldNumber, feature->name);
    AppendVarint(dims, reply.version->schema.TableOf(*feature).dim);
  }
  const size_t data_bytes = tensor.range.bytes;
  AppendStringField(head, v1::Tensor::kDimsFieldNumber, dims);
  AppendNumberField(head, v1::Tensor::kRowsFieldNumber, tensor.rows);
  AppendNumberField(head, v1::Tensor::kDtypeFieldNumber, ToWire(reply.output_type));
  if (reply.version->schema.TableOf(*tensor.features[0]).settings.pooling == Pooling::kNone)
    AppendNumberField(head, v1::Tensor::kUnpooledFieldNumber, 1);
  AppendFieldHeader(head, v1::Tensor::kDataFieldNumber, data_bytes);

  AppendFieldHeader(writer.framing(), v1::LookupResponse::kTensorsFieldNumber,
                    head.size() + data_bytes);
  writer.framing() += head;
  writer.AppendBorrowed(reply.DataOf(tensor));
}

class EmbeddingsCodec final : public Codec {
 public:
  absl::StatusOr<AnyRequest> Decode(grpc::ByteBuffer& message) override {
    HOTROW_RETURN_IF_ERROR(ParseRequest(message, kLookupBulk, *request_));
    HOTROW_ASSIGN_OR_RETURN(const OutputType output_type, FromWire(request_->dtype()));

    size_t names = request_->features_size();
    for (const v1::FeatureGroup& group : request_->outputs()) names += group.features_size();
    names_.reserve(names);  // So that the lists made from it stay valid.
    for (const v1::FeatureGroup& group : request_->outputs()) {
      groups_.push_back(AddNames(group.features()));
    }
    return RequestView{.model = request_->model(),
                       .model_version = request_->model_version(),
                       .features = AddNames(request_->features()),
                       .batch_sizes = AsSpan(request_->batch_sizes()),
                       .lengths = AsSpan(request_->lengths()),
                       .ids = AsSpan(request_->ids()),
                       .weights = AsSpan(request_->weights()),
                       .outputs = groups_,
                       .output_type = output_type,
                       .unsigned_ids = AsSpan(request_->unsigned_ids()),
                       .unweighted = AsSpan(request_->unweighted()),
                       .model_id = request_->model_id(),
                       .all_shards = request_->all_shards()};
  }

  grpc::ByteBuffer Encode(Reply reply) const override {
    ReplyWriter writer;
    writer.framing().reserve(kUsualFraming);
    AppendNumberField(writer.framing(), v1::LookupResponse::kModelVersionFieldNumber,
                      reply.version->number);
    AppendFixed64Field(writer.framing(), v1::LookupResponse::kModelIdFieldNumber,
                       reply.version->id());
    AppendFixed64Field(writer.framing(), v1::LookupResponse::kFingerprintFieldNumber,
                       reply.version->client_fingerprint);
    if (reply.deltas.highest > 0) {
      AppendNumberField(writer.framing(), v1::LookupResponse::kDeltaFieldNumber,
                        reply.deltas.lowest);
      AppendNumberField(writer.framing(), v1::LookupResponse::kHighestDeltaFieldNumber,
                        reply.deltas.highest);
    }
    for (const TensorView& tensor : reply.tensors) WriteTensor(tensor, reply, writer);
    return std::move(writer).Finish(std::move(reply));
  }

 private:
  NameList AddNames(const google::protobuf::RepeatedPtrField<std::string>& names) {
    names_.insert(names_.end(), names.begin(), names.end());
    return NameList(names_).last(names.size());
  }

  ArenaMessage<v1::LookupRequest> request_;
  std::vector<std::string_view> names_;
  std::vector<NameList> groups_;
};

}  // namespace

std::unique_ptr<Codec> NewEmbeddingsCodec() {
  return std::make_unique_for_overwrite<EmbeddingsCodec>();
}

size_t MaxRequestBytes(const Limits& limits) {
  constexpr size_t kBytesPerId = sizeof(int64_t) + sizeof(float) + sizeof(uint32_t);
  return limits.max_request_ids * kBytesPerId + 4 * kMaxNameBytes;
}

}  // namespace hotrow
