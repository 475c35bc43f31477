#include "engine/sharding/router.h"

#include <mutex>
#include <stop_token>
#include <utility>

#include "base/status.h"
#include "engine/sharding/scatter.h"

namespace hotrow {

// One request's parts, from when they are sent until they have been merged.
class Router::Gather {
 public:
  Gather(const Router& router, Scatter scatter, Budget::Share share, const Terms& terms, Done done)
      : router_(router),
        scatter_(std::move(scatter)),
        share_(std::move(share)),
        done_(std::move(done)),
        answers_(router.places_.size()),
        arrived_(terms.arrived),
        forward_stop_(terms.cancelled, RequestStop{stop_}) {}

  // The last of its parts to end deletes the gather.
  static void Start(std::unique_ptr<Gather> owned, Terms terms) {
    Gather* gather = owned.release();
    terms.cancelled = gather->stop_.get_token();
    terms.reserved += gather->scatter_.part_bytes();
    const std::span<Work> parts = gather->scatter_.parts();
    for (uint32_t place = 0; place < parts.size(); ++place) {
      if (parts[place].sections.empty()) continue;
      ++gather->awaited_;
      gather->router_.places_[place]->Run(std::move(parts[place]), terms,
                                          [gather, place](Answer answer) {
                                            gather->Receive(place, std::move(answer));
                                            gather->Release();
                                          });
    }
    gather->Release();
  }

 private:
  struct RequestStop {
    void operator()() const { source.request_stop(); }

    std::stop_source source;
  };

  void Receive(uint32_t place, Answer answer) {
    const bool failed = !answer.status.ok();
    {
      const std::lock_guard lock(mutex_);
      status_.Update(answer.status);
      if (router_.IsLocal(place) && answer.times) times_ = *answer.times;
      asked_a_peer_ |= !router_.IsLocal(place);
      answers_[place] = std::move(answer);
    }
    if (failed) stop_.request_stop();
  }

  void Release() {
    if (--awaited_ > 0) return;
    Answer answer = Merge();
    Done done = std::move(done_);
    delete this;  // First, so that the parts' room is free when the caller hears.
    done(std::move(answer));
  }

  Answer Merge() {
    const auto unexplained = [this] {
      const Duration explained = times_.queue + times_.fetch + times_.compute + times_.peers;
      return router_.clock_.Now() - arrived_ - explained;
    };
    if (asked_a_peer_) times_.peers = unexplained();
    if (!status_.ok()) return {.status = status_, .times = times_};
    absl::StatusOr<BufferPool::Buffer> output = router_.buffers_.Borrow(scatter_.output_bytes());
    if (!output.ok()) return {.status = output.status(), .times = times_};
    Answer answer{.tensors = scatter_.Merge(answers_, output->get()), .buffers = {*output}};
    for (const Answer& part : answers_) answer.deltas.Add(part.deltas);
    times_.compute += unexplained();
    answer.times = times_;
    return answer;
  }

  const Router& router_;
  Scatter scatter_;
  const Budget::Share share_;
  Done done_;
  std::atomic<size_t> awaited_ = 1;  // The parts that are out, and Start().

  std::mutex mutex_;
  std::vector<Answer> answers_;  // Per place.
  absl::Status status_;
  StageTimes times_;  // Of the local part that ended last.
  bool asked_a_peer_ = false;

  const TimePoint arrived_;
  std::stop_source stop_;
  const std::stop_callback<RequestStop> forward_stop_;
};

Router::Router(const ShardPlan& plan, std::vector<std::shared_ptr<Place>> places,
               std::optional<uint32_t> home, BufferPool& buffers, const Clock& clock)
    : plan_(plan), places_(std::move(places)), home_(home), buffers_(buffers), clock_(clock) {}

void Router::Run(Work work, const Terms& terms, Done done) {
  const auto copy = static_cast<uint32_t>(home_ ? *home_ : turn_++ % places_.size());
  if (const std::optional<uint32_t> place = SolePlace(work, copy)) {
    for (Work::Section& section : work.sections) {
      for (Work::Source& source : section.sources) {
        source.item.table = WholeOf(source.item.table, copy)->position;
      }
    }
    return places_[*place]->Run(std::move(work), terms, std::move(done));
  }

  Scatter scatter(plan_, work, copy);
  absl::StatusOr<Budget::Share> share =
      terms.budget->Reserve(terms.model, scatter.part_bytes(), terms.reserved);
  if (IsOverloaded(share.status())) return done({share.status()});
  if (!share.ok())
    return done({Within("with the partial results of its shards or devices", share.status())});
  Gather::Start(std::make_unique<Gather>(*this, std::move(scatter), *std::move(share), terms,
                                         std::move(done)),
                terms);
}

const ShardPlan::Part* Router::WholeOf(uint32_t table, uint32_t copy) const {
  const ShardPlan::Table& split = plan_.tables()[table];
  if (split.sharding == Sharding::kReplicated) return &split.parts[copy];
  return split.sharding == Sharding::kTable ? split.parts.data() : nullptr;
}

std::optional<uint32_t> Router::SolePlace(const Work& work, uint32_t copy) const {
  std::optional<uint32_t> place;
  for (const Work::Section& section : work.sections) {
    for (const Work::Source& source : section.sources) {
      const ShardPlan::Part* part = WholeOf(source.item.table, copy);
      if (part == nullptr || !IsLocal(part->place) || part->place != place.value_or(part->place)) {
        return std::nullopt;
      }
      place = part->place;
    }
  }
  return place.value_or(copy);
}

}  // namespace hotrow
