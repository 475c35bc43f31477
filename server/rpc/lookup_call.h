// Carries one request for rows or for scores, in any protocol, from gRPC to the engine and back.

#pragma once

#include <memory>

#include "engine/engine.h"
#include "grpcpp/support/byte_buffer.h"
#include "scoring/ranker.h"
#include "server/metrics/metrics.h"
#include "server/metrics/slow_log.h"
#include "server/rpc/call.h"
#include "server/rpc/codec.h"
#include "server/rpc/send_watchdog.h"

namespace hotrow {

// A gRPC method that does lookups. Its calls only queue their requests, so the thread that polls
// the completion queue must then call Engine::Dispatch().
struct LookupMethod {
  std::unique_ptr<Call> NewCall() const;

  // Makes a call of `stream` instead, which answers requests of this method one after another,
  // until one fails. `stream` must outlive the call.
  std::unique_ptr<Call> NewStream(const StreamMethod& stream) const;

  // The same for another method and protocol.
  LookupMethod With(UnaryMethod<grpc::ByteBuffer, grpc::ByteBuffer> other,
                    CodecFactory codec) const;

  UnaryMethod<grpc::ByteBuffer, grpc::ByteBuffer> method;
  CodecFactory new_codec;
  Origin origin;
  // gRPC's own limit is higher on a shard, to let its peers' requests in.
  size_t max_request_bytes;
  Engine* engine;
  Ranker* ranker;
  Metrics* metrics;
  SlowLog* slow_log;
  SendWatchdog* watchdog;
};

}  // namespace hotrow
