// What the kernel knows of a connection.

#pragma once

#include <linux/sockios.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/ioctl.h>
#include <sys/socket.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <cstddef>
#include <cstdint>

#include "base/clock.h"

namespace hotrow {

// `queue` is SIOCINQ or SIOCOUTQ.
inline uint64_t BytesQueuedIn(int socket, unsigned queue) {
  int bytes = 0;
  return ioctl(socket, queue, &bytes) == 0 ? bytes : 0;
}

// How much this process has read from the socket, since it was opened.
inline uint64_t BytesReadFrom(int socket) {
  // The C library's tcp_info stops short of the kernel's tcpi_bytes_received.
  struct {
    std::array<std::byte, 128> earlier_fields;
    uint64_t bytes_received;
  } info{};
  socklen_t size = sizeof info;
  getsockopt(socket, IPPROTO_TCP, TCP_INFO, &info, &size);
  return info.bytes_received - std::min(info.bytes_received, BytesQueuedIn(socket, SIOCINQ));
}

class TcpState {
 public:
  explicit TcpState(int socket) : socket_(socket) {
    socklen_t size = sizeof info_;
    if (getsockopt(socket, IPPROTO_TCP, TCP_INFO, &info_, &size) != 0) info_.tcpi_state = TCP_CLOSE;
  }

  bool is_established() const { return info_.tcpi_state == TCP_ESTABLISHED; }
  bool is_closed() const { return info_.tcpi_state == TCP_CLOSE; }
  Duration since_sent() const { return std::chrono::milliseconds(info_.tcpi_last_data_sent); }
  Duration since_received() const { return std::chrono::milliseconds(info_.tcpi_last_data_recv); }
  Duration since_data() const { return std::min(since_sent(), since_received()); }

  bool has_data_to_send() const { return !is_closed() && BytesQueuedIn(socket_, SIOCOUTQ) > 0; }
  bool has_data_to_read() const { return !is_closed() && BytesQueuedIn(socket_, SIOCINQ) > 0; }

 private:
  const int socket_;
  tcp_info info_{};
};

}  // namespace hotrow
