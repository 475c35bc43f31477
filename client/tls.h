// Loads TLS files and reloads them when they change, for both clients and servers. Thread-safe.

#pragma once

#include <functional>

#include "absl/status/statusor.h"
#include "grpcpp/security/tls_credentials_options.h"
#include "hotrow/channel.h"

namespace hotrow::client {

// Sets up gRPC's credentials options to use the files. It is a separate step that cannot fail,
// because gRPC 1.51 leaks options that are created and then not used.
using TlsSupplier = std::function<void(grpc::experimental::TlsCredentialsOptions&)>;

// Starts watching the files that `files` names. Fails, naming the file, if one is missing or
// unusable. If a file becomes unusable later, the last good files stay in use, and `on_refusal` is
// called on a thread that lasts as long as the process.
absl::StatusOr<TlsSupplier> WatchTlsFiles(const TlsOptions& files,
                                          void (*on_refusal)(const absl::Status&) = nullptr);

}  // namespace hotrow::client
