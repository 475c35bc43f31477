// Makes up the dense inputs of a model's score requests. A DenseInputs is immutable, and so
// thread-safe.
//
// A server's description says which sizes may vary, but not what each must equal. So the first is
// taken to be the samples, and any other the length of a sequence, unless the options say
// otherwise.

#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <random>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "hotrow/v1/embeddings.pb.h"
#include "loadtest/workload/workload_options.h"

namespace hotrow::loadtest {

class DenseInputs {
 public:
  // `features` are those that the requests have.
  static absl::StatusOr<DenseInputs> Plan(const v1::Model& model, const WorkloadOptions& options,
                                          std::span<const std::string> features,
                                          uint32_t sequence_length);

  // In these, `ids` is how many ids the request has of each feature.
  double Values(std::span<const uint64_t> ids) const;
  double Bytes(std::span<const uint64_t> ids) const;
  void Fill(std::span<const uint64_t> ids, std::mt19937_64& random,
            v1::ScoreRequest& request) const;

 private:
  struct Size {
    int64_t In(std::span<const uint64_t> ids) const {
      return feature ? static_cast<int64_t>(ids[*feature]) : fixed;
    }

    int64_t fixed = 0;
    std::optional<size_t> feature;  // If set, the size is the number of this feature's ids.
  };

  struct Input {
    double Values(std::span<const uint64_t> ids) const;

    std::string name;
    v1::DataType dtype;
    std::vector<Size> shape;
  };

  static absl::StatusOr<Size> ParseSize(std::string_view text, uint32_t samples,
                                        std::span<const std::string> features);

  // `setting` is one of WorkloadOptions::dense_shapes.
  absl::Status SetShape(std::string_view setting, uint32_t samples,
                        std::span<const std::string> features);

  std::vector<Input> inputs_;
};

}  // namespace hotrow::loadtest
