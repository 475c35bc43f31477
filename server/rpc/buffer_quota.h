// Makes gRPC's buffers for requests that are still arriving share limits.max_in_flight_size with
// the engine: gRPC may hold a fixed amount, and whatever the engine leaves unused. Thread-safe.

#pragma once

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cstddef>
#include <memory>

#include "base/clock.h"
#include "base/threads/mutex.h"
#include "engine/engine.h"
#include "server/rpc/rpc_server.h"

namespace hotrow {

class BufferQuota {
 public:
  // Enough for idle calls and for a request of the default largest size, without gRPC running
  // short.
  static constexpr size_t kFixedBytes = 192 * kMiB;

  // `shared_bytes` is the most that the engine may have in flight.
  BufferQuota(RpcServer& server, const Engine& engine, size_t shared_bytes)
      : server_(server), engine_(engine), shared_bytes_(shared_bytes) {
    Resize();
  }

  // Call this when the engine may have taken more. It is cheap.
  void Update() {
    if (EngineBytes() > taken_.load(std::memory_order_relaxed)) alarm_->RingBy(Resize());
  }

 private:
  static constexpr size_t kStepBytes = 8 * kMiB;

  // Leaves out the messages that wait to be decoded, since they are still in gRPC's buffers.
  size_t EngineBytes() const {
    const size_t bytes = engine_.in_flight_bytes();
    if (bytes < kStepBytes) return 0;
    return (bytes - std::min(bytes, engine_.message_bytes())) / kStepBytes * kStepBytes;
  }

  // Returns when to look whether the engine has given any back.
  TimePoint Resize() {
    const MutexLock lock(mutex_);
    taken_ = EngineBytes();
    server_.SetBufferBytes(kFixedBytes + shared_bytes_ - taken_);
    return taken_ > 0 ? SystemClock().Now() + std::chrono::milliseconds(5) : kNever;
  }

  RpcServer& server_;
  const Engine& engine_;
  const size_t shared_bytes_;
  Mutex mutex_;
  std::atomic<size_t> taken_ = 0;
  const std::unique_ptr<Alarm> alarm_ = SystemClock().NewAlarm([this] { return Resize(); });
};

}  // namespace hotrow
