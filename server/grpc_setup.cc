#include "server/grpc_setup.h"

#include <string>

#include "absl/synchronization/mutex.h"
#include "base/log.h"
#include "google/protobuf/stubs/common.h"
#include "grpc/grpc.h"
#include "grpc/support/log.h"

#if GOOGLE_PROTOBUF_VERSION < 4022000
#include "google/protobuf/stubs/logging.h"
#endif
#if __has_include("grpcpp/version_info.h")
#include "grpcpp/version_info.h"
#endif

namespace hotrow {

void SetUpGrpc() {
#if !defined(GRPC_CPP_VERSION_MINOR) || (GRPC_CPP_VERSION_MAJOR == 1 && GRPC_CPP_VERSION_MINOR < 65)
  gpr_set_log_function([](gpr_log_func_args* entry) {
    Log(LogLevel::kDebug, entry->message, {{"library", "grpc"}});
  });
#endif
#if GOOGLE_PROTOBUF_VERSION < 4022000
  google::protobuf::SetLogHandler(
      [](google::protobuf::LogLevel level, const char*, int, const std::string& message) {
        Log(level == google::protobuf::LOGLEVEL_FATAL ? LogLevel::kError : LogLevel::kDebug,
            message, {{"library", "protobuf"}});
      });
#endif
  // Debian and Ubuntu build Abseil with this on, which takes a global lock for each of gRPC's own.
  absl::SetMutexDeadlockDetectionMode(absl::OnDeadlockCycle::kIgnore);
  // With no matching grpc_shutdown(), which can take ten seconds after a large write.
  grpc_init();
}

}  // namespace hotrow
