// How the engine reports events that belong to no one request.

#pragma once

#include <cstddef>

namespace hotrow {

// Called on the request path, from many threads at once. This base ignores everything.
class Observer {
 public:
  virtual ~Observer() = default;

  // `model` is a position in the engine's list.
  virtual void OnBatch(size_t /*model*/, size_t /*requests*/, size_t /*ids*/) {}
};

}  // namespace hotrow
