// Measures a lower bound on the cost of a server. It uses gRPC as hotrow does, but does no work
// between request and reply. For each size of request it gets one reply from a real server, and
// then repeats that reply.
//
//   echo_server REAL_HOST:PORT        prints the loopback address that it listens on

#include <unistd.h>

#include <cstdio>
#include <map>
#include <utility>

#include "base/status.h"
#include "hotrow/client.h"
#include "proto/messages.h"
#include "server/protocols/services.h"
#include "server/rpc/grpc_setup.h"

namespace hotrow::loadtest {
namespace {

template <typename Request>
absl::StatusOr<grpc::ByteBuffer> Ask(const auto& call, grpc::ByteBuffer bytes) {
  Request request;
  if (!Parse(bytes, request)) return InvalidArgument("the request is not valid");
  HOTROW_ASSIGN_OR_RETURN(const auto response, call(request));
  return Serialize(response);
}

// Returns a function that answers as `call` did for the first request of the same size.
template <typename Request>
auto Repeating(auto call) {
  return [call, replies = std::map<size_t, absl::StatusOr<grpc::ByteBuffer>>()](
             const grpc::ByteBuffer& request) mutable {
    const auto [reply, is_new] = replies.try_emplace(request.Length());
    if (is_new) reply->second = Ask<Request>(call, request);
    return reply->second;
  };
}

absl::Status Serve(const client::Client& real) {
  RpcServer server({.max_request_bytes = kGiB, .buffer_bytes = kGiB, .idle_call_bytes = kGiB});
  const auto add = [&](const char* method, Query query) {
    server.Add(kEmbeddingsService, method, QuickQuery(std::move(query)));
  };
  add("Lookup",
      Repeating<v1::LookupRequest>([&](const auto& request) { return real.Lookup(request); }));
  add("Score",
      Repeating<v1::ScoreRequest>([&](const auto& request) { return real.Score(request); }));
  add("Describe", QueryOf<v1::DescribeRequest>([&](const auto&) { return real.Describe(); }));
  HOTROW_ASSIGN_OR_RETURN(ListeningSockets sockets, ListenOn({"127.0.0.1", 0}));
  HOTROW_RETURN_IF_ERROR(server.Start(std::move(sockets)));
  fmt::print(stderr, "msg=ready address={}\n", server.address().ToString());
  while (true) pause();
}

}  // namespace
}  // namespace hotrow::loadtest

int main(int argc, char** argv) {
  if (argc != 2) {
    std::fputs("usage: echo_server REAL_HOST:PORT\n", stderr);
    return 2;
  }
  hotrow::SetUpGrpc();
  const absl::Status error = hotrow::loadtest::Serve(*hotrow::client::Client::Connect(argv[1]));
  fmt::print(stderr, "{}\n", hotrow::Message(error));
  return 1;
}
