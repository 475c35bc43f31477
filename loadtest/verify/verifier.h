// Checks a server's replies against the model's checkpoint. It computes in float64 without the
// server's kernels, and allows the error that docs/api.md promises. It is not thread-safe.
//
// The model's features and settings are those given to Open(), so they must not be changed on the
// server during a test.

#pragma once

#include <map>
#include <vector>

#include "absl/status/statusor.h"
#include "hotrow/v1/embeddings.pb.h"
#include "loadtest/verify/reference_rows.h"

namespace hotrow::loadtest {

class Verifier {
 public:
  // Fails if the reference's tables do not have the shapes that the server describes in `model`.
  static absl::StatusOr<Verifier> Open(Reference reference, const v1::Model& model);

  const Reference& reference() const { return reference_; }

  // Returns the largest error that CheckBag() finds in the reply, or a status that describes the
  // first wrong value. NOT_FOUND means that the reply cannot be checked, as when the folder lacks
  // its version. The request must be valid and must not name outputs.
  absl::StatusOr<double> Check(const v1::LookupRequest& request,
                               const v1::LookupResponse& response);

 private:
  // The features of one output tensor, as indices into the model's features.
  using Group = std::vector<int>;

  absl::StatusOr<ReferenceRows*> RowsOf(uint64_t version);

  // Returns the features of each tensor that the reply should have.
  std::vector<Group> LayoutOf(const v1::LookupRequest& request) const;

  Reference reference_;
  v1::Model model_;
  std::map<uint64_t, ReferenceRows> versions_;
};

}  // namespace hotrow::loadtest
