// Shards in one process, which reach each other by function calls.

#pragma once

#include <algorithm>
#include <atomic>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "base/status.h"
#include "engine/sharding/peers.h"
#include "tests/support/test_engine.h"

namespace hotrow::test {

class TestCluster final : private Peers {
 public:
  struct Shard {
    Backends backends;
    TestModel model;
  };

  explicit TestCluster(const std::vector<Shard>& shards, const EngineOptions& options = {})
      : calls_(shards.size()) {
    const auto count = static_cast<uint32_t>(shards.size());
    for (uint32_t i = 0; i < count; ++i) {
      routes_.push_back(i);
      engines_.push_back(
          std::make_unique<TestEngine>(shards[i].backends, std::vector{shards[i].model}, options,
                                       ShardId{i, count}, static_cast<Peers*>(this)));
    }
  }

  ~TestCluster() override {
    for (const auto& each : engines_) each->engine().Drain();
  }

  TestEngine& operator[](size_t shard) { return *engines_[shard]; }

  // Calls for `shard` go to another, or to none.
  static constexpr size_t kNowhere = SIZE_MAX;
  void Reroute(size_t shard, size_t to) { routes_[shard] = to; }

  size_t calls_to(size_t shard) const { return calls_[shard]; }

 private:
  std::string_view TargetOf(uint32_t) const override { return "target"; }

  void Ask(const PartView& part, TimePoint deadline, std::stop_token cancelled,
           Done done) override {
    ++calls_[part.shard];
    if (routes_[part.shard] == kNowhere) return done(Unavailable("it is down"));
    Engine& peer = engines_[routes_[part.shard]]->engine();
    peer.Enqueue(
        part, deadline, std::move(cancelled),
        [done = std::move(done)](Outcome outcome) mutable { Answer(std::move(outcome), done); });
    peer.Dispatch();
  }

  static void Answer(Outcome outcome, Done& done) {
    if (!outcome.status.ok()) return done(outcome.status);
    Reply& reply = outcome.reply;
    reply.reservation = {};  // A real peer's is released once the reply has been sent.
    PartAnswer answer{.deltas = reply.deltas,
                      .history = reply.version->deltas->PositionAt(reply.deltas.highest).history,
                      .unknown_keys = reply.unknown_keys};
    for (const TensorView& tensor : reply.tensors) answer.data.push_back(reply.DataOf(tensor));
    done(std::move(answer));
  }

  std::vector<std::atomic<size_t>> calls_;
  std::vector<size_t> routes_;
  std::vector<std::unique_ptr<TestEngine>> engines_;
};

}  // namespace hotrow::test
