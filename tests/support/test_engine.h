// Lets a test of the engine read as a script.

#pragma once

#include <chrono>
#include <cstdint>
#include <future>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "engine/engine.h"
#include "engine/model/model_plan.h"
#include "scoring/ranker.h"
#include "tests/support/fake_clock.h"
#include "tests/support/files.h"

namespace hotrow::test {

struct TestModel {
  std::string name = "m";
  std::vector<TestTensor> tensors = {CountingMatrix("a")};  // None: it stays loading.
  std::vector<TableOptions> tables;
  cache::Options cache;
  bool packed = false;  // As a CPU needs for tables that stay in their file.
  TableOptions defaults;
  std::string graph;  // An ONNX file's bytes, or none.
  const DenseLoader* dense_loader = nullptr;
};

ModelPlan PlanOf(const TestModel& model);

// A DenseTensor that owns its data.
struct Dense {
  std::string name;
  Shape shape;
  std::string bytes;
  ElementType type = ElementType::kFloat32;
};

// A RequestView that owns its data.
struct Request {
  std::vector<std::string> features;
  std::vector<uint32_t> batch_sizes;
  std::vector<uint32_t> lengths;
  std::vector<int64_t> ids;
  std::vector<float> weights;
  std::vector<std::vector<std::string>> outputs;
  OutputType output_type = OutputType::kFloat32;
  std::string model;
  uint64_t model_version = 0;
  absl::InlinedVector<bool, 4> unsigned_ids;
  absl::InlinedVector<bool, 4> unweighted;
  uint64_t model_id = 0;
  bool all_shards = false;
  std::vector<Dense> dense;
};

// One bag for feature "a".
Request Bag(std::vector<int64_t> ids);

std::string BytesOf(const Reply& reply, const TensorView& tensor);
std::vector<std::string> NamesOf(const TensorView& tensor);

// A request on its way. Destroying it waits for the outcome.
class Ticket {
 public:
  // With a ranker, it is a request for scores.
  Ticket(Engine& engine, Request request, TimePoint deadline, Ranker* ranker = nullptr);
  Ticket(const Ticket&) = delete;
  ~Ticket() { outcome_.wait(); }

  void Cancel() { cancellation_.request_stop(); }
  bool ended() const;

  // These wait.
  const Outcome& outcome() const { return outcome_.get(); }
  absl::Status status() const { return outcome().status; }
  const std::vector<TensorView>& tensors() const;  // The request must have succeeded.
  std::vector<float> values(size_t tensor = 0) const;

  std::vector<float> scores(size_t output = 0) const;

  // One number for each row of the first tensor, all of whose columns must agree.
  std::vector<float> rows() const;

 private:
  Request request_;
  std::vector<std::vector<std::string_view>> names_;
  std::vector<NameList> groups_;
  std::vector<DenseTensor> dense_;
  std::stop_source cancellation_;
  std::shared_future<Outcome> outcome_;
};

class TestEngine : private Observer {
 public:
  explicit TestEngine(Backend& backend, const std::vector<TestModel>& models = {{}},
                      const EngineOptions& options = {})
      : TestEngine({&backend}, models, options, {}, nullptr) {}
  TestEngine(const Backends& backends, const std::vector<TestModel>& models,
             const EngineOptions& options, ShardId shard, Peers* peers);

  Engine& engine() { return engine_; }
  FakeClock& clock() { return clock_; }
  ModelSnapshot Snapshot(size_t model = 0) const {
    return engine_.registry().All().at(model)->Snapshot(clock_.Now());
  }

  // Queues a request without dispatching it.
  std::unique_ptr<Ticket> Enqueue(Request request, std::optional<Duration> timeout = {});
  std::unique_ptr<Ticket> Send(Request request, std::optional<Duration> timeout = {});

  // The requests in each batch so far, as told to the observer.
  std::vector<size_t> batch_sizes();

 private:
  std::unique_ptr<ModelObserver> NewModelObserver(const std::string& model) override;

  std::mutex mutex_;
  std::vector<size_t> batch_sizes_;
  FakeClock clock_;
  Engine engine_;
};

}  // namespace hotrow::test
