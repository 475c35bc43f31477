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
#include <cstdint>

#include "base/clock.h"

namespace hotrow {

class TcpState {
 public:
  explicit TcpState(int socket) : socket_(socket) {
    if (!ReadInfo(info_)) info_.tcpi_state = TCP_CLOSE;
  }

  bool is_established() const { return info_.tcpi_state == TCP_ESTABLISHED; }
  bool is_closed() const { return info_.tcpi_state == TCP_CLOSE; }
  Duration since_sent() const { return std::chrono::milliseconds(info_.tcpi_last_data_sent); }
  Duration since_received() const { return std::chrono::milliseconds(info_.tcpi_last_data_recv); }
  Duration since_data() const { return std::min(since_sent(), since_received()); }

  bool has_data_to_send() const { return Queued(SIOCOUTQ) > 0; }
  bool has_data_to_read() const { return Queued(SIOCINQ) > 0; }

  // How much this process has read from the socket, since it was opened.
  uint64_t BytesRead() const {
    // The last of these is tcpi_bytes_received, which the C library's tcp_info stops short of.
    std::array<uint64_t, 17> info{};
    ReadInfo(info);
    return info.back() - std::min(info.back(), Queued(SIOCINQ));
  }

 private:
  bool ReadInfo(auto& info) const {
    socklen_t size = sizeof info;
    return getsockopt(socket_, IPPROTO_TCP, TCP_INFO, &info, &size) == 0;
  }

  uint64_t Queued(unsigned queue) const {
    int bytes = 0;
    return !is_closed() && ioctl(socket_, queue, &bytes) == 0 ? bytes : 0;
  }

  const int socket_;
  tcp_info info_{};
};

}  // namespace hotrow
