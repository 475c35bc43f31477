#include "server/rpc/credentials.h"

#include <span>
#include <string>

#include "grpc/grpc.h"
#include "grpc/grpc_security.h"
#include "grpcpp/version_info.h"

namespace hotrow {
namespace {

std::string_view View(const grpc_slice& slice) {
  return {reinterpret_cast<const char*>(GRPC_SLICE_START_PTR(slice)), GRPC_SLICE_LENGTH(slice)};
}

void RunFilter(void* filter, grpc_auth_context* /*context*/, const grpc_metadata* headers,
               size_t count, grpc_process_auth_metadata_done_cb done, void* call) {
  std::string_view path;
  for (const grpc_metadata& header : std::span(headers, count)) {
    if (View(header.key) == ":path") path = View(header.value);
  }
  const absl::Status status = (*static_cast<CallFilter*>(filter))(path);
  done(call, nullptr, 0, nullptr, 0, static_cast<grpc_status_code>(status.code()),
       std::string(status.message()).c_str());
}

// It uses gRPC's C interface, since in C++ only credentials for TLS can look at calls. The result
// is null if the options are unusable, and the server then fails to start.
grpc_server_credentials* NewCoreCredentials(const ServerTls& tls, CallFilter& filter) {
  grpc_server_credentials* credentials =
      tls ? grpc_tls_server_credentials_create(tls->c_credentials_options())
          : grpc_insecure_server_credentials_create();
  if (credentials == nullptr) return nullptr;
  grpc_server_credentials_set_auth_metadata_processor(credentials, {RunFilter, nullptr, &filter});
  return credentials;
}

// Both of these take ownership of `core`.
#if GRPC_CPP_VERSION_MAJOR == 1 && GRPC_CPP_VERSION_MINOR < 64
class Credentials final : public grpc::ServerCredentials {
 public:
  explicit Credentials(grpc_server_credentials* core)
      : core_(core, grpc_server_credentials_release) {}

 private:
  void SetAuthMetadataProcessor(const std::shared_ptr<grpc::AuthMetadataProcessor>&) override {}

  int AddPortToServer(const std::string& address, grpc_server* server) override {
    return grpc_server_add_http2_port(server, address.c_str(), core_.get());
  }

  const std::unique_ptr<grpc_server_credentials, void (*)(grpc_server_credentials*)> core_;
};
#else
class Credentials final : public grpc::ServerCredentials {
 public:
  explicit Credentials(grpc_server_credentials* core) : ServerCredentials(core) {}
};
#endif

}  // namespace

std::shared_ptr<grpc::ServerCredentials> NewCredentials(const ServerTls& tls, CallFilter& filter) {
  return std::make_shared<Credentials>(NewCoreCredentials(tls, filter));
}

}  // namespace hotrow
