#include "server/limits/partial_requests.h"

#include <netdb.h>
#include <netinet/in.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <string_view>

#include "base/units.h"
#include "fmt/format.h"
#include "server/net/tcp_state.h"

namespace hotrow {
namespace {

constexpr Duration kRoundInterval = std::chrono::milliseconds(10);

// The socket of a connection that is doing nothing is looked at once in this many rounds.
constexpr size_t kRoundsWhenSilent = 10;

// A connection that seems to hold less than this may only have sent headers and pings.
constexpr size_t kNoiseBytes = 16 * kKiB;

// A little more than a request takes on the wire, with headers and the frames of HTTP/2 and TLS.
size_t WireBytes(size_t request_bytes) { return request_bytes + request_bytes / 128 + 256; }

}  // namespace

std::string PeerName(const sockaddr& client, socklen_t size) {
  std::array<char, NI_MAXHOST> text{};
  std::array<char, NI_MAXSERV> port{};
  getnameinfo(&client, size, text.data(), text.size(), port.data(), port.size(),
              NI_NUMERICHOST | NI_NUMERICSERV);
  std::string_view host = text.data();
  host = host.substr(0, host.find('%'));
  if (host.find('.') != std::string_view::npos)  // It may have IPv6's form, ::ffff:1.2.3.4.
    return fmt::format("ipv4:{}:{}", host.substr(host.rfind(':') + 1), port.data());
  const uint32_t scope = reinterpret_cast<const sockaddr_in6&>(client).sin6_scope_id;
  const std::string zone = scope == 0 ? "" : fmt::format("%25{}", scope);
  return fmt::format("ipv6:%5B{}{}%5D:{}", host, zone, port.data());
}

void PartialRequests::Connection::UpdateEstimate() {
  const uint64_t now_read = std::max(read_bytes, BytesReadFrom(socket));
  recent_bytes = now_read - std::exchange(read_bytes, now_read);
  has_new_call = false;
  CapEstimate(waiting.empty() ? 0 : read_bytes - waiting.front()->read_before_);
}

void PartialRequests::Connection::CapEstimate(uint64_t bytes) {
  accounted_bytes = read_bytes - std::min(held_bytes(), bytes);
}

PartialRequests::PartialRequests(size_t limit, size_t largest_request, Clock& clock)
    : largest_request_(largest_request),
      clock_(clock),
      limit_(limit),
      alarm_(clock.NewAlarm([this] { return Enforce(); })) {}

void PartialRequests::AddConnection(int socket, std::string peer) {
  const auto connection = std::make_shared<Connection>(Connection{socket, std::move(peer)});
  const MutexLock lock(mutex_);
  if (const auto closed = std::exchange(by_socket_[socket], connection)) {
    closed->socket = -1;
    // Its client may have connected again from the same port.
    if (const auto named = by_peer_.find(closed->peer);
        named != by_peer_.end() && named->second == closed) {
      by_peer_.erase(named);
    }
  }
  by_peer_[connection->peer] = connection;
}

void PartialRequests::Add(Entry& entry, const std::string& peer) {
  const MutexLock lock(mutex_);
  const auto named = by_peer_.find(peer);
  if (named == by_peer_.end()) return;
  Connection& connection = *named->second;
  if (!connection.is_watched) {
    if (watched_.empty()) alarm_->RingBy(clock_.Now() + kRoundInterval);
    watched_.push_back(named->second);
    connection.is_watched = true;
  }
  entry.position_ = connection.waiting.insert(connection.waiting.end(), &entry);
  entry.connection_ = &connection;
  entry.read_before_ = connection.read_bytes;
  connection.has_new_call = true;
}

void PartialRequests::Remove(Entry& entry, size_t request_bytes) {
  const MutexLock lock(mutex_);
  if (Connection* connection = std::exchange(entry.connection_, nullptr)) {
    connection->waiting.erase(entry.position_);
    connection->accounted_bytes += WireBytes(request_bytes);
  }
}

void PartialRequests::SetLimit(size_t limit) {
  const MutexLock lock(mutex_);
  limit_ = limit;
}

// The lock is taken for one connection at a time, so that requests need not wait for them all.
void PartialRequests::UpdateEstimates() {
  const bool includes_silent = ++rounds_ % kRoundsWhenSilent == 0;
  for (size_t i = 0;; ++i) {
    const MutexLock lock(mutex_);
    if (i == watched_.size()) return;
    Connection& each = *watched_[i];
    const bool is_silent = each.recent_bytes == 0 && !each.has_new_call && !each.waiting.empty();
    if (includes_silent || !is_silent) each.UpdateEstimate();
  }
}

TimePoint PartialRequests::Enforce() {
  UpdateEstimates();
  const MutexLock lock(mutex_);
  uint64_t held_bytes = 0;
  std::vector<Connection*> holders;
  for (const auto& connection : watched_) {
    connection->is_watched = !connection->waiting.empty() || connection->held_bytes() > 0;
    if (connection->waiting.empty() || connection->held_bytes() < kNoiseBytes) continue;
    held_bytes += connection->held_bytes();
    holders.push_back(connection.get());
  }
  if (held_bytes > limit_) Evict(held_bytes, std::move(holders));
  std::erase_if(watched_, [](const auto& connection) { return !connection->is_watched; });
  return watched_.empty() ? kNever : clock_.Now() + kRoundInterval;
}

void PartialRequests::Evict(uint64_t held_bytes, std::vector<Connection*> holders) const {
  const uint64_t mean = held_bytes / holders.size();
  std::erase_if(holders, [mean](const Connection* each) { return each->held_bytes() < mean / 2; });
  std::ranges::sort(holders, {}, &Connection::recent_bytes);
  const uint64_t largest = WireBytes(largest_request_);
  for (Connection* connection : holders) {
    std::list<Entry*>& waiting = connection->waiting;
    while (held_bytes > limit_ && !waiting.empty()) {
      // The last request is spared, so that one which is larger than the limit can be served.
      if (connection == holders.back() && waiting.size() == 1 &&
          connection->held_bytes() <= largest)
        return;
      waiting.back()->connection_ = nullptr;
      waiting.back()->evict_();
      waiting.pop_back();
      // Which of its calls held the bytes is not known, so the others may still hold them all.
      held_bytes -= connection->held_bytes();
      connection->CapEstimate(waiting.size() * largest);
      held_bytes += connection->held_bytes();
    }
  }
}

}  // namespace hotrow
