// Loads ONNX Runtime, and wraps the results of its C interface. Thread-safe.

#pragma once

#include <filesystem>
#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "base/status.h"
#include "scoring/onnx/c_api.h"

namespace hotrow::ort {

// Releases the runtime's status. An error becomes INVALID_ARGUMENT.
absl::Status Check(OrtStatus* status);

struct Release {
  void operator()(OrtCUDAProviderOptionsV2* handle) const { ReleaseCUDAProviderOptions(handle); }
  void operator()(OrtMemoryInfo* handle) const { ReleaseMemoryInfo(handle); }
  void operator()(OrtRunOptions* handle) const { ReleaseRunOptions(handle); }
  void operator()(OrtSession* handle) const { ReleaseSession(handle); }
  void operator()(OrtSessionOptions* handle) const { ReleaseSessionOptions(handle); }
  void operator()(OrtTensorTypeAndShapeInfo* handle) const {
    ReleaseTensorTypeAndShapeInfo(handle);
  }
  void operator()(OrtValue* handle) const { ReleaseValue(handle); }
};

template <typename T>
using Handle = std::unique_ptr<T, Release>;

// Calls a function that returns a new object through its last parameter.
template <typename T>
absl::StatusOr<Handle<T>> Make(auto function, auto... arguments) {
  T* made = nullptr;
  HOTROW_RETURN_IF_ERROR(Check(function(arguments..., &made)));
  return Handle<T>(made);
}

// The runtime has one environment in a process, so this lasts as long as the process does.
struct Library {
  std::string version;
  OrtEnv* environment = nullptr;
  const OrtMemoryInfo* host_memory = nullptr;
};

// Loads the library from `folder` if it is there, and otherwise from the system's folders. Every
// call returns the result of the first. Nothing in c_api.h may be called unless that is OK.
absl::StatusOr<const Library*> LoadLibrary(const std::filesystem::path& folder);

}  // namespace hotrow::ort
