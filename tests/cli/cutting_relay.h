// Stands between a client and a server on loopback, and hangs up in the middle of replies.

#pragma once

#include <poll.h>

#include <array>
#include <cstdint>
#include <string>
#include <thread>

#include "tests/cli/cluster.h"

namespace hotrow::test {

// Relays one connection at a time. The first `cuts` end once the server has sent `after_bytes`.
class CuttingRelay {
 public:
  CuttingRelay(uint16_t server_port, int cuts, size_t after_bytes) {
    if (listen(port_.socket(), 1) != 0) Must(ErrnoStatus("listen"));
    thread_ = std::jthread([=, this] {
      for (int connection = 0;; ++connection) {
        const Descriptor client(accept4(port_.socket(), nullptr, nullptr, SOCK_CLOEXEC));
        if (!client.valid()) return;
        Relay(client, ConnectTo(server_port), connection < cuts ? after_bytes : SIZE_MAX);
      }
    });
  }

  // This also ends the current connection, which gRPC may keep for seconds after its client ends.
  ~CuttingRelay() { shutdown(port_.socket(), SHUT_RDWR); }

  std::string target() const { return fmt::format("127.0.0.1:{}", port_.number()); }

 private:
  void Relay(const Descriptor& client, const Descriptor& server, size_t most_bytes) const {
    std::array<pollfd, 3> ends = {
        {{client.get(), POLLIN}, {server.get(), POLLIN}, {port_.socket(), POLLHUP}}};
    std::array<char, 4096> buffer{};
    std::array<size_t, 2> sent{};
    while (sent[1] < most_bytes && poll(ends.data(), ends.size(), -1) > 0 && ends[2].revents == 0) {
      const size_t from = ends[0].revents != 0 ? 0 : 1;
      const ssize_t bytes = read(ends[from].fd, buffer.data(), buffer.size());
      if (bytes <= 0) return;
      const auto count = static_cast<size_t>(bytes);
      if (send(ends[1 - from].fd, buffer.data(), count, MSG_NOSIGNAL) != bytes) return;
      sent[from] += count;
    }
  }

  const ReservedPort port_;
  std::jthread thread_;
};

}  // namespace hotrow::test
