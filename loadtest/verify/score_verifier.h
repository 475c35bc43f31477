// Checks that load did not change a server's scores, by sending a request again on its own. That
// finds samples which were mixed up when requests were joined, and halves of different versions. It
// cannot show that the server's graph is the model that was trained. A ScoreVerifier is
// thread-safe.

#pragma once

#include <utility>

#include "absl/status/statusor.h"
#include "base/units.h"
#include "hotrow/client.h"
#include "hotrow/v1/embeddings.pb.h"

namespace hotrow::loadtest {

class ScoreVerifier {
 public:
  // `server` must outlive the verifier.
  ScoreVerifier(const client::Client& server, v1::Model model, Duration timeout)
      : server_(server), model_(std::move(model)), timeout_(timeout) {}

  // Returns the largest difference between the two replies, as a fraction of the output's scale, or
  // a status that describes the first fault. NOT_FOUND and DEADLINE_EXCEEDED mean that the reply
  // cannot be checked, as when the model has changed since.
  absl::StatusOr<double> Check(v1::ScoreRequest request, const v1::ScoreResponse& reply) const;

 private:
  const client::Client& server_;
  const v1::Model model_;
  const Duration timeout_;
};

}  // namespace hotrow::loadtest
