#include "server/protocols/shard_protocol.h"

#include <algorithm>
#include <array>
#include <chrono>
#include <optional>
#include <utility>
#include <vector>

#include "base/spans.h"
#include "base/status.h"
#include "google/protobuf/io/coded_stream.h"
#include "hotrow/v1/shard.pb.h"
#include "proto/messages.h"
#include "proto/wire_enums.h"
#include "server/protocols/reply_writer.h"
#include "server/protocols/request_parser.h"
#include "server/protocols/wire_format.h"

namespace hotrow {
namespace {

constexpr auto kPartBulk =
    std::to_array<BulkField>({{v1::PartRequest::kLengthsFieldNumber, kFixed32,
                               ReserveField<v1::PartRequest, &v1::PartRequest::mutable_lengths>},
                              {v1::PartRequest::kRowsFieldNumber, kFixed64,
                               ReserveField<v1::PartRequest, &v1::PartRequest::mutable_rows>},
                              {v1::PartRequest::kWeightsFieldNumber, kFixed32,
                               ReserveField<v1::PartRequest, &v1::PartRequest::mutable_weights>}});

// Enough for a PartItem, and for its share of the lists' headers.
constexpr size_t kUsualItemBytes = 48;

// In a part, only a whole bag is ever divided, and then by its own length.
Pooling PoolingOf(const WorkItem& item) {
  if (item.operation == Operation::kGather) return Pooling::kNone;
  return item.divisors.empty() ? Pooling::kSum : Pooling::kMean;
}

// Appends one list of every item, as a packed field.
template <typename T>
void AppendLists(std::string& out, int field, std::span<const WorkItem> items,
                 std::span<const T> WorkItem::* list) {
  size_t bytes = 0;
  for (const WorkItem& item : items) bytes += (item.*list).size_bytes();
  if (bytes == 0) return;
  AppendFieldHeader(out, field, bytes);
  for (const WorkItem& item : items) {
    out.append(reinterpret_cast<const char*>((item.*list).data()), (item.*list).size_bytes());
  }
}

// Reads a field of bytes as views of the pieces that hold it. Returns false if it is malformed.
bool ReadInPlace(google::protobuf::io::CodedInputStream& in,
                 std::vector<std::span<const std::byte>>& pieces) {
  pieces.clear();
  int left = 0;
  if (!in.ReadVarintSizeAsInt(&left)) return false;
  while (left > 0) {
    const void* data = nullptr;
    int size = 0;
    if (!in.GetDirectBufferPointer(&data, &size)) return false;
    size = std::min(size, left);
    pieces.emplace_back(static_cast<const std::byte*>(data), size);
    if (!in.Skip(size)) return false;
    left -= size;
  }
  return true;
}

bool ReadUnknownKeys(google::protobuf::io::CodedInputStream& in, std::vector<UnknownKeys>& list) {
  int size = 0;
  std::string bytes;
  v1::UnknownKeys wire;
  if (!in.ReadVarintSizeAsInt(&size) || !in.ReadString(&bytes, size) ||
      !wire.ParseFromString(bytes))
    return false;
  list.push_back({wire.item(), wire.count(), wire.first()});
  return true;
}

class PartCodec final : public Codec {
 public:
  absl::StatusOr<AnyRequest> Decode(grpc::ByteBuffer& message) override {
    HOTROW_RETURN_IF_ERROR(ParseRequest(message, kPartBulk, *request_));
    auto lengths = AsSpan(request_->lengths());
    auto rows = AsSpan(request_->rows());
    auto weights = AsSpan(request_->weights());
    items_.reserve(request_->items_size());
    for (const v1::PartItem& wire : request_->items()) {
      if (wire.lengths() > lengths.size() || wire.rows() > rows.size() ||
          wire.weights() > weights.size()) {
        return InvalidArgument("item {} reaches past the request's lists", items_.size());
      }
      HOTROW_ASSIGN_OR_RETURN(const Pooling pooling, FromWire(wire.pooling()));
      HOTROW_ASSIGN_OR_RETURN(const OutputType type, FromWire(wire.dtype()));
      WorkItem item{.table = wire.slice(),
                    .operation = pooling == Pooling::kNone ? Operation::kGather : Operation::kSum,
                    .output_type = type,
                    .rows = TakeFront(rows, wire.rows()),
                    .lengths = TakeFront(lengths, wire.lengths()),
                    .weights = TakeFront(weights, wire.weights())};
      if (pooling == Pooling::kMean) item.divisors = item.lengths;
      items_.push_back(item);
    }
    return PartView{request_->model(),
                    request_->model_version(),
                    {request_->plan_fingerprint(), request_->model_id()},
                    request_->shard(),
                    items_,
                    {request_->delta(), request_->history()},
                    TimeoutFromMicroseconds(request_->timeout_microseconds())};
  }

