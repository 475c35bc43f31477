// Blocking calls to a hotrow server. Thread-safe.

#pragma once

#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "base/units.h"
#include "grpcpp/channel.h"
#include "grpcpp/support/channel_arguments.h"
#include "hotrow/v1/embeddings.grpc.pb.h"

namespace hotrow::client {

// A channel that takes replies of any size, and shares its connections with no other.
std::shared_ptr<grpc::Channel> NewChannel(const std::string& target,
                                          grpc::ChannelArguments arguments = {});

// An error's message begins with the target and the status code.
class Connection {
 public:
  Connection(std::string target, Duration timeout);

  absl::StatusOr<v1::LookupResponse> Lookup(const v1::LookupRequest& request) const;
  absl::StatusOr<v1::DescribeResponse> Describe() const;
  absl::StatusOr<v1::StatsResponse> Stats() const;

 private:
  using Stub = v1::Embeddings::Stub;

  template <typename In, typename Out>
  absl::StatusOr<Out> Call(grpc::Status (Stub::*method)(grpc::ClientContext*, const In&, Out*),
                           const In& request) const;

  std::string target_;
  Duration timeout_;
  std::unique_ptr<Stub> stub_;
};

}  // namespace hotrow::client
