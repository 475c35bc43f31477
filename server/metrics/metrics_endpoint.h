// Serves /metrics over HTTP until it is destroyed. One thread of low priority serves every
// connection, and waits for none.

#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <vector>

#include "absl/status/statusor.h"
#include "prometheus/metric_family.h"
#include "server/metrics/metrics_page.h"
#include "server/net/listener.h"

struct MHD_Daemon;

namespace hotrow {

class MetricsEndpoint {
 public:
  using Collect = std::function<std::vector<prometheus::MetricFamily>()>;

  static absl::StatusOr<std::unique_ptr<MetricsEndpoint>> Start(const Address& address,
                                                                Collect collect);
  ~MetricsEndpoint();

  // It has the port that was chosen, if port 0 was asked for.
  const Address& address() const { return listener_->address(); }

  // Collects the metrics for the client on `socket`. It is for the HTTP library's thread.
  absl::StatusOr<std::unique_ptr<MetricsPage>> NewPage(int socket, bool gzip);

 private:
  explicit MetricsEndpoint(Collect collect);

  Collect collect_;
  std::unique_ptr<MHD_Daemon, void (*)(MHD_Daemon*)> daemon_;
  std::optional<Listener> listener_;
};

}  // namespace hotrow
