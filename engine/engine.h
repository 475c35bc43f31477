// Answers lookups for a set of models on one backend. Every protocol comes in through Lookup().
// Thread-safe.
//
// A request's way is: validate (request_plan.h), reserve memory (budget.h), resolve ids
// (resolve_ids.h), cut (piece.h), batch (batcher.h), run (backends/backend.h).

#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "backends/backend.h"
#include "base/clock.h"
#include "cache/report.h"
#include "engine/batcher.h"
#include "engine/budget.h"
#include "engine/lookup.h"
#include "engine/observer.h"
#include "engine/request_plan.h"

namespace hotrow {

struct EngineOptions {
  BatchingOptions batching;
  Limits limits;
};

struct EngineSnapshot {
  struct Table {
    uint64_t ids;
    uint64_t unknown_ids;
  };
  struct Model {
    size_t position;  // In the engine's list.
    std::shared_ptr<const ModelVersion> version;
    std::vector<Table> tables;  // In the schema's order.
    std::optional<cache::Report> cache;
  };

  std::vector<Model> models;  // Those that are loaded.
  size_t in_flight_bytes = 0;
};

class Engine {
 public:
  // Each of `models` is refused as still loading until it is published. The backend, the clock and
  // the observer must outlive the engine.
  Engine(const EngineOptions& options, std::vector<std::string> models, Backend& backend,
         Clock& clock, Observer& observer);
  ~Engine();

  // Once for each model.
  void Publish(std::shared_ptr<const ModelVersion> version);

  // Calls `done` once, on any thread, perhaps before returning. All that `request` points to, and
  // `cancelled`, must stay valid until then.
  void Lookup(const RequestView& request, TimePoint deadline, const Cancellation& cancelled,
              LookupDone done) {
    Enqueue(request, deadline, cancelled, std::move(done));
    Dispatch();
  }

  // Lookup() in two steps, so that a caller with several requests at hand gets them batched.
  void Enqueue(const RequestView& request, TimePoint deadline, const Cancellation& cancelled,
               LookupDone done);
  void Dispatch() { batcher_.Dispatch(); }
  bool needs_dispatch() const { return batcher_.needs_dispatch(); }

  // Refuses further requests, and returns once all that were accepted have been answered.
  void Drain() { batcher_.Drain(); }

  const Limits& limits() const { return options_.limits; }
  const Backend& backend() const { return backend_; }
  size_t in_flight_bytes() const { return in_flight_.used(); }
  EngineSnapshot Snapshot() const;

 private:
  struct Published;

  absl::StatusOr<size_t> FindModel(std::string_view name) const;
  std::shared_ptr<Published> PublishedAt(size_t model) const;

  // Fills in `job` and queues it or finishes it. On failure the job is still the caller's.
  absl::Status Admit(const RequestView& request, std::shared_ptr<Job>& job, Outcome& refusal);

  const EngineOptions options_;
  const std::vector<std::string> names_;
  const Backend& backend_;
  const Clock& clock_;
  Budget in_flight_;

  mutable std::mutex mutex_;
  std::vector<std::shared_ptr<Published>> published_;  // Per name; null while loading.

  Batcher batcher_;  // Last, so that it drains first and no request is the one to free a version.
};

}  // namespace hotrow
