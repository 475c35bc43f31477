// Talks to a server on loopback through stock generated stubs.

#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "base/system/file.h"
#include "grpc/health/v1/health.grpc.pb.h"
#include "grpcpp/channel.h"
#include "hotrow/v1/embeddings.grpc.pb.h"

namespace hotrow::test {

using HealthResponse = grpc::health::v1::HealthCheckResponse;

// From Protobuf's text format.
v1::LookupRequest ParseRequest(const std::string& text);

std::vector<float> FloatsOf(const v1::Tensor& tensor);

absl::Status FromGrpc(const grpc::Status& status);

// Waits, for a generous time, for something that another thread or process will bring about.
bool Eventually(const std::function<bool()>& condition);

class Client {
 public:
  explicit Client(uint16_t port);

  const std::shared_ptr<grpc::Channel>& channel() const { return channel_; }

  absl::StatusOr<v1::LookupResponse> Lookup(const v1::LookupRequest& request,
                                            grpc::ClientContext* context = nullptr) const;
  absl::StatusOr<v1::DescribeResponse> Describe() const;
  absl::StatusOr<HealthResponse::ServingStatus> Health(const std::string& service) const;

  // Sends any bytes to any method.
  absl::StatusOr<std::string> Raw(const std::string& method, const std::string& request) const;

 private:
  std::shared_ptr<grpc::Channel> channel_;
};

// A TCP connection on loopback.
Descriptor ConnectTo(uint16_t port);

std::string Scrape(uint16_t port);

// The value of one series, such as `hotrow_ids_total{model="m",table="a"}`, or -1 if it is absent.
double Metric(uint16_t port, const std::string& series);

}  // namespace hotrow::test
