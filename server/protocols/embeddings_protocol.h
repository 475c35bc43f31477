// Converts the messages of hotrow.v1.Embeddings.Lookup to and from the engine's types.

#pragma once

#include <cstddef>
#include <memory>

#include "engine/engine.h"
#include "hotrow/v1/embeddings.pb.h"
#include "server/rpc/codec.h"

namespace hotrow {

std::unique_ptr<Codec> NewEmbeddingsCodec();  // For Lookup.
std::unique_ptr<Codec> NewScoreCodec();

// The size of the largest request that `limits` allow, with a weight and a bag for each id.
size_t MaxRequestBytes(const Limits& limits);

}  // namespace hotrow
