// Checks a server's answers against its checkpoint, in float64 and with none of its kernels, to the
// bound that docs/api.md promises. For one thread at a time.

#pragma once

#include <map>
#include <vector>

#include "absl/status/statusor.h"
#include "hotrow/v1/embeddings.pb.h"
#include "loadtest/verify/reference_rows.h"

namespace hotrow::loadtest {

class Verifier {
 public:
  // Fails if the reference's tables are not of the shapes that the server has.
  static absl::StatusOr<Verifier> Open(Reference reference, const v1::Model& model);

  const Reference& reference() const { return reference_; }

  // Returns the largest error that CheckBag() gives, or says what the first wrong thing is.
  // NOT_FOUND means that the reply cannot be checked, as when the folder lacks its version. The
  // request must be valid, and name no outputs.
  absl::StatusOr<double> Check(const v1::LookupRequest& request,
                               const v1::LookupResponse& response);

 private:
  // Positions among the model's features.
  using Group = std::vector<int>;

  absl::StatusOr<ReferenceRows*> RowsOf(uint64_t version);

  // The features of each tensor that the reply should have.
  std::vector<Group> LayoutOf(const v1::LookupRequest& request) const;

  Reference reference_;
  v1::Model model_;
  std::map<uint64_t, ReferenceRows> versions_;
};

}  // namespace hotrow::loadtest
