#include "server/protocols/embeddings_protocol.h"

#include <array>
#include <string>
#include <utility>
#include <vector>

#include "base/status.h"
#include "base/text.h"
#include "proto/messages.h"
#include "proto/wire_enums.h"
#include "server/protocols/reply_writer.h"
#include "server/protocols/request_parser.h"
#include "server/protocols/wire_format.h"

namespace hotrow {
namespace {

// The bulk fields of a LookupRequest, which is a Request or is in its field `parent`, and then
// `more`.
template <typename Request, auto kParent = std::identity{}>
constexpr auto BulkFieldsOf(uint32_t parent, auto... more) {
  using Sparse = v1::LookupRequest;
  return std::array{BulkField{Sparse::kLengthsFieldNumber, kFixed32,
                              ReserveField<Request, &Sparse::mutable_lengths, kParent>, parent},
                    BulkField{Sparse::kIdsFieldNumber, kFixed64,
                              ReserveField<Request, &Sparse::mutable_ids, kParent>, parent},
                    BulkField{Sparse::kWeightsFieldNumber, kFixed32,
                              ReserveField<Request, &Sparse::mutable_weights, kParent>, parent},
                    more...};
}

constexpr auto kLookupBulk = BulkFieldsOf<v1::LookupRequest>(0);
constexpr auto kScoreBulk = BulkFieldsOf<v1::ScoreRequest, &v1::ScoreRequest::mutable_sparse>(
    v1::ScoreRequest::kSparseFieldNumber, BulkField{v1::NamedTensor::kDataFieldNumber, kDelimited,
                                                    nullptr, v1::ScoreRequest::kDenseFieldNumber});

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

void WriteScore(const DenseTensor& tensor, ReplyWriter& writer) {
  std::string head;
  AppendStringField(head, v1::NamedTensor::kNameFieldNumber, tensor.name);
  for (const int64_t size : tensor.shape)
    AppendNumberField(head, v1::NamedTensor::kShapeFieldNumber, size);
  AppendNumberField(head, v1::NamedTensor::kDtypeFieldNumber, ToWire(tensor.type));
  AppendFieldHeader(head, v1::NamedTensor::kDataFieldNumber, tensor.data.size());

  AppendFieldHeader(writer.framing(), v1::ScoreResponse::kOutputsFieldNumber,
                    head.size() + tensor.data.size());
  writer.framing() += head;
  writer.AppendBorrowed(tensor.data);
}

// Writes the fields that say which weights answered.
template <typename Response>
void WriteVersion(const Reply& reply, std::string& out) {
  AppendNumberField(out, Response::kModelVersionFieldNumber, reply.version->number);
  AppendFixed64Field(out, Response::kModelIdFieldNumber, reply.version->id());
  AppendFixed64Field(out, Response::kFingerprintFieldNumber, reply.version->client_fingerprint);
  if (reply.deltas.highest == 0) return;
  AppendNumberField(out, Response::kDeltaFieldNumber, reply.deltas.lowest);
  AppendNumberField(out, Response::kHighestDeltaFieldNumber, reply.deltas.highest);
}

// The lists of names in the view of one request.
class RequestNames {
 public:
  // Call this once. The view points into `request` and into this object.
  absl::StatusOr<RequestView> ViewOf(const v1::LookupRequest& request) {
    HOTROW_ASSIGN_OR_RETURN(const OutputType output_type, FromWire(request.dtype()));
    size_t names = request.features_size();
    for (const v1::FeatureGroup& group : request.outputs()) names += group.features_size();
    names_.reserve(names);  // So that the lists made from it stay valid.
    for (const v1::FeatureGroup& group : request.outputs()) {
      groups_.push_back(Add(group.features()));
    }
    return RequestView{.model = request.model(),
                       .model_version = request.model_version(),
                       .features = Add(request.features()),
                       .batch_sizes = AsSpan(request.batch_sizes()),
                       .lengths = AsSpan(request.lengths()),
                       .ids = AsSpan(request.ids()),
                       .weights = AsSpan(request.weights()),
                       .outputs = groups_,
                       .output_type = output_type,
                       .unsigned_ids = AsSpan(request.unsigned_ids()),
                       .unweighted = AsSpan(request.unweighted()),
                       .model_id = request.model_id(),
                       .all_shards = request.all_shards()};
  }

 private:
  NameList Add(const google::protobuf::RepeatedPtrField<std::string>& names) {
    names_.insert(names_.end(), names.begin(), names.end());
    return NameList(names_).last(names.size());
  }

  std::vector<std::string_view> names_;
  std::vector<NameList> groups_;
};

class EmbeddingsCodec final : public Codec {
 public:
  absl::StatusOr<AnyRequest> Decode(grpc::ByteBuffer& message) override {
    HOTROW_RETURN_IF_ERROR(ParseRequest(message, kLookupBulk, *request_));
    return names_.ViewOf(*request_);
  }

  grpc::ByteBuffer Encode(Reply reply) const override {
    ReplyWriter writer;
    writer.framing().reserve(kUsualFraming);
    WriteVersion<v1::LookupResponse>(reply, writer.framing());
    for (const TensorView& tensor : reply.tensors) WriteTensor(tensor, reply, writer);
    return std::move(writer).Finish(std::move(reply));
  }

 private:
  ArenaMessage<v1::LookupRequest> request_;
  RequestNames names_;
};

class ScoreCodec final : public Codec {
 public:
  absl::StatusOr<AnyRequest> Decode(grpc::ByteBuffer& message) override {
    HOTROW_RETURN_IF_ERROR(ParseRequest(message, kScoreBulk, *request_));
    const v1::LookupRequest& sparse = request_->sparse();
    if (!sparse.outputs().empty() || sparse.dtype() != v1::DATA_TYPE_UNSPECIFIED)
      return InvalidArgument("`outputs` and `dtype` are for lookups, and must be unset for scores");
    for (const v1::NamedTensor& tensor : request_->dense()) {
      const absl::StatusOr<ElementType> type = ElementTypeOf(tensor.dtype());
      if (!type.ok()) return WithContext("dense input " + Quote(tensor.name()), type.status());
      dense_.push_back({tensor.name(),
                        *type,
                        {tensor.shape().begin(), tensor.shape().end()},
                        std::as_bytes(std::span(tensor.data()))});
    }
    HOTROW_ASSIGN_OR_RETURN(RequestView view, names_.ViewOf(sparse));
    view.dense = dense_;
    return view;
  }

  grpc::ByteBuffer Encode(Reply reply) const override {
    ReplyWriter writer;
    WriteVersion<v1::ScoreResponse>(reply, writer.framing());
    for (const DenseTensor& tensor : reply.scores) WriteScore(tensor, writer);
    return std::move(writer).Finish(std::move(reply));
  }

 private:
  ArenaMessage<v1::ScoreRequest> request_;
  RequestNames names_;
  std::vector<DenseTensor> dense_;
};

}  // namespace

std::unique_ptr<Codec> NewEmbeddingsCodec() {
  return std::make_unique_for_overwrite<EmbeddingsCodec>();
}

std::unique_ptr<Codec> NewScoreCodec() { return std::make_unique_for_overwrite<ScoreCodec>(); }

size_t MaxRequestBytes(const Limits& limits) {
  constexpr size_t kBytesPerId = sizeof(int64_t) + sizeof(float) + sizeof(uint32_t);
  return limits.max_request_ids * kBytesPerId + 4 * kMaxNameBytes;
}

}  // namespace hotrow
