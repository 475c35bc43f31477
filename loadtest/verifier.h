// Checks a server's answers against its checkpoint, in float64 and with none of its kernels, to the
// bound that docs/api.md promises. Rows are read as they are needed. Thread-safe.

#pragma once

#include <filesystem>
#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "hotrow/v1/embeddings.pb.h"
#include "tables/table_source.h"

namespace hotrow::loadtest {

class Verifier {
 public:
  // Fails if the checkpoint's tables are not of the shapes that the server has.
  static absl::StatusOr<Verifier> Open(const std::filesystem::path& checkpoint,
                                       const v1::Model& model);

  // Says what the first wrong thing is. The request must be valid, and name no outputs.
  absl::Status Check(const v1::LookupRequest& request, const v1::LookupResponse& response) const;

 private:
  struct Feature {
    std::string name;
    std::string input;
    TableSource table;  // With the server's settings.
  };

  using Group = std::vector<const Feature*>;

  // The features of each tensor that the reply should have.
  std::vector<Group> LayoutOf(const v1::LookupRequest& request) const;

  std::vector<Feature> features_;
};

}  // namespace hotrow::loadtest
