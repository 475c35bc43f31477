// A server's credentials. They are also the one place where gRPC shows a call before queueing it.

#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string_view>

#include "absl/status/status.h"
#include "grpcpp/security/server_credentials.h"

namespace hotrow {

using ServerTls = std::optional<grpc::experimental::TlsServerCredentialsOptions>;

// Decides whether a call of the method at `path` may go on. It must be quick.
using CallFilter = std::function<absl::Status(std::string_view path)>;

// They are for plaintext if there is no `tls`. `filter` must outlive the server that uses them.
std::shared_ptr<grpc::ServerCredentials> NewCredentials(const ServerTls& tls, CallFilter& filter);

}  // namespace hotrow
