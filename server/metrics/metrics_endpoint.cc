#include "server/metrics/metrics_endpoint.h"

#include <chrono>
#include <exception>
#include <future>

#include "base/status.h"
#include "prometheus/exposer.h"

namespace hotrow {
namespace {

class Collector final : public prometheus::Collectable {
 public:
  Collector(const Metrics& metrics, const Engine& engine) : metrics_(metrics), engine_(engine) {}

  std::vector<prometheus::MetricFamily> Collect() const override {
    return metrics_.Collect(engine_);
  }

 private:
  const Metrics& metrics_;
  const Engine& engine_;
};

}  // namespace

MetricsEndpoint::MetricsEndpoint() = default;

MetricsEndpoint::~MetricsEndpoint() {
  // The HTTP library notices that it should stop only at a connection, or after two seconds.
  const auto stopped = std::async(std::launch::async, [this] { exposer_.reset(); });
  while (stopped.wait_for(std::chrono::milliseconds(10)) == std::future_status::timeout) {
    WakeListener(address_);
  }
}

absl::StatusOr<std::unique_ptr<MetricsEndpoint>> MetricsEndpoint::Start(const Address& address,
                                                                        const Metrics& metrics,
                                                                        const Engine& engine) {
  HOTROW_RETURN_IF_ERROR(CheckCanListen(address));
  std::unique_ptr<MetricsEndpoint> endpoint(new MetricsEndpoint);
  try {
    endpoint->exposer_ = std::make_unique<prometheus::Exposer>(address.ToString());
  } catch (const std::exception& error) {
    return Unavailable("cannot listen on {}: {}", address.ToString(), error.what());
  }
  endpoint->address_ = {address.host,
                        static_cast<uint16_t>(endpoint->exposer_->GetListeningPorts().front())};
  endpoint->collector_ = std::make_shared<Collector>(metrics, engine);
  endpoint->exposer_->RegisterCollectable(endpoint->collector_);
  return endpoint;
}

}  // namespace hotrow
