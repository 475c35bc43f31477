// Runs a graph that has just been loaded, so that no request pays for its first run, and so that
// one which cannot run is refused before it is served.

#pragma once

#include <stop_token>

#include "absl/status/status.h"
#include "engine/model/dense_half.h"

namespace hotrow {

// Fails if the graph runs on none of several made-up requests. That proves nothing of a graph whose
// inputs' shapes depend on more than the number of samples, so such a failure is only logged.
absl::Status WarmUp(const DenseHalf& dense, const std::stop_token& stop);

}  // namespace hotrow
