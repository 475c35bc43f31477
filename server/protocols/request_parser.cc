#include "server/protocols/request_parser.h"

#include <algorithm>
#include <optional>

#include "base/status.h"
#include "google/protobuf/io/coded_stream.h"
#include "grpcpp/support/proto_buffer_reader.h"
#include "proto/messages.h"
#include "server/protocols/wire_format.h"

namespace hotrow {
namespace {

// Unknown fields in a message up to this size are not worth looking for.
constexpr size_t kSmallMessage = 16 * kKiB;

// Counts the bytes outside the bulk fields, and stops once they pass kMaxNameBytes. Returns nothing
// if the message is malformed.
std::optional<size_t> CountNameBytes(grpc::ByteBuffer& message, std::span<const BulkField> bulk) {
  grpc::ProtoBufferReader reader(&message);
  google::protobuf::io::CodedInputStream in(&reader);
  size_t bytes = 0;
  for (int start = 0; const uint32_t tag = in.ReadTag(); start = in.CurrentPosition()) {
    const std::optional<int> length = SkipField(in, tag);
    if (!length) return std::nullopt;
    const uint32_t wire_type = tag & 7;
    const auto field = std::ranges::find(bulk, tag >> 3, &BulkField::number);
    const bool is_bulk = field != bulk.end();
    if (is_bulk && wire_type != kDelimited && wire_type == field->unpacked_wire_type) continue;
    bytes += in.CurrentPosition() - start - (is_bulk ? *length : 0);
    if (bytes > kMaxNameBytes) break;
  }
  return bytes;
}

}  // namespace

absl::Status ParseRequest(grpc::ByteBuffer& bytes, std::span<const BulkField> bulk,
                          google::protobuf::Message& request) {
  const std::optional<size_t> names =
      bytes.Length() > kMaxNameBytes ? CountNameBytes(bytes, bulk) : 0;
  if (names > kMaxNameBytes) {
    return ResourceExhausted("the request has more than {} besides its lengths, ids and weights",
                             FormatSize(kMaxNameBytes));
  }
  if (!names || !Parse(bytes, request)) {
    return InvalidArgument("the request is not a valid {}",
                           std::string(request.GetDescriptor()->name()));
  }
  if (bytes.Length() > kSmallMessage) request.DiscardUnknownFields();
  bytes.Clear();
  return absl::OkStatus();
}

}  // namespace hotrow
