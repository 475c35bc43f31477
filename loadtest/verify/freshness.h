// Checks that a server is not stuck on an old version or delta. Its answers would be right for the
// version that they name, so comparing numbers cannot show that.

#pragma once

#include <stop_token>

#include "absl/status/status.h"
#include "base/units.h"
#include "engine/model/model_options.h"
#include "hotrow/client.h"

namespace hotrow::loadtest {

// Repeats `request` until a run of replies has all that the model's folder holds now. Fails if that
// takes longer than `patience`. `replicas` should call each replica in turn.
absl::Status WaitForLatest(const ModelOptions& model, const client::Client& replicas,
                           const v1::LookupRequest& request, Duration timeout,
                           const std::stop_token& stop);

}  // namespace hotrow::loadtest
