// gRPC channels that are set up for hotrow: for replies of any size, and for replicas.

#pragma once

#include <filesystem>
#include <memory>
#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "grpcpp/channel.h"
#include "grpcpp/support/channel_arguments.h"

namespace hotrow::client {

// The header that opens a successful lookup's reply. If a call fails after it, the reply was cut
// off, and the caller must ask again: gRPC retries nothing once a reply has begun.
inline constexpr const char* kReplyBegunKey = "hotrow-reply-begun";

// PEM files, which may be rotated: new connections use the new ones within two seconds.
struct TlsOptions {
  std::filesystem::path ca;  // Verifies the other side. Empty: the system's authorities do.

  // Both or neither, for mutual TLS.
  std::filesystem::path certificate;
  std::filesystem::path key;

  std::string name;  // To expect in the server's certificate. Empty: the target's host.
};

struct ChannelOptions {
  std::optional<TlsOptions> tls;

  // Calls go in turn to those of the target's addresses that can be reached. If not, they all go to
  // the first that connects.
  bool balance = true;

  // From 1 to 5. Only UNAVAILABLE is tried again, and never past the call's deadline. A Client
  // also makes as many attempts at a reply that is cut off.
  int max_attempts = 3;

  // Whether balancing passes over servers that are not ready. Only for targets that list every
  // replica: behind one virtual address, a draining server would fail all calls until it had gone.
  bool check_health = false;
};

// `target` is any of gRPC's: "host:port", "dns:///name:port" or "ipv4:10.0.0.1:1,10.0.0.2:1". The
// channel connects when it is first used, and shares its connections with no other.
absl::StatusOr<std::shared_ptr<grpc::Channel>> NewChannel(const std::string& target,
                                                          const ChannelOptions& options = {},
                                                          grpc::ChannelArguments arguments = {});

}  // namespace hotrow::client
