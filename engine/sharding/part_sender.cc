#include "engine/sharding/part_sender.h"

#include <algorithm>
#include <forward_list>
#include <stop_token>
#include <tuple>
#include <utility>

#include "base/spans.h"
#include "base/status.h"
#include "base/units.h"

namespace hotrow {
namespace {

// Above this many bytes of ids and results, the cost of a call hardly matters.
constexpr size_t kMaxSharedBytes = 512 * kKiB;

// Sharing a call may bring a part's deadline forward by a twentieth of the time that it was given.
constexpr int kDeadlineSlack = 20;

// A peer gets a little less time than the caller gave. The caller then hears which shard was late,
// rather than only that its own deadline passed.
TimePoint DeadlineForPeer(const RequestContext& context, Duration timeout) {
  if (context.deadline == kNever) return context.arrived + timeout;
  using namespace std::chrono_literals;
  const Duration allowed = context.deadline - context.arrived;
  // gRPC rounds each deadline up to a millisecond.
  return context.deadline - std::min(std::clamp<Duration>(allowed / 10, 3ms, 100ms), allowed / 3);
}

// Reads an answer's data from start to end.
class DataReader {
 public:
  explicit DataReader(const PartAnswer& answer) : pieces_(answer.data) {}

  void Read(std::byte* to, size_t bytes) {
    while (bytes > 0) {
      if (piece_.empty()) piece_ = TakeFront(pieces_, 1)[0];
      const std::span<const std::byte> from = TakeFront(piece_, std::min(bytes, piece_.size()));
      to = std::ranges::copy(from, to).out;
      bytes -= from.size();
    }
  }

 private:
  std::span<const std::span<const std::byte>> pieces_;
  std::span<const std::byte> piece_;
};

}  // namespace

struct PartSender::Part {
  const ModelVersion* version;
  uint32_t shard;
  std::vector<PlannedItem> items;
  TimePoint arrived;
  TimePoint deadline;
  std::stop_token cancelled;
  LookupExecutor::Done done;
  size_t input_bytes = 0;
  size_t output_bytes = 0;
};

// One call to a peer, for one or more parts.
class PartSender::Call {
 public:
  Call(Peers& peers, Part first) : peers_(peers) { Add(std::move(first)); }

  // Parts must be offered in order of their deadlines.
  bool HasRoomFor(const Part& part) const {
    const Part& first = parts_[0];
    return part.version == first.version && part.shard == first.shard &&
           bytes_ + part.input_bytes + part.output_bytes <= kMaxSharedBytes &&
           part.deadline - first.deadline <= (part.deadline - part.arrived) / kDeadlineSlack;
  }

  void Add(Part part) {
    bytes_ += part.input_bytes + part.output_bytes;
    parts_.push_back(std::move(part));
  }

  static void Start(std::unique_ptr<Call> call) {
    const Part& first = call->parts_[0];
    const ModelVersion& version = *first.version;
    std::vector<WorkItem> items;
    items.reserve(call->parts_.size() * first.items.size());
    for (const Part& part : call->parts_)
      items.insert(items.end(), part.items.begin(), part.items.end());
    const PartView view{
        version.name, version.number, version.fingerprint,
        first.shard,  items,          version.deltas->PositionAt(version.deltas->begun())};
    const std::stop_token cancelled = call->WatchCancellations();
    Peers& peers = call->peers_;
    peers.Ask(view, first.deadline, cancelled,
              [call = std::move(call)](const absl::StatusOr<PartAnswer>& answer) {
                call->watches_.clear();
                const absl::Status status = answer.ok() ? call->Check(*answer) : answer.status();
                status.ok() ? call->Deliver(*answer) : call->Fail(status);
              });
  }

 private:
  struct CountCancellation {
    void operator()() const {
      // A copy, since stopping may end the call, and so destroy its source.
      if (++call->cancelled_parts_ == call->parts_.size())
        std::stop_source(call->stop_).request_stop();
    }

    Call* call;
  };

  std::stop_token WatchCancellations() {
    if (parts_.size() == 1) return parts_[0].cancelled;
    stop_ = std::stop_source();
    for (const Part& part : parts_) watches_.emplace_front(part.cancelled, CountCancellation{this});
    return stop_.get_token();
  }

  absl::Status Check(const PartAnswer& answer) const {
    size_t sent = 0;
    size_t wanted = 0;
    size_t items = 0;
    for (const std::span<const std::byte> piece : answer.data) sent += piece.size();
    for (const Part& part : parts_) wanted += part.output_bytes;
    for (const Part& part : parts_) items += part.items.size();
    for (const UnknownKeys& unknown : answer.unknown_keys) {
      if (unknown.tag >= items) return Internal("it reported on item {}", unknown.tag);
    }
    if (sent != wanted) return Internal("it sent {} bytes in place of {}", sent, wanted);
    return CheckSameHistory(*parts_[0].version, {answer.deltas.highest, answer.history});
  }

