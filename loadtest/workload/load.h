// How hard a load test pushes, and with what.

#pragma once

#include <chrono>
#include <cstddef>
#include <optional>
#include <string>

#include "base/units.h"
#include "hotrow/channel.h"

namespace hotrow::loadtest {

// With a rate the loop is open: requests arrive as a Poisson process, whatever the server does, and
// `concurrency` caps those in flight. Without one it is closed: each reply sends the next request.
struct Load {
  std::optional<double> rate;  // Requests a second.
  size_t concurrency = 1;
};

struct GeneratorOptions {
  // With no health checks or retries, which would hide failures and cost time.
  client::ChannelOptions channel() const { return {tls, /*balance=*/false, /*max_attempts=*/1}; }

  std::string target = "127.0.0.1:50051";
  size_t threads = 1;
  size_t connections = 2;  // Over all threads, which each have at least one.
  size_t reuse = 0;        // Requests that each thread makes once and repeats. 0: all are fresh.
  Duration timeout = std::chrono::seconds(5);
  std::optional<client::TlsOptions> tls;
};

}  // namespace hotrow::loadtest
