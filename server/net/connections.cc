#include "server/net/connections.h"

#include <fcntl.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <iterator>
#include <tuple>
#include <utility>
#include <vector>

#include "server/net/tcp_state.h"

namespace hotrow {
namespace {

// The time that a new connection gets for its first bytes, while others wait for its place.
constexpr Duration kGrace = std::chrono::milliseconds(50);

// How many connections one search for an idle one looks at.
constexpr size_t kSampleSize = 128;

int ShutDownSocket(int socket, int how) {
  return static_cast<int>(syscall(SYS_shutdown, socket, how));
}

ino_t InodeOf(int socket) {
  struct stat info{};
  return fstat(socket, &info) == 0 ? info.st_ino : 0;
}

// How long the client has left the connection unused. The server's greeting does not count, if the
// client has been silent since it was accepted, `age` ago.
Duration IdleTime(const TcpState& state, Duration age) {
  if (state.has_data_to_read()) return Duration::zero();
  const bool is_silent = state.since_received() > age + kGrace && !state.has_data_to_send();
  return is_silent ? state.since_received() : state.since_data();
}

struct Ports {
  // Never destroyed, because gRPC's threads may close sockets while the process exits.
  static Ports& All() {
    static Ports& ports = *new Ports;
    return ports;
  }

  Mutex mutex;
  std::vector<Connections*> list ABSL_GUARDED_BY(mutex);
};

}  // namespace

Connections::Connections(Duration linger) : linger_(linger) {
  Ports& ports = Ports::All();
  const MutexLock lock(ports.mutex);
  ports.list.push_back(this);
}

Connections::~Connections() {
  Ports& ports = Ports::All();
  const MutexLock lock(ports.mutex);
  std::erase(ports.list, this);
}

void Connections::Add(int socket) {
  const MutexLock lock(mutex_);
  if (const auto stale = connections_.find(socket); stale != connections_.end()) Erase(stale);
  connections_.emplace(socket, Connection{InodeOf(socket), SystemClock().Now()});
}

void Connections::SetBusy(int socket, bool is_busy) {
  const MutexLock lock(mutex_);
  if (const auto found = connections_.find(socket); found != connections_.end()) {
    found->second.is_busy = is_busy;
    found->second.since = SystemClock().Now();
  }
}

size_t Connections::count() const {
  const MutexLock lock(mutex_);
  return connections_.size();
}

bool Connections::HasRoom(size_t limit) const {
  const MutexLock lock(mutex_);
  return connections_.size() - std::min(hung_up_, limit / 8) < limit;
}

bool Connections::HangUpIdle(Duration idle) {
  const MutexLock lock(mutex_);
  const TimePoint now = SystemClock().Now();
  auto idlest = connections_.end();
  auto each = connections_.lower_bound(next_to_examine_);
  for (size_t left = std::min(kSampleSize, connections_.size()); left > 0; --left, ++each) {
    if (each == connections_.end()) each = connections_.begin();
    next_to_examine_ = each->first + 1;
    const auto& [socket, connection] = *each;
    const Duration age = now - connection.since;
    if (connection.hung_up || connection.is_busy || age < kGrace) continue;
    const TcpState state(socket);
    const Duration quiet = connection.lingering ? state.since_data() : IdleTime(state, age);
    if (quiet >= idle) std::tie(idle, idlest) = std::pair(quiet, each);
  }
  if (idlest == connections_.end()) return false;
  HangUp(idlest);
  return true;
}

void Connections::HangUpStalled(Duration stalled) {
  const MutexLock lock(mutex_);
  for (auto each = connections_.begin(); each != connections_.end();) {
    // The time is read second, or a reply that began in between would look old.
    const bool is_stalled = !each->second.lingering && TcpState(each->first).has_data_to_send() &&
                            TcpState(each->first).since_sent() >= stalled;
    each = is_stalled ? HangUp(each) : std::next(each);
  }
}

void Connections::HangUpAll() {
  const MutexLock lock(mutex_);
  for (auto each = connections_.begin(); each != connections_.end();) each = HangUp(each);
}

void Connections::Prune() {
  const MutexLock lock(mutex_);
  const TimePoint now = SystemClock().Now();
  for (auto each = connections_.begin(); each != connections_.end();) {
    const auto& [socket, connection] = *each;
    const bool has_ended = connection.lingering
                               ? now - connection.since >= linger_ || TcpState(socket).is_closed()
                               : connection.hung_up && InodeOf(socket) != connection.inode;
    each = has_ended ? Erase(each) : std::next(each);
  }
}

bool Connections::AreQuiet(Duration quiet) const {
  const MutexLock lock(mutex_);
  return std::ranges::all_of(connections_, [&](const auto& each) {
    const auto& [socket, connection] = each;
    const TcpState state(socket);
    if (state.is_closed() || InodeOf(socket) != connection.inode) return true;
    // A client that has yet to close a lingering connection is likely to be reading from its
    // buffer.
    const Duration enough = connection.lingering ? 4 * quiet : quiet;
    return state.since_data() >= enough && !state.has_data_to_send();
  });
}

bool Connections::Linger(int socket) {
  Ports& ports = Ports::All();
  const MutexLock lock(ports.mutex);
  return std::ranges::any_of(ports.list, [&](Connections* port) { return port->TakeOver(socket); });
}

bool Connections::TakeOver(int socket) {
  const MutexLock lock(mutex_);
  const auto found = connections_.find(socket);
  if (found == connections_.end()) return false;
  const ino_t inode = found->second.inode;
  Erase(found);
  if (InodeOf(socket) != inode || !TcpState(socket).is_established()) return false;
  Descriptor copy(fcntl(socket, F_DUPFD_CLOEXEC, 0));
  if (!copy.valid()) return false;
  const int number = copy.get();
  if (const auto stale = connections_.find(number); stale != connections_.end()) Erase(stale);
  connections_.emplace(number, Connection{inode, SystemClock().Now(), false, std::move(copy)});
  return true;
}

Connections::BySocket::iterator Connections::HangUp(BySocket::iterator connection) {
  auto& [socket, state] = *connection;
  // A library may close a socket with no shutdown(), if it finds the client gone at the start.
  if (state.lingering || InodeOf(socket) != state.inode) return Erase(connection);
  if (!std::exchange(state.hung_up, true)) ++hung_up_;
  ShutDownSocket(socket, SHUT_RDWR);
  return std::next(connection);
}

Connections::BySocket::iterator Connections::Erase(BySocket::iterator connection) {
  if (connection->second.hung_up) --hung_up_;
  return connections_.erase(connection);
}

}  // namespace hotrow

// NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name): glibc's are reserved.
extern "C" [[gnu::visibility("default")]] int shutdown(int socket, int how) noexcept {
  return hotrow::ShutDownSocket(socket, hotrow::Connections::Linger(socket) ? SHUT_WR : how);
}
