#include "server/metrics/metrics_endpoint.h"

#include <microhttpd.h>

#include <string>
#include <string_view>
#include <utility>

#include "base/status.h"
#include "base/system/exhaustion.h"
#include "base/threads/priority.h"
#include "base/units.h"

namespace hotrow {
namespace {

// Longer than any usual interval between scrapes.
constexpr unsigned kIdleSeconds = 120;

constexpr size_t kChunkBytes = 64 * kKiB;

// Takes ownership of `response`, which is null if memory ran out.
MHD_Result Send(MHD_Connection* connection, unsigned code, MHD_Response* response) {
  if (response == nullptr) return MHD_NO;
  MHD_add_response_header(response, "Content-Type", "text/plain; version=0.0.4; charset=utf-8");
  const MHD_Result result = MHD_queue_response(connection, code, response);
  MHD_destroy_response(response);
  return result;
}

MHD_Result SendText(MHD_Connection* connection, unsigned code, std::string text) {
  return Send(connection, code,
              MHD_create_response_from_buffer(text.size(), text.data(), MHD_RESPMEM_MUST_COPY));
}

ssize_t ReadPage(void* page, uint64_t /*position*/, char* out, size_t most) {
  const absl::StatusOr<size_t> size = CatchExhaustion([&]() -> absl::StatusOr<size_t> {
    return static_cast<MetricsPage*>(page)->Read({out, most});
  });
  if (!size.ok()) return MHD_CONTENT_READER_END_WITH_ERROR;
  return *size > 0 ? static_cast<ssize_t>(*size) : MHD_CONTENT_READER_END_OF_STREAM;
}

MHD_Result SendPage(MHD_Connection* connection, std::unique_ptr<MetricsPage> page) {
  MHD_Response* response =
      MHD_create_response_from_callback(MHD_SIZE_UNKNOWN, kChunkBytes, ReadPage, page.get(),
                                        [](void* done) { delete static_cast<MetricsPage*>(done); });
  if (response != nullptr && page.release()->is_gzip())
    MHD_add_response_header(response, "Content-Encoding", "gzip");
  return Send(connection, MHD_HTTP_OK, response);
}

bool AcceptsGzip(MHD_Connection* connection) {
  const char* codings = MHD_lookup_connection_value(connection, MHD_HEADER_KIND, "Accept-Encoding");
  return codings != nullptr && std::string_view(codings).find("gzip") != std::string_view::npos;
}

MHD_Result Answer(void* endpoint, MHD_Connection* connection, const char* path, const char* method,
                  const char* /*version*/, const char* /*upload*/, size_t* upload_bytes,
                  void** state) {
  // An answer to the first call, before the request has ended, would close the connection.
  if (std::exchange(*state, connection) == nullptr || std::exchange(*upload_bytes, 0) > 0)
    return MHD_YES;
  const std::string_view verb = method;
  if (verb != "GET" && verb != "HEAD")
    return SendText(connection, MHD_HTTP_METHOD_NOT_ALLOWED, "use GET\n");
  if (const std::string_view page = path; page != "/metrics" && page != "/metrics/")
    return SendText(connection, MHD_HTTP_NOT_FOUND, "the metrics are at /metrics\n");
  // Some releases of the library would send the end of a chunked body, even for HEAD.
  if (verb == "HEAD") return SendText(connection, MHD_HTTP_OK, "");

  const int socket =
      MHD_get_connection_info(connection, MHD_CONNECTION_INFO_CONNECTION_FD)->connect_fd;
  auto page = static_cast<MetricsEndpoint*>(endpoint)->NewPage(socket, AcceptsGzip(connection));
  return page.ok() ? SendPage(connection, *std::move(page)) : MHD_NO;
}

}  // namespace

MetricsEndpoint::MetricsEndpoint(Collect collect)
    : collect_(std::move(collect)),
      daemon_(
          MHD_start_daemon(MHD_USE_EPOLL_INTERNAL_THREAD | MHD_USE_ITC | MHD_USE_NO_LISTEN_SOCKET,
                           0, nullptr, nullptr, Answer, this, MHD_OPTION_CONNECTION_TIMEOUT,
                           kIdleSeconds, MHD_OPTION_END),
          MHD_stop_daemon) {}

MetricsEndpoint::~MetricsEndpoint() {
  if (listener_) listener_->Close();
  daemon_.reset();
}

absl::StatusOr<std::unique_ptr<MetricsPage>> MetricsEndpoint::NewPage(int socket, bool gzip) {
  LowerPriority(Priority::kQueries);
  listener_->connections().SetBusy(socket, true);
  auto page = CatchExhaustion([&]() -> absl::StatusOr<std::unique_ptr<MetricsPage>> {
    return std::make_unique<MetricsPage>(collect_(), gzip);
  });
  listener_->connections().SetBusy(socket, false);
  return page;
}

absl::StatusOr<std::unique_ptr<MetricsEndpoint>> MetricsEndpoint::Start(const Address& address,
                                                                        Collect collect) {
  HOTROW_ASSIGN_OR_RETURN(ListeningSockets sockets, ListenOn(address));
  std::unique_ptr<MetricsEndpoint> endpoint(new MetricsEndpoint(std::move(collect)));
  if (!endpoint->daemon_) return ErrnoStatus("cannot start an HTTP server");
  endpoint->listener_.emplace(std::move(sockets), ListenerOptions());
  endpoint->listener_->Start(
      [daemon = endpoint->daemon_.get()](int socket, const sockaddr& client, socklen_t size) {
        MHD_add_connection(daemon, socket, &client, size);
      });
  return endpoint;
}

}  // namespace hotrow
