#include "tests/support/test_engine.h"

#include <algorithm>
#include <utility>

#include "tests/support/matchers.h"

namespace hotrow::test {
namespace {

ModelNames NamesOfModels(const std::vector<TestModel>& models) {
  ModelNames names;
  for (const TestModel& model : models) names.all.push_back(model.name);
  return names;
}

std::vector<float> AsFloats(std::span<const std::byte> bytes) {
  std::vector<float> values(bytes.size() / sizeof(float));
  std::ranges::copy(bytes, reinterpret_cast<std::byte*>(values.data()));
  return values;
}

}  // namespace

ModelPlan PlanOf(const TestModel& model) {
  const TempDir dir;
  ModelPlan plan =
      Must(PlanModel({model.name,
                      dir.Write("model.safetensors", Safetensors(model.tensors)),
                      model.tables,
                      model.cache,
                      {},
                      model.defaults,
                      {},
                      {},
                      {},
                      model.graph.empty() ? "" : dir.Write(kDenseFile, model.graph).native()}));
  if (!model.packed) return plan;
  Must(plan.Calibrate({}));
  plan.sources = Packed(plan.sources);
  return plan;
}

Request Bag(std::vector<int64_t> ids) {
  return {.features = {"a"}, .lengths = {static_cast<uint32_t>(ids.size())}, .ids = std::move(ids)};
}

std::string BytesOf(const Reply& reply, const TensorView& tensor) {
  const std::span<const std::byte> data = reply.DataOf(tensor);
  return {reinterpret_cast<const char*>(data.data()), data.size()};
}

std::vector<std::string> NamesOf(const TensorView& tensor) {
  std::vector<std::string> names;
  names.reserve(tensor.features.size());
  for (const Feature* feature : tensor.features) names.push_back(feature->name);
  return names;
}

Ticket::Ticket(Engine& engine, Request request, TimePoint deadline, Ranker* ranker)
    : request_(std::move(request)) {
  for (const auto& group : request_.outputs) {
    groups_.emplace_back(names_.emplace_back(group.begin(), group.end()));
  }
  names_.emplace_back(request_.features.begin(), request_.features.end());
  std::promise<Outcome> promise;
  outcome_ = promise.get_future();
  RequestView view{
      request_.model,       request_.model_version, names_.back(),       request_.batch_sizes,
      request_.lengths,     request_.ids,           request_.weights,    groups_,
      request_.output_type, request_.unsigned_ids,  request_.unweighted, request_.model_id,
      request_.all_shards};
  LookupDone done = [promise = std::move(promise)](Outcome outcome) mutable {
    std::promise<Outcome>(std::move(promise)).set_value(std::move(outcome));
  };
  if (ranker == nullptr) {
    engine.Enqueue(view, deadline, cancellation_.get_token(), std::move(done));
    return;
  }
  for (const Dense& each : request_.dense)
    dense_.push_back({each.name, each.type, each.shape, std::as_bytes(std::span(each.bytes))});
  view.dense = dense_;
  ranker->Enqueue(view, deadline, cancellation_.get_token(), std::move(done));
}

bool Ticket::ended() const { return outcome_.wait_for(Duration()) == std::future_status::ready; }

const std::vector<TensorView>& Ticket::tensors() const {
  Must(status());
  return outcome().reply.tensors;
}

std::vector<float> Ticket::values(size_t tensor) const {
  return AsFloats(outcome().reply.DataOf(tensors().at(tensor)));
}

std::vector<float> Ticket::scores(size_t output) const {
  Must(status());
  return AsFloats(outcome().reply.scores.at(output).data);
}

std::vector<float> Ticket::rows() const {
  const std::vector<float> all = values();
  std::vector<float> rows;
  for (size_t i = 0; i < all.size(); ++i) {
    if (i % (all.size() / tensors()[0].rows) == 0) rows.push_back(all[i]);
    EXPECT_EQ(all[i], rows.back()) << "element " << i;
  }
  return rows;
}

TestEngine::TestEngine(const Backends& backends, const std::vector<TestModel>& models,
                       const EngineOptions& options, ShardId shard, Peers* peers)
    : engine_(options, NamesOfModels(models), backends, clock_, *this, peers) {
  for (const TestModel& model : models) {
    if (!model.tensors.empty())
      engine_.Serve(*Must(engine_.registry().Find(model.name)),
                    {{Must(LoadModel(PlanOf(model), backends, {}, shard, model.dense_loader))}});
  }
}

std::unique_ptr<Ticket> TestEngine::Enqueue(Request request, std::optional<Duration> timeout) {
  return std::make_unique<Ticket>(engine_, std::move(request),
                                  timeout ? clock_.Now() + *timeout : kNever);
}

std::unique_ptr<Ticket> TestEngine::Send(Request request, std::optional<Duration> timeout) {
  auto ticket = Enqueue(std::move(request), timeout);
  engine_.Dispatch();
  return ticket;
}

std::vector<size_t> TestEngine::batch_sizes() {
  const std::lock_guard lock(mutex_);
  return batch_sizes_;
}

std::unique_ptr<ModelObserver> TestEngine::NewModelObserver(const std::string& /*model*/) {
  struct Recorder final : ModelObserver {
    explicit Recorder(TestEngine& engine) : owner(engine) {}

    void OnBatch(size_t requests, size_t /*ids*/) override {
      const std::lock_guard lock(owner.mutex_);
      owner.batch_sizes_.push_back(requests);
    }

    TestEngine& owner;
  };
  return std::make_unique<Recorder>(*this);
}

}  // namespace hotrow::test
