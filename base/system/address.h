// Addresses to listen on, and to call.

#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"

namespace hotrow {

struct Address {
  bool operator==(const Address&) const = default;

  std::string ToString() const;

  std::string host;   // A name or a number; IPv6 without brackets.
  uint16_t port = 0;  // 0 means any port that is free.
};

// Reads an address such as "127.0.0.1:50051", "localhost:0" or "[::]:50051".
absl::StatusOr<Address> ParseAddress(std::string_view text);

// Returns `text` if it can be the gRPC target of a shard.
absl::StatusOr<std::string> ParseTarget(std::string_view text);

// Says why `address` cannot be listened on, which gRPC and the metrics library do not. It also
// catches a host name with several addresses, one of which is in use, where gRPC would quietly
// settle for the rest.
absl::Status CheckCanListen(const Address& address);

// Connects and hangs up, to wake a listener in this process.
void WakeListener(const Address& address);

}  // namespace hotrow
