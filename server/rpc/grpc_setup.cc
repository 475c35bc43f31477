#include "server/rpc/grpc_setup.h"

#include <malloc.h>
#include <sys/resource.h>

#include <latch>
#include <mutex>
#include <string>
#include <string_view>

#include "absl/synchronization/mutex.h"
#include "base/clock.h"
#include "base/log.h"
#include "client/retry_policy.h"
#include "google/protobuf/stubs/common.h"
#include "grpc/grpc.h"
#include "grpc/support/log.h"
#include "grpcpp/alarm.h"
#include "grpcpp/resource_quota.h"
#include "grpcpp/server.h"
#include "grpcpp/server_builder.h"
#include "grpcpp/version_info.h"

#if GOOGLE_PROTOBUF_VERSION < 4022000
#include "google/protobuf/stubs/logging.h"
#endif
#if __has_include("absl/log/log_sink.h")
#include "absl/log/globals.h"
#include "absl/log/initialize.h"
#include "absl/log/log_sink.h"
#include "absl/log/log_sink_registry.h"
#endif

// gRPC's public interface sends GOAWAY only as a part of shutting down. Its library exports this
// function, though no installed header declares it, and a grpc_server is one of these.
namespace grpc_core {
class [[gnu::visibility("default")]] Server {
 public:
  void SendGoaways();
};
}  // namespace grpc_core

namespace hotrow {
namespace {

// Each open reflection stream takes one.
constexpr int kMaxReflectionThreads = 32;

constexpr int kMaxCallsPerConnection = 512;

void LogForLibrary(std::string_view library, bool is_fatal, std::string_view message) {
  Log(is_fatal ? LogLevel::kError : LogLevel::kDebug, message, {{"library", library}});
  if (is_fatal) FlushLog();
}

#if __has_include("absl/log/log_sink.h")
class Sink final : public absl::LogSink {
  void Send(const absl::LogEntry& entry) override {
    const bool is_protobuf = entry.source_filename().find("protobuf") != std::string::npos;
    LogForLibrary(is_protobuf ? "protobuf" : "grpc",
                  entry.log_severity() == absl::LogSeverity::kFatal,
                  {entry.text_message().data(), entry.text_message().size()});
  }
};
#endif

// Old releases have a log of their own, and later ones use Abseil's.
void RedirectLogs() {
#if GRPC_CPP_VERSION_MAJOR == 1 && GRPC_CPP_VERSION_MINOR < 65
  gpr_set_log_function([](gpr_log_func_args* entry) {
    const std::string_view message = entry->message;
    LogForLibrary("grpc", message.starts_with("assertion failed"), message);
  });
#endif
#if GOOGLE_PROTOBUF_VERSION < 4022000
  google::protobuf::SetLogHandler(
      [](google::protobuf::LogLevel level, const char*, int, const std::string& message) {
        LogForLibrary("protobuf", level == google::protobuf::LOGLEVEL_FATAL, message);
      });
#endif
#if __has_include("absl/log/log_sink.h")
  static Sink* const sink = new Sink;
  absl::InitializeLog();
  absl::SetStderrThreshold(absl::LogSeverityAtLeast::kInfinity);
  absl::AddLogSink(sink);
#endif
}

}  // namespace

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
  static std::once_flag redirected;
  std::call_once(redirected, RedirectLogs);
  // Debian and Ubuntu build Abseil with this on, which takes a global lock for each of gRPC's own.
  absl::SetMutexDeadlockDetectionMode(absl::OnDeadlockCycle::kIgnore);
  // With no matching grpc_shutdown(), which can take ten seconds after a large write.
  grpc_init();
}

void HardenServer(grpc::ServerBuilder& builder, grpc::ResourceQuota& quota, size_t buffer_bytes,
                  int max_pending_calls, Duration patience) {
  builder.SetResourceQuota(quota.Resize(buffer_bytes).SetMaxThreads(kMaxReflectionThreads));
  builder.AddChannelArgument(GRPC_ARG_MAX_CONCURRENT_STREAMS, kMaxCallsPerConnection);
  builder.AddChannelArgument(GRPC_ARG_ENABLE_CHANNELZ, 0);
  for (const char* argument :
       {"grpc.server.max_pending_requests", "grpc.server.max_pending_requests_hard_limit"}) {
    builder.AddChannelArgument(argument, max_pending_calls);
  }
  // gRPC would inflate a message in full before checking its size.
  builder.SetCompressionAlgorithmSupportStatus(GRPC_COMPRESS_GZIP, false);
  builder.SetCompressionAlgorithmSupportStatus(GRPC_COMPRESS_DEFLATE, false);

  // By default gRPC hangs up on clients that send keepalive pings more than every five minutes.
  builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_PERMIT_WITHOUT_CALLS, 1);
  builder.AddChannelArgument(GRPC_ARG_HTTP2_MIN_RECV_PING_INTERVAL_WITHOUT_DATA_MS,
                             client::kPingIntervalMs / 2);

  // Cancelling frees nothing that is stuck in the socket of a frozen client, but hanging up does.
  for (const char* argument :
       {GRPC_ARG_KEEPALIVE_TIME_MS, GRPC_ARG_KEEPALIVE_TIMEOUT_MS, client::kPingTimeoutArgument,
        GRPC_ARG_SERVER_HANDSHAKE_TIMEOUT_MS}) {
    builder.AddChannelArgument(argument, WholeMilliseconds(patience));
  }
  builder.AddChannelArgument(GRPC_ARG_HTTP2_MAX_PINGS_WITHOUT_DATA, 0);
}

std::function<void(int)> ServeAcceptedSockets(
    grpc::ServerBuilder& builder, const std::shared_ptr<grpc::ServerCredentials>& credentials) {
#if __has_include("grpcpp/passive_listener.h")
  // In these releases, the older way below aborts if the client has gone already.
  std::unique_ptr<grpc::experimental::PassiveListener> listener;
  builder.experimental().AddPassiveListener(credentials, listener);
  return [listener = std::shared_ptr(std::move(listener))](int socket) {
    listener->AcceptConnectedFd(socket).IgnoreError();
  };
#else
  using Builder = grpc::ServerBuilder::experimental_type;
  const std::shared_ptr acceptor = builder.experimental().AddExternalConnectionAcceptor(
      Builder::ExternalConnectionType::FROM_FD, credentials);
  return [acceptor](int socket) {
    grpc::experimental::ExternalConnectionAcceptor::NewConnectionParameters connection{.fd =
                                                                                           socket};
    acceptor->HandleNewConnection(&connection);
  };
#endif
}

void SendGoaways(grpc::Server& server) {
  // It must run inside gRPC, which gives its own threads a context for the work that they start.
  const auto sent = std::make_shared<std::latch>(1);
  grpc::Alarm alarm;
  alarm.Set(gpr_inf_past(GPR_CLOCK_MONOTONIC), [&server, sent](bool) {
    reinterpret_cast<grpc_core::Server*>(server.c_server())->SendGoaways();
    sent->count_down();
  });
  sent->wait();
}

}  // namespace hotrow
