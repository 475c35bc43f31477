// Lets a test of scoring read as a script.

#pragma once

#include <condition_variable>
#include <memory>
#include <mutex>
#include <optional>
#include <utility>
#include <vector>

#include "scoring/onnx/onnx_loader.h"
#include "scoring/ranker.h"
#include "tests/support/graphs.h"
#include "tests/support/matchers.h"
#include "tests/support/test_engine.h"

namespace hotrow::test {

inline Dense X(const std::vector<float>& values) {
  return {"x", {std::ssize(values), 1}, BytesOf(values)};
}

// For SumPlusX() over a CountingMatrix(): a sample for each id, whose score is 4 * (id + 1) + x.
inline Request Samples(std::vector<int64_t> ids, const std::vector<float>& x = {0}) {
  return {.features = {"a"},
          .lengths = std::vector<uint32_t>(ids.size(), 1),
          .ids = std::move(ids),
          .dense = {X(x)}};
}

// Loads graphs into ONNX Runtime, and lets a test hold up their runs and see their sizes.
class GatedLoader final : public DenseLoader {
 public:
  explicit GatedLoader(Backend& device, size_t fixed_samples = 0)
      : real_(NewOnnxLoader(BuildFolder(), device)), fixed_samples_(fixed_samples) {}

  absl::StatusOr<DenseHalf> Load(const DensePlan& plan, std::stop_token stop) const override {
    HOTROW_ASSIGN_OR_RETURN(DenseHalf dense, real_->Load(plan, stop));
    dense.scorer = std::make_shared<const Gated>(*gate_, Must(dense.scorer));
    dense.fixed_samples = fixed_samples_;
    return dense;
  }

  // While the gate is closed, runs wait at it until they are stopped.
  void SetClosed(bool closed) {
    const std::lock_guard lock(gate_->mutex);
    gate_->closed = closed;
    gate_->changed.notify_all();
  }

  // The samples of each run so far, once at least so many have begun.
  std::vector<int64_t> AwaitRuns(size_t count = 0) {
    std::unique_lock lock(gate_->mutex);
    gate_->changed.wait(lock, [&] { return gate_->runs.size() >= count; });
    return gate_->runs;
  }

 private:
  struct Gate {
    std::mutex mutex;
    std::condition_variable_any changed;
    bool closed = false;
    std::vector<int64_t> runs;
  };

  struct Gated final : Scorer {
    Gated(Gate& own_gate, std::shared_ptr<const Scorer> scorer)
        : gate(own_gate), real(std::move(scorer)) {}

    absl::Status Run(std::span<const DenseTensor> inputs, const RunLimits& limits,
                     TakeOutputs take) const override {
      {
        std::unique_lock lock(gate.mutex);
        gate.runs.push_back(inputs[0].shape[0]);
        gate.changed.notify_all();
        gate.changed.wait(lock, limits.stop, [&] { return !gate.closed; });
      }
      return real->Run(inputs, limits, take);
    }

    Gate& gate;
    std::shared_ptr<const Scorer> real;
  };

  const std::unique_ptr<DenseLoader> real_;
  const size_t fixed_samples_;
  const std::unique_ptr<Gate> gate_ = std::make_unique<Gate>();
};

// A ranker over a test's engine.
class TestRanker {
 public:
  explicit TestRanker(TestEngine& engine, const ScoringOptions& options = {})
      : engine_(engine), ranker_(options, engine.engine(), engine.clock()) {}

  std::unique_ptr<Ticket> Send(Request request, std::optional<Duration> timeout = {}) {
    auto ticket =
        std::make_unique<Ticket>(engine_.engine(), std::move(request),
                                 timeout ? engine_.clock().Now() + *timeout : kNever, &ranker_);
    engine_.engine().Dispatch();
    return ticket;
  }

  std::vector<float> Score(Request request) { return Send(std::move(request))->scores(); }
  absl::Status Refusal(Request request) { return Send(std::move(request))->status(); }

 private:
  TestEngine& engine_;
  Ranker ranker_;
};

// One model, and all that is needed to score with it.
struct Served {
  Served(Backend& backend, const Graph& graph, TestModel model = {},
         const ScoringOptions& scoring = {}, const EngineOptions& options = {})
      : loader(backend),
        engine(backend, {With(std::move(model), graph)}, options),
        ranker(engine, scoring) {}

  TestModel With(TestModel model, const Graph& graph) const {
    model.graph = graph.Bytes();
    model.dense_loader = &loader;
    return model;
  }

  GatedLoader loader;
  TestEngine engine;
  TestRanker ranker;
};

// Pooled "a" and "b" of 4 and 2 columns, and unpooled "seq" of 2. Every element of row i is i + 1.
inline TestModel ThreeTables() {
  return {
      .tensors = {CountingMatrix("a"), CountingMatrix("b", 10, 2), CountingMatrix("seq", 10, 2)},
      .tables = {{"a"}, {"b"}, {.name = "seq", .settings = {.pooling = Pooling::kNone}}}};
}

}  // namespace hotrow::test
