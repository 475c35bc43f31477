// The messages of hotrow.v1.Embeddings.Lookup, to and from the engine's types.

#pragma once

#include <cstddef>
#include <memory>

#include "engine/engine.h"
#include "hotrow/v1/embeddings.pb.h"
#include "server/rpc/codec.h"

namespace hotrow {

std::unique_ptr<Codec> NewEmbeddingsCodec();

// A size that fits any request within `limits` that has no more bags than it may have ids.
size_t MaxRequestBytes(const Limits& limits);

}  // namespace hotrow
