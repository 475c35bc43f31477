// Converts the messages of hotrow.v1.Shard to and from the engine's types, both for the
// shard that calls and for the one that answers.

#pragma once

#include <memory>

#include "absl/status/statusor.h"
#include "engine/sharding/peers.h"
#include "server/rpc/codec.h"

namespace hotrow {

std::unique_ptr<Codec> NewPartCodec();

grpc::ByteBuffer EncodePartRequest(const PartView& part, Duration timeout);

// The answer points into `message`.
absl::StatusOr<PartAnswer> DecodePartResponse(grpc::ByteBuffer& message);

}  // namespace hotrow
