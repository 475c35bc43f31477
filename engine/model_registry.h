// The models that an engine serves, by name. Thread-safe.

#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "base/threads/mutex.h"
#include "engine/model_state.h"

namespace hotrow {

using Models = std::vector<std::shared_ptr<ModelState>>;

class ModelRegistry {
 public:
  // Replaces every model in one step. `default_model` is the name of one of them, or is empty.
  void Replace(Models models, std::string default_model);

  // An empty name asks for the default model, or for the only model if there is no default.
  absl::StatusOr<std::shared_ptr<ModelState>> Find(std::string_view name) const;

  Models All() const;  // In the config's order.

  // Whether the initial load is over, and at least one model has a version to serve.
  bool IsReady() const;

 private:
  mutable Mutex mutex_;
  Models models_ ABSL_GUARDED_BY(mutex_);
  std::string default_model_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace hotrow
