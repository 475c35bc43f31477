#include "benchmarks/cpp/local_model.h"

#include <future>
#include <utility>

#include "base/status.h"
#include "base/system/resources.h"

namespace hotrow::loadtest {

LocalModel::LocalModel(std::shared_ptr<const ModelVersion> version, Backend& backend)
    : version_(std::move(version)),
      engine_({}, {{version_->name}}, {&backend}, SystemClock(), observer_) {
  engine_.Serve(*engine_.registry().All()[0], {{version_}});
}

absl::StatusOr<std::unique_ptr<LocalModel>> LocalModel::Load(const ModelOptions& options,
                                                             Backend& backend) {
  HOTROW_ASSIGN_OR_RETURN(ModelPlan plan, PlanModel(options));
  HOTROW_ASSIGN_OR_RETURN(auto version,
                          LoadModel(std::move(plan), {&backend}, {.threads = UsableCpus()}));
  return std::unique_ptr<LocalModel>(new LocalModel(std::move(version), backend));
}

absl::StatusOr<Reply> LocalModel::Lookup(std::span<const uint32_t> lengths,
                                         std::span<const int64_t> ids,
                                         std::span<const float> weights, OutputType type) {
  std::promise<Outcome> promise;
  std::future<Outcome> future = promise.get_future();
  engine_.Lookup({.features = version_->schema.input_names(),
                  .lengths = lengths,
                  .ids = ids,
                  .weights = weights,
                  .output_type = type},
                 kNever, {}, [promise = std::move(promise)](Outcome outcome) mutable {
                   promise.set_value(std::move(outcome));
                 });
  Outcome outcome = future.get();
  HOTROW_RETURN_IF_ERROR(outcome.status);
  return std::move(outcome.reply);
}

}  // namespace hotrow::loadtest
