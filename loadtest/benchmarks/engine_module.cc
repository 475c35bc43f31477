// The engine behind a few C functions, for Python's ctypes. A lookup goes through the same door as
// the server's, so it pays for validation and batching.

#include <algorithm>
#include <cstdint>
#include <cstdio>
#include <future>
#include <memory>
#include <utility>
#include <vector>

#include "backends/cpu/cpu_backend.h"
#include "base/enum_names.h"
#include "base/resources.h"
#include "engine/engine.h"
#include "tables/checkpoint.h"

#define HOTROW_EXPORT extern "C" __attribute__((visibility("default")))

namespace hotrow {

class Benchmark {
 public:
  explicit Benchmark(size_t threads) : backend_(NewCpuBackend({.threads = threads})) {}

  // Every table of the checkpoint, at one precision.
  absl::Status Load(const char* path, const char* precision_name) {
    HOTROW_ASSIGN_OR_RETURN(const Precision precision, ParseEnum<Precision>(precision_name));
    HOTROW_ASSIGN_OR_RETURN(const Checkpoint checkpoint, Checkpoint::Open(path));
    ModelOptions options{kModel, path};
    for (const FoundTable& table : checkpoint.tables()) {
      options.tables.push_back({.name = table.name, .precision = precision});
    }
    HOTROW_ASSIGN_OR_RETURN(ModelPlan plan, PlanModel(options));
    HOTROW_ASSIGN_OR_RETURN(auto version,
                            LoadModel(std::move(plan), *backend_, {.threads = UsableCpus()}));
    for (const Input& input : version->schema.inputs()) features_.emplace_back(input.name);
    engine_.Publish(std::move(version));
    return absl::OkStatus();
  }

  // Copies the answer to `out`, unless that is null.
  absl::Status Lookup(std::span<const uint32_t> lengths, std::span<const int64_t> ids,
                      std::byte* out) {
    std::promise<Outcome> promise;
    std::future<Outcome> future = promise.get_future();
    engine_.Lookup({.features = features_, .lengths = lengths, .ids = ids}, kNever, cancelled_,
                   [promise = std::move(promise)](Outcome outcome) mutable {
                     promise.set_value(std::move(outcome));
                   });
    const Outcome outcome = future.get();
    if (out == nullptr || !outcome.status.ok()) return outcome.status;
    for (const auto chunk : outcome.reply.tensors[0].chunks) {
      out = std::ranges::copy(chunk, out).out;
    }
    return absl::OkStatus();
  }

 private:
  static constexpr const char* kModel = "benchmark";

  const std::unique_ptr<Backend> backend_;
  const Cancellation cancelled_ = false;
  Observer observer_;
  Engine engine_{{}, {kModel}, *backend_, SystemClock(), observer_};
  std::vector<std::string_view> features_;
};

namespace {

bool Report(const absl::Status& status) {
  if (!status.ok()) std::fprintf(stderr, "%s\n", status.ToString().c_str());
  return status.ok();
}

}  // namespace

HOTROW_EXPORT Benchmark* HotrowOpen(const char* checkpoint, const char* precision, size_t threads) {
  auto benchmark = std::make_unique<Benchmark>(threads);
  return Report(benchmark->Load(checkpoint, precision)) ? benchmark.release() : nullptr;
}

HOTROW_EXPORT bool HotrowLookup(Benchmark* benchmark, const uint32_t* lengths, size_t bags,
                                const int64_t* ids, size_t count, std::byte* out) {
  return Report(benchmark->Lookup({lengths, bags}, {ids, count}, out));
}

HOTROW_EXPORT void HotrowClose(Benchmark* benchmark) { delete benchmark; }

}  // namespace hotrow
