// Bounds the memory of requests that have begun to arrive, and have not ended. Thread-safe.
//
// gRPC shows nothing of a request until its last byte has come. It has a quota of its own, but at
// that quota it stalls or cancels the calls of every client alike. So this class estimates what
// gRPC holds for each connection, as the bytes read from its socket less those that became whole
// requests. The estimate is too high if other calls on the connection were cancelled meanwhile.
//
// Above the limit, it evicts calls on the connections that hold at least half of the mean. It
// starts with the one that has sent least of late, and with that one's newest call. Evicting the
// oldest or the largest would end each request just before it was whole.

#pragma once

#include <sys/socket.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <list>
#include <memory>
#include <string>
#include <unordered_map>
#include <utility>
#include <vector>

#include "absl/functional/any_invocable.h"
#include "base/clock.h"
#include "base/threads/mutex.h"

namespace hotrow {

// What grpc::ServerContext::peer() gives for a client.
std::string PeerName(const sockaddr& client, socklen_t size);

class PartialRequests {
  struct Connection;

 public:
  // A call's wait for one request.
  class Entry {
   public:
    // `evict` must end the call. It runs under a lock, for which Remove() waits.
    explicit Entry(absl::AnyInvocable<void()> evict) : evict_(std::move(evict)) {}

   private:
    friend PartialRequests;

    absl::AnyInvocable<void()> evict_;
    Connection* connection_ = nullptr;  // Null unless the entry is in that connection's list.
    std::list<Entry*>::iterator position_;
    uint64_t read_before_ = 0;  // From the connection, before the call began to wait.
  };

  // `largest_request` is the size of the largest that could be served.
  PartialRequests(size_t limit, size_t largest_request, Clock& clock);

  // Call this before the socket is given to gRPC.
  void AddConnection(int socket, std::string peer);

  void Add(Entry& entry, const std::string& peer);

  // `request_bytes` is 0 if no request came.
  void Remove(Entry& entry, size_t request_bytes);

  void SetLimit(size_t limit);

 private:
  struct Connection {
    uint64_t held_bytes() const { return read_bytes - std::min(read_bytes, accounted_bytes); }
    void UpdateEstimate();
    void CapEstimate(uint64_t bytes);

    int socket;
    std::string peer;
    std::list<Entry*> waiting;  // The oldest is first.
    bool is_watched = false;
    bool has_new_call = false;     // Since the last update.
    uint64_t read_bytes = 0;       // As of the last update.
    uint64_t recent_bytes = 0;     // Those of them that were read since the update before.
    uint64_t accounted_bytes = 0;  // Those that are known not to be in partial requests.
  };

  // Returns when to do so again.
  TimePoint Enforce();
  void UpdateEstimates();
  void Evict(uint64_t held_bytes, std::vector<Connection*> holders) const
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  const size_t largest_request_;
  Clock& clock_;
  size_t rounds_ = 0;  // Only the alarm uses it.
  Mutex mutex_;
  size_t limit_ ABSL_GUARDED_BY(mutex_);

  // A connection is forgotten when a new one gets its socket's number.
  std::unordered_map<int, std::shared_ptr<Connection>> by_socket_ ABSL_GUARDED_BY(mutex_);
  std::unordered_map<std::string, std::shared_ptr<Connection>> by_peer_ ABSL_GUARDED_BY(mutex_);

  // Those on which a call has waited since the last update.
  std::vector<std::shared_ptr<Connection>> watched_ ABSL_GUARDED_BY(mutex_);
  const std::unique_ptr<Alarm> alarm_;
};

}  // namespace hotrow
