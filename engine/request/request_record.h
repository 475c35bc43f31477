// What is known of a lookup once it has ended, for metrics and logs.

#pragma once

#include <cstddef>
#include <optional>

#include "absl/status/status.h"
#include "base/units.h"
#include "engine/request/lookup.h"

namespace hotrow {

struct RequestRecord {
  Origin origin = Origin::kClient;
  std::optional<size_t> model;  // A position in the engine's list.
  absl::StatusCode code = absl::StatusCode::kOk;
  size_t ids = 0;
  std::optional<StageTimes> times;
  Duration send{};   // From the engine's answer until gRPC had written it.
  Duration total{};  // From the request's arrival, whole, until then.
};

}  // namespace hotrow
