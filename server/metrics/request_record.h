// What is known of a lookup once it has ended, for metrics and logs.

#pragma once

#include <cstddef>
#include <memory>
#include <optional>

#include "absl/status/status.h"
#include "base/units.h"
#include "engine/request/lookup.h"

namespace hotrow {

struct RequestRecord {
  Origin origin = Origin::kClient;
  std::shared_ptr<const ModelState> model;  // Null if it named no model that exists.
  absl::StatusCode code = absl::StatusCode::kOk;
  size_t ids = 0;
  std::optional<StageTimes> times;
  Duration send{};   // From the engine's answer until gRPC had written it.
  Duration total{};  // From when all of the request had arrived until the reply was written.
};

}  // namespace hotrow
