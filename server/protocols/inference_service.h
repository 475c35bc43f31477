// The Open Inference Protocol's service, for Triton's clients and tools. Thread-safe.

#pragma once

#include <memory>

#include "grpcpp/impl/service_type.h"
#include "server/rpc/call.h"
#include "server/rpc/health.h"
#include "server/rpc/lookup_call.h"

namespace hotrow {

class InferenceService {
 public:
  // It uses the same engine and metrics as `lookup`. Both arguments must outlive it.
  InferenceService(const LookupMethod& lookup, Health& health);
  ~InferenceService();

  grpc::Service& service();

  // Keeps `count` lookups waiting, and one call of each other method.
  void Accept(grpc::ServerCompletionQueue& queue, size_t count, Acceptors& acceptors) const;

 private:
  struct Methods;

  const std::unique_ptr<Methods> methods_;
};

}  // namespace hotrow
