#include "server/rpc/grpc_setup.h"

#include <malloc.h>
#include <sys/resource.h>

#include <atomic>
#include <string>
#include <string_view>

#include "absl/synchronization/mutex.h"
#include "base/log.h"
#include "google/protobuf/stubs/common.h"
#include "grpc/grpc.h"
#include "grpc/support/log.h"
#include "grpcpp/resource_quota.h"
#include "grpcpp/server_builder.h"

#if GOOGLE_PROTOBUF_VERSION < 4022000
#include "google/protobuf/stubs/logging.h"
#endif
#if __has_include("grpcpp/version_info.h")
#include "grpcpp/version_info.h"
#endif

namespace hotrow {
namespace {

// Each open reflection stream takes one.
constexpr int kMaxReflectionThreads = 32;

// A call takes about 12 KiB before its request has arrived, which gRPC does not count.
constexpr int kMaxCallsPerConnection = 512;

constexpr int kMinPingMilliseconds = 1'000;

std::atomic<bool> listener_failed = false;

}  // namespace

bool ListenerHasFailed() { return listener_failed; }

void SetUpGrpc() {
#ifdef __GLIBC__
  // gRPC allocates its buffers afresh for each message that it reads. If glibc gave them back to
  // the kernel each time, a quarter of a shard's time would go on page faults.
  mallopt(M_MMAP_THRESHOLD, 16 << 20);
  mallopt(M_TRIM_THRESHOLD, 32 << 20);
#endif
  if (rlimit files{}; getrlimit(RLIMIT_NOFILE, &files) == 0) {
    files.rlim_cur = files.rlim_max;
    setrlimit(RLIMIT_NOFILE, &files);
  }
#if !defined(GRPC_CPP_VERSION_MINOR) || (GRPC_CPP_VERSION_MAJOR == 1 && GRPC_CPP_VERSION_MINOR < 65)
  gpr_set_log_function([](gpr_log_func_args* entry) {
    const std::string_view message = entry->message;
    const bool deaf = message.starts_with("Failed accept4");
    if (deaf) listener_failed = true;
    Log(deaf || message.starts_with("assertion failed") ? LogLevel::kError : LogLevel::kDebug,
        message, {{"library", "grpc"}});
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

void HardenServer(grpc::ServerBuilder& builder, size_t max_request_bytes, size_t buffer_bytes) {
  // Or a second server on the same port would start, and silently get half of the connections.
  builder.AddChannelArgument(GRPC_ARG_ALLOW_REUSEPORT, 0);
  // By default gRPC hangs up on clients that send keepalive pings more than every five minutes.
  builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_PERMIT_WITHOUT_CALLS, 1);
  builder.AddChannelArgument(GRPC_ARG_HTTP2_MIN_RECV_PING_INTERVAL_WITHOUT_DATA_MS,
                             kMinPingMilliseconds);
  builder.SetMaxReceiveMessageSize(static_cast<int>(max_request_bytes));
  // gRPC would inflate a message in full before checking its size.
  builder.SetCompressionAlgorithmSupportStatus(GRPC_COMPRESS_GZIP, false);
  builder.SetCompressionAlgorithmSupportStatus(GRPC_COMPRESS_DEFLATE, false);
  builder.AddChannelArgument(GRPC_ARG_MAX_CONCURRENT_STREAMS, kMaxCallsPerConnection);
  builder.SetResourceQuota(
      grpc::ResourceQuota().Resize(buffer_bytes).SetMaxThreads(kMaxReflectionThreads));
}

}  // namespace hotrow