  void Deliver(const PartAnswer& answer) {
    DataReader reader(answer);
    absl::Status status;  // After a failure the reader is out of step, so the later parts fail too.
    size_t first_item = 0;
    for (Part& part : parts_) {
      if (status.ok()) status = ReadResults(part, reader);
      std::exchange(part.done, nullptr)({.status = status,
                                         .deltas = answer.deltas,
                                         .unknown_keys = UnknownKeysOf(part, first_item, answer)});
      first_item += part.items.size();
    }
  }

  static std::vector<UnknownKeys> UnknownKeysOf(const Part& part, size_t first_item,
                                                const PartAnswer& answer) {
    std::vector<UnknownKeys> own;
    for (const auto& [item, count, first] : answer.unknown_keys) {
      if (item >= first_item && item - first_item < part.items.size())
        own.push_back({part.items[item - first_item].tag, count, first});
    }
    return own;
  }

  static absl::Status ReadResults(const Part& part, DataReader& reader) {
    for (const PlannedItem& item : part.items) {
      HOTROW_ASSIGN_OR_RETURN(const OutputColumns output, item.Place());
      for (size_t row = 0; row < item.output_rows(); ++row)
        reader.Read(output.Row(row), item.row_bytes);
    }
    return absl::OkStatus();
  }

  void Fail(const absl::Status& error) {
    const bool concerns_all = parts_.size() == 1 || IsOverloaded(error) ||
                              absl::IsDeadlineExceeded(error) || absl::IsCancelled(error);
    const uint32_t shard = parts_[0].shard;
    absl::Status named =
        WithContext(fmt::format("shard {} ({})", shard, peers_.TargetOf(shard)), error);
    if (IsOverloaded(error)) named = Overloaded(Message(named));
    for (Part& part : parts_) {
      if (concerns_all) {
        std::exchange(part.done, nullptr)({named});
      } else {
        Start(std::make_unique<Call>(peers_, std::move(part)));
      }
    }
  }

  Peers& peers_;
  std::vector<Part> parts_;
  size_t bytes_ = 0;

  // These are used only if there are several parts.
  std::stop_source stop_{std::nostopstate};
  std::atomic<size_t> cancelled_parts_ = 0;
  std::forward_list<std::stop_callback<CountCancellation>> watches_;
};

class PartSender::Executor final : public LookupExecutor {
 public:
  Executor(PartSender& sender, const ModelVersion& version, uint32_t shard)
      : sender_(sender), version_(version), shard_(shard) {}

  void Run(LookupPlan lookup_plan, const RequestContext& context, Done done) override {
    Part part{&version_,
              shard_,
              std::move(lookup_plan.items),
              context.arrived,
              DeadlineForPeer(context, sender_.timeout_),
              context.cancelled,
              std::move(done)};
    for (const PlannedItem& item : part.items) {
      part.input_bytes += item.input_bytes();
      part.output_bytes += item.output_bytes();
    }
    sender_.Add(std::move(part));
  }

 private:
  PartSender& sender_;
  const ModelVersion& version_;
  const uint32_t shard_;
};

PartSender::PartSender(Peers& peers, Duration timeout) : peers_(peers), timeout_(timeout) {}

PartSender::~PartSender() = default;

std::unique_ptr<LookupExecutor> PartSender::NewExecutor(const ModelVersion& version,
                                                        uint32_t shard) {
  return std::make_unique<Executor>(*this, version, shard);
}

void PartSender::Add(Part part) {
  // A part with no items asks only which version the peer has, and a large one gains nothing by
  // sharing.
  if (part.items.empty() || part.input_bytes + part.output_bytes > kMaxSharedBytes / 2)
    return Call::Start(std::make_unique<Call>(peers_, std::move(part)));
  const MutexLock lock(mutex_);
  queued_.push_back(std::move(part));
  needs_dispatch_.store(true, std::memory_order_relaxed);
}

void PartSender::Dispatch() {
  std::vector<Part> parts;
  {
    const MutexLock lock(mutex_);
    needs_dispatch_.store(false, std::memory_order_relaxed);
    parts.swap(queued_);
  }
  std::ranges::sort(parts, {}, [](const Part& part) {
    return std::tuple(reinterpret_cast<uintptr_t>(part.version), part.shard, part.deadline);
  });
  for (auto next = parts.begin(); next != parts.end();) {
    auto call = std::make_unique<Call>(peers_, std::move(*next++));
    while (next != parts.end() && call->HasRoomFor(*next)) call->Add(std::move(*next++));
    Call::Start(std::move(call));
  }
}

}  // namespace hotrow
