#include "hotrow/channel.h"

#include <climits>

#include "absl/strings/str_cat.h"
#include "absl/strings/substitute.h"
#include "client/retry_policy.h"
#include "client/tls.h"
#include "grpcpp/create_channel.h"
#include "grpcpp/security/credentials.h"

namespace hotrow::client {
namespace {

std::string ServiceConfig(const ChannelOptions& options) {
  std::string config =
      absl::StrCat(R"({"retryThrottling": {"maxTokens": )", kRetryTokens, R"(, "tokenRatio": 1})");
  if (options.balance) config += R"(, "loadBalancingConfig": [{"round_robin": {}}])";
  if (options.check_health) config += R"(, "healthCheckConfig": {"serviceName": ""})";
  if (options.max_attempts > 1) {
    absl::SubstituteAndAppend(&config, R"(, "methodConfig": [{"name": [{}], "retryPolicy": {
        "initialBackoff": "$0s", "maxBackoff": "$1s", "backoffMultiplier": $2,
        "retryableStatusCodes": ["$3"], "maxAttempts": $4}}])",
                              kInitialBackoffMs / 1000.0, kMaxBackoffMs / 1000.0,
                              kBackoffMultiplier, kRetriedStatus, options.max_attempts);
  }
  return config + "}";
}

}  // namespace

absl::StatusOr<std::shared_ptr<grpc::Channel>> NewChannel(const std::string& target,
                                                          const ChannelOptions& options,
                                                          grpc::ChannelArguments arguments) {
  if (options.max_attempts < 1 || options.max_attempts > kMaxAttempts) {
    return absl::InvalidArgumentError(
        absl::StrCat("max_attempts must be from 1 to ", kMaxAttempts));
  }
  arguments.SetMaxReceiveMessageSize(-1);
  arguments.SetServiceConfigJSON(ServiceConfig(options));
  arguments.SetInt(GRPC_ARG_SERVICE_CONFIG_DISABLE_RESOLUTION, 1);
  arguments.SetInt(GRPC_ARG_ENABLE_RETRIES, options.max_attempts > 1 ? 1 : 0);
  // By default a request of over 256 KiB is never retried.
  arguments.SetInt(GRPC_ARG_PER_RPC_RETRY_BUFFER_SIZE, INT_MAX);
  arguments.SetInt(GRPC_ARG_INITIAL_RECONNECT_BACKOFF_MS, kInitialReconnectBackoffMs);
  arguments.SetInt(GRPC_ARG_MAX_RECONNECT_BACKOFF_MS, kMaxReconnectBackoffMs);
  arguments.SetInt(GRPC_ARG_DNS_MIN_TIME_BETWEEN_RESOLUTIONS_MS, kMaxReconnectBackoffMs);
  arguments.SetInt(GRPC_ARG_USE_LOCAL_SUBCHANNEL_POOL, 1);
  arguments.SetInt(GRPC_ARG_ENABLE_CHANNELZ, 0);
  if (!options.tls)
    return grpc::CreateCustomChannel(target, grpc::InsecureChannelCredentials(), arguments);

  if (options.tls->name.empty() && target.find(',') != std::string::npos) {
    return absl::InvalidArgumentError(
        absl::StrCat(target,
                     ": with TLS, a list of addresses needs the name in their certificates "
                     "(tls.peer_name, or --tls-name)"));
  }
  const absl::StatusOr<TlsSupplier> supply = WatchTlsFiles(*options.tls);
  if (!supply.ok()) return supply.status();
  grpc::experimental::TlsChannelCredentialsOptions credentials;
  (*supply)(credentials);
  if (!options.tls->name.empty()) arguments.SetSslTargetNameOverride(options.tls->name);
  return grpc::CreateCustomChannel(target, grpc::experimental::TlsCredentials(credentials),
                                   arguments);
}

}  // namespace hotrow::client
