// Checks that a server is not stuck on an old version or delta. Such a server's answers are correct
// for the version that they name, so verifying their values cannot show it. Thread-safe.

#pragma once

#include <stop_token>

#include "absl/status/status.h"
#include "base/units.h"
#include "engine/model/model_options.h"
#include "hotrow/client.h"

namespace hotrow::loadtest {

// Repeats `request` until many consecutive replies come from the newest version and delta that the
// model's folder holds now. Fails if that takes longer than `timeout`. `replicas` should balance
// its calls over all replicas.
absl::Status WaitForLatest(const ModelOptions& model, const client::Client& replicas,
                           const v1::LookupRequest& request, Duration timeout,
                           const std::stop_token& stop);

}  // namespace hotrow::loadtest
