// Measures a lower bound on the cost of a server. It uses gRPC as hotrow does, but does no work
// between request and reply. For each size of request it gets one reply from a real server, and
// then repeats that reply.
//
//   echo_server REAL_HOST:PORT        prints the loopback address that it listens on

#include <cstdio>
#include <functional>
#include <map>

#include "base/status.h"
#include "grpcpp/security/server_credentials.h"
#include "grpcpp/server_builder.h"
#include "hotrow/client.h"
#include "hotrow/v1/embeddings.grpc.pb.h"
#include "proto/messages.h"
#include "server/rpc/call.h"
#include "server/rpc/grpc_setup.h"

namespace hotrow::loadtest {
namespace {

using Service = v1::Embeddings::WithRawMethod_Lookup<v1::Embeddings::WithRawMethod_Score<
    v1::Embeddings::WithAsyncMethod_Describe<v1::Embeddings::Service>>>;

template <typename Request>
absl::StatusOr<grpc::ByteBuffer> Ask(const auto& call, grpc::ByteBuffer bytes) {
  Request request;
  if (!Parse(bytes, request)) return InvalidArgument("the request is not valid");
  HOTROW_ASSIGN_OR_RETURN(const auto response, call(request));
  const grpc::Slice slice(response.SerializeAsString());
  return grpc::ByteBuffer(&slice, 1);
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

void Serve(const client::Client& real) {
  Service service;
  const ImmediateMethod<grpc::ByteBuffer, grpc::ByteBuffer> lookup = {
      std::bind_front(&Service::RequestLookup, &service),
      Repeating<v1::LookupRequest>([&](const auto& request) { return real.Lookup(request); })};
  const ImmediateMethod<grpc::ByteBuffer, grpc::ByteBuffer> score = {
      std::bind_front(&Service::RequestScore, &service),
      Repeating<v1::ScoreRequest>([&](const auto& request) { return real.Score(request); })};
  const ImmediateMethod<v1::DescribeRequest, v1::DescribeResponse> describe = {
      std::bind_front(&Service::RequestDescribe, &service),
      [&](const v1::DescribeRequest&) { return real.Describe(); }};

  int port = 0;
  grpc::ServerBuilder builder;
  builder.AddListeningPort("127.0.0.1:0", grpc::InsecureServerCredentials(), &port);
  builder.RegisterService(&service);

  const auto queue = builder.AddCompletionQueue();
  const auto server = builder.BuildAndStart();
  Acceptors acceptors;
  acceptors.Add(*queue, 2, [&] { return lookup.NewCall(); });
  acceptors.Add(*queue, 2, [&] { return score.NewCall(); });
  acceptors.Add(*queue, 1, [&] { return describe.NewCall(); });
  fmt::print(stderr, "msg=ready address=127.0.0.1:{}\n", port);

  HandleEvents(*queue);
}

}  // namespace
}  // namespace hotrow::loadtest

int main(int argc, char** argv) {
  if (argc != 2) {
    std::fputs("usage: echo_server REAL_HOST:PORT\n", stderr);
    return 2;
  }
  hotrow::SetUpGrpc();
  hotrow::loadtest::Serve(*hotrow::client::Client::Connect(argv[1]));
}
