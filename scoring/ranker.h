// Answers requests for scores. It queues a request (score_queue.h), has the engine look up its
// rows, and runs the dense half on them (dense_run.h). Thread-safe.
//
// Threads. Graphs run only on the ranker's own threads, which take the models in turn, and give way
// to those that read requests or do lookups. A lookup is begun by the thread that brings its
// request or, if the request had to wait, by one of the ranker's.
//
// Invariants.
//  - A request holds one version from its lookup to its end, so both halves are of that version.
//  - Every request's `done` is called exactly once, with no lock held.
//  - A request that has expired or been cancelled enters no further run. The alarm fails expired
//    requests on time, and stops a run once all of its requests have expired.

#pragma once

#include <cstddef>
#include <functional>
#include <list>
#include <memory>
#include <stop_token>
#include <thread>
#include <vector>

#include "backends/buffer_pool.h"
#include "base/clock.h"
#include "base/threads/mutex.h"
#include "engine/engine.h"
#include "scoring/cpu_pacer.h"
#include "scoring/score_queue.h"

namespace hotrow {

class Ranker {
 public:
  // Runs a task soon, on any thread.
  using Executor = std::function<void(absl::AnyInvocable<void()>)>;

  // The engine and the clock must outlive the ranker. If there is an `answerer`, it is given the
  // requests of a shared run to answer together.
  Ranker(const ScoringOptions& options, Engine& engine, Clock& clock, Executor answerer = {});
  ~Ranker();

  // As Engine::Enqueue(), for a request that has `dense` set, and Engine::Dispatch() must follow in
  // the same way. The reply has `scores`.
  void Enqueue(const RequestView& view, TimePoint deadline, std::stop_token cancelled,
               LookupDone done) ABSL_LOCKS_EXCLUDED(mutex_);

  // Refuses further requests, and returns once all that were accepted have been answered. The
  // engine must not be drained before this.
  void Drain() ABSL_LOCKS_EXCLUDED(mutex_);

 private:
  // What the ranker has for one model. The mutex guards its queue.
  struct Model {
    std::weak_ptr<const ModelState> state;
    std::shared_ptr<MemoryBudget> run_budget;
    ScoreQueue queue;
  };

  struct Run {
    std::vector<RunEntry> entries;
    TimePoint deadline = TimePoint::min();  // The last of its requests'.
    std::stop_source stop;
  };

  std::shared_ptr<Model> ModelOf(const std::shared_ptr<const ModelState>& state)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  void BeginLookup(std::shared_ptr<Model> model, std::shared_ptr<ScoreRequest> request)
      ABSL_LOCKS_EXCLUDED(mutex_);
  void EndLookup(Model& model, std::shared_ptr<ScoreRequest> request) ABSL_LOCKS_EXCLUDED(mutex_);

  void Work() ABSL_LOCKS_EXCLUDED(mutex_);
  void Execute(Run& run, MemoryBudget& budget) ABSL_LOCKS_EXCLUDED(mutex_);

  // These release the mutex for a while.
  void PauseForCpuLimit() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void BeginLookups(const std::shared_ptr<Model>& model) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void RunOnce(Model& model) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void Finish(ScoreRequests& ended) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  // Returns when to look again.
  TimePoint DropExpired() ABSL_LOCKS_EXCLUDED(mutex_);

  const ScoringOptions options_;
  Engine& engine_;
  Clock& clock_;
  const Executor answerer_;
  BufferPool input_buffers_;

  // For the tensors that graphs make as they run. It is apart from the requests' memory, which a
  // full queue uses up.
  const std::shared_ptr<MemoryPool> run_memory_;

  Mutex mutex_;
  std::list<std::shared_ptr<Model>> models_ ABSL_GUARDED_BY(mutex_);  // In order of their turns.
  std::list<Run> runs_ ABSL_GUARDED_BY(mutex_);
  std::optional<CpuPacer> pacer_ ABSL_GUARDED_BY(mutex_);  // Unset if there is no CPU limit.
  size_t unanswered_ ABSL_GUARDED_BY(mutex_) = 0;
  bool draining_ ABSL_GUARDED_BY(mutex_) = false;
  bool stopping_ ABSL_GUARDED_BY(mutex_) = false;
  CondVar has_work_;
  CondVar answered_;

  // These are last, so that they stop before the rest is destroyed.
  const std::unique_ptr<Alarm> alarm_;
  std::vector<std::jthread> threads_;
};

}  // namespace hotrow
