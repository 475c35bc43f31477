// How the engine reports events that belong to no one request.

#pragma once

#include <cstddef>

#include "absl/status/status.h"

namespace hotrow {

// Called on the request path, from many threads at once. This base ignores everything.
class Observer {
 public:
  virtual ~Observer() = default;

  // A model has its first versions.
  virtual void OnLoaded() {}

  // `model` is a position in the engine's list.
  virtual void OnBatch(size_t /*model*/, size_t /*requests*/, size_t /*ids*/) {}

  // The backend will never answer again. Called before each batch that fails for it is finished.
  virtual void OnDeviceFault(const absl::Status& /*fault*/) {}
};

}  // namespace hotrow
