// The least that a server could cost: hotrow's way of using gRPC, with no work between request and
// reply. It learns each size of request's reply from a real server, once, and then repeats it.
//
//   echo_server REAL_HOST:PORT        prints the loopback address that it listens on

#include <atomic>
#include <cstdio>
#include <functional>
#include <map>

#include "base/status.h"
#include "client/connection.h"
#include "grpcpp/security/server_credentials.h"
#include "grpcpp/server_builder.h"
#include "proto/messages.h"
#include "server/call.h"
#include "server/grpc_setup.h"

namespace hotrow::loadtest {
namespace {

using Service = v1::Embeddings::WithRawMethod_Lookup<
    v1::Embeddings::WithAsyncMethod_Describe<v1::Embeddings::Service>>;

absl::StatusOr<grpc::ByteBuffer> Ask(const client::Connection& real, grpc::ByteBuffer bytes) {
  v1::LookupRequest request;
  if (!Parse(bytes, request)) return InvalidArgument("not a LookupRequest");
  HOTROW_ASSIGN_OR_RETURN(const v1::LookupResponse response, real.Lookup(request));
  const grpc::Slice slice(response.SerializeAsString());
  return grpc::ByteBuffer(&slice, 1);
}

void Serve(const client::Connection& real) {
  Service service;
  std::map<size_t, absl::StatusOr<grpc::ByteBuffer>> replies;
  const ImmediateMethod<grpc::ByteBuffer, grpc::ByteBuffer> lookup = {
      std::bind_front(&Service::RequestLookup, &service), [&](const grpc::ByteBuffer& request) {
        const auto [reply, is_new] = replies.try_emplace(request.Length());
        if (is_new) reply->second = Ask(real, request);
        return reply->second;
      }};
  const ImmediateMethod<v1::DescribeRequest, v1::DescribeResponse> describe = {
      std::bind_front(&Service::RequestDescribe, &service),
      [&](const v1::DescribeRequest&) { return real.Describe(); }};

  int port = 0;
  grpc::ServerBuilder builder;
  builder.AddListeningPort("127.0.0.1:0", grpc::InsecureServerCredentials(), &port);
  builder.RegisterService(&service);

  const auto queue = builder.AddCompletionQueue();
  const auto server = builder.BuildAndStart();
  std::atomic<size_t> live_calls = 0;
  const Acceptor lookups{queue.get(), &live_calls, [&] { return lookup.NewCall(); }};
  const Acceptor describes{queue.get(), &live_calls, [&] { return describe.NewCall(); }};
  for (const Acceptor* acceptor : {&lookups, &lookups, &describes}) acceptor->Arm();
  fmt::print(stderr, "msg=ready address=127.0.0.1:{}\n", port);

  void* tag = nullptr;
  for (bool ok = false; queue->Next(&tag, &ok);) (*static_cast<Event*>(tag))(ok);
}

}  // namespace
}  // namespace hotrow::loadtest

int main(int argc, char** argv) {
  if (argc != 2) {
    std::fputs("usage: echo_server REAL_HOST:PORT\n", stderr);
    return 2;
  }
  hotrow::SetUpGrpc();
  hotrow::loadtest::Serve({argv[1], std::chrono::seconds(10)});
}
