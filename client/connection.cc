#include "client/connection.h"

#include <chrono>
#include <utility>

#include "base/status.h"
#include "grpcpp/create_channel.h"
#include "grpcpp/security/credentials.h"

namespace hotrow::client {

std::shared_ptr<grpc::Channel> NewChannel(const std::string& target,
                                          grpc::ChannelArguments arguments) {
  arguments.SetMaxReceiveMessageSize(-1);
  arguments.SetInt(GRPC_ARG_USE_LOCAL_SUBCHANNEL_POOL, 1);
  return grpc::CreateCustomChannel(target, grpc::InsecureChannelCredentials(), arguments);
}

Connection::Connection(std::string target, Duration timeout)
    : target_(std::move(target)),
      timeout_(timeout),
      stub_(v1::Embeddings::NewStub(NewChannel(target_))) {}

template <typename In, typename Out>
absl::StatusOr<Out> Connection::Call(grpc::Status (Stub::*method)(grpc::ClientContext*, const In&,
                                                                  Out*),
                                     const In& request) const {
  grpc::ClientContext context;
  context.set_deadline(std::chrono::system_clock::now() + timeout_);
  Out response;
  const grpc::Status status = (*stub_.*method)(&context, request, &response);
  if (status.ok()) return response;
  const auto code = static_cast<absl::StatusCode>(status.error_code());
  return ErrorMaker{code}("{}: {}: {}", target_, absl::StatusCodeToString(code),
                          status.error_message());
}

absl::StatusOr<v1::LookupResponse> Connection::Lookup(const v1::LookupRequest& request) const {
  return Call(&Stub::Lookup, request);
}

absl::StatusOr<v1::DescribeResponse> Connection::Describe() const {
  return Call(&Stub::Describe, v1::DescribeRequest());
}

absl::StatusOr<v1::StatsResponse> Connection::Stats() const {
  return Call(&Stub::Stats, v1::StatsRequest());
}

}  // namespace hotrow::client