  grpc::ByteBuffer Encode(Reply reply) const override {
    ReplyWriter writer;
    size_t bytes = 0;
    for (const TensorView& tensor : reply.tensors) bytes += tensor.range.bytes;
    AppendNumberField(writer.framing(), v1::PartResponse::kDeltaFieldNumber, reply.deltas.lowest);
    AppendNumberField(writer.framing(), v1::PartResponse::kHighestDeltaFieldNumber,
                      reply.deltas.highest);
    AppendFixed64Field(writer.framing(), v1::PartResponse::kHistoryFieldNumber,
                       reply.version->deltas->PositionAt(reply.deltas.highest).history);
    for (const UnknownKeys& unknown : reply.unknown_keys) {
      v1::UnknownKeys wire;
      wire.set_item(unknown.tag);
      wire.set_count(unknown.count);
      wire.set_first(unknown.first);
      AppendStringField(writer.framing(), v1::PartResponse::kUnknownKeysFieldNumber,
                        wire.SerializeAsString());
    }
    AppendFieldHeader(writer.framing(), v1::PartResponse::kDataFieldNumber, bytes);
    for (const TensorView& tensor : reply.tensors) writer.AppendBorrowed(reply.DataOf(tensor));
    return std::move(writer).Finish(std::move(reply));
  }

 private:
  ArenaMessage<v1::PartRequest> request_;
  std::vector<WorkItem> items_;
};

}  // namespace

std::unique_ptr<Codec> NewPartCodec() { return std::make_unique_for_overwrite<PartCodec>(); }

// By hand, so that the ids are copied once.
grpc::ByteBuffer EncodePartRequest(const PartView& part, Duration timeout) {
  v1::PartRequest head;
  head.set_model(std::string(part.model));
  head.set_model_version(part.model_version);
  head.set_plan_fingerprint(part.fingerprint.plan);
  head.set_model_id(part.fingerprint.model_id);
  head.set_delta(part.position.delta);
  head.set_history(part.position.history);
  head.set_shard(part.shard);
  head.set_timeout_microseconds(std::max<int64_t>(timeout / std::chrono::microseconds(1), 1));
  ReplyWriter writer;
  std::string& out = writer.framing();
  size_t bytes = head.ByteSizeLong();
  for (const WorkItem& item : part.items) bytes += kUsualItemBytes + item.input_bytes();
  out.reserve(bytes);
  AppendMessage(out, head);

  v1::PartItem wire;
  for (const WorkItem& item : part.items) {
    wire.set_slice(item.table);
    wire.set_pooling(ToWire(PoolingOf(item)));
    wire.set_dtype(ToWire(item.output_type));
    wire.set_lengths(static_cast<uint32_t>(item.lengths.size()));
    wire.set_rows(static_cast<uint32_t>(item.rows.size()));
    wire.set_weights(static_cast<uint32_t>(item.weights.size()));
    AppendFieldHeader(out, v1::PartRequest::kItemsFieldNumber, wire.ByteSizeLong());
    AppendMessage(out, wire);
  }
  AppendLists(out, v1::PartRequest::kLengthsFieldNumber, part.items, &WorkItem::lengths);
  AppendLists(out, v1::PartRequest::kRowsFieldNumber, part.items, &WorkItem::rows);
  AppendLists(out, v1::PartRequest::kWeightsFieldNumber, part.items, &WorkItem::weights);
  return std::move(writer).Finish({});
}

// By hand, so that the data is not copied.
absl::StatusOr<PartAnswer> DecodePartResponse(grpc::ByteBuffer& message) {
  grpc::ProtoBufferReader reader(&message);
  google::protobuf::io::CodedInputStream in(&reader);
  PartAnswer answer;
  for (bool sound = reader.status().ok(); sound;) {
    const uint32_t tag = in.ReadTag();
    if (tag == 0) return answer;
    if (tag == (v1::PartResponse::kDeltaFieldNumber << 3 | kVarint)) {
      sound = in.ReadVarint64(&answer.deltas.lowest);
    } else if (tag == (v1::PartResponse::kHighestDeltaFieldNumber << 3 | kVarint)) {
      sound = in.ReadVarint64(&answer.deltas.highest);
    } else if (tag == (v1::PartResponse::kHistoryFieldNumber << 3 | kFixed64)) {
      sound = in.ReadLittleEndian64(&answer.history);
    } else if (tag == (v1::PartResponse::kDataFieldNumber << 3 | kDelimited)) {
      sound = ReadInPlace(in, answer.data);
    } else if (tag == (v1::PartResponse::kUnknownKeysFieldNumber << 3 | kDelimited)) {
      sound = ReadUnknownKeys(in, answer.unknown_keys);
    } else {
      sound = SkipField(in, tag).has_value();
    }
  }
  return Internal("its reply is not a valid PartResponse");
}

}  // namespace hotrow
