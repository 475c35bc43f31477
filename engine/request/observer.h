// How the engine tells its owner of events that belong to no single request. Observers are called
// from many threads at once, some of which are serving requests. These base classes ignore every
// event.

#pragma once

#include <cstddef>
#include <memory>
#include <string>

#include "absl/status/status.h"

namespace hotrow {

// Hears of one model. It is destroyed when the model has been removed and its last request has
// ended.
class ModelObserver {
 public:
  virtual ~ModelObserver() = default;

  virtual void OnBatch(size_t /*requests*/, size_t /*ids*/) {}
  virtual void OnDenseRun(size_t /*requests*/, size_t /*samples*/) {}
};

class Observer {
 public:
  virtual ~Observer() = default;

  virtual std::unique_ptr<ModelObserver> NewModelObserver(const std::string& /*model*/) {
    return std::make_unique<ModelObserver>();
  }

  // Called after each change to the models or their versions, with ModelRegistry::IsReady().
  virtual void OnReadiness(bool /*ready*/) {}

  // A backend will never answer again. Each batch that fails for that reason calls this before its
  // requests are answered.
  virtual void OnDeviceFault(const absl::Status& /*fault*/) {}
};

}  // namespace hotrow
