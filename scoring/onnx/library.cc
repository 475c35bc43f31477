#include "scoring/onnx/library.h"

#include <dlfcn.h>

#include <system_error>

#include "base/log.h"
#include "base/text.h"
#include "scoring/onnx/allocator.h"

namespace hotrow::ort {
namespace {

constexpr const char* kLibraryFile = "libonnxruntime.so.1";

// Errors come back as statuses, and logging them as well would let requests flood the log.
void LogFatal(void* /*unused*/, int /*severity*/, const char* /*category*/, const char* /*name*/,
              const char* /*location*/, const char* message) {
  Log(LogLevel::kError, "ONNX Runtime reported a fatal error", {{"error", message}});
}

absl::StatusOr<const Library*> Open(const std::filesystem::path& folder) {
  std::error_code ignored;
  const std::filesystem::path own = folder / kLibraryFile;
  void* handle = dlopen(!folder.empty() && exists(own, ignored) ? own.c_str() : kLibraryFile,
                        RTLD_NOW | RTLD_LOCAL);
  if (handle == nullptr) {
    return FailedPrecondition(
        "ONNX Runtime was looked for beside the program and then in the system's folders: {}",
        dlerror());
  }
  const auto get_base = reinterpret_cast<const ApiBase* (*)()>(dlsym(handle, "OrtGetApiBase"));
  if (get_base == nullptr) return FailedPrecondition("{} is not ONNX Runtime", kLibraryFile);
  static Library library{get_base()->GetVersionString()};
  functions = get_base()->GetApi(kApiVersion);
  if (functions == nullptr) {
    return FailedPrecondition("ONNX Runtime {} is older than 1.{}", library.version, kApiVersion);
  }
  HOTROW_RETURN_IF_ERROR(Check(CreateEnvWithCustomLogger(LogFatal, nullptr, kFatalSeverity,
                                                         "hotrow", &library.environment)));
  HOTROW_RETURN_IF_ERROR(Check(DisableTelemetryEvents(library.environment)));
  HOTROW_ASSIGN_OR_RETURN(Handle<OrtMemoryInfo> host,
                          Make<OrtMemoryInfo>(CreateMemoryInfo_V2, "Cpu", kCpuDevice, 0U, 0,
                                              kDefaultMemory, size_t{0}, kDeviceAllocator));
  library.host_memory = host.release();
  HOTROW_RETURN_IF_ERROR(
      Check(RegisterAllocator(library.environment, HostAllocator(library.host_memory))));
  return &library;
}

}  // namespace

absl::Status Check(OrtStatus* status) {
  if (status == nullptr) return absl::OkStatus();
  absl::Status error = InvalidArgument("{}", Printable(Trim(GetErrorMessage(status))));
  ReleaseStatus(status);
  return error;
}

absl::StatusOr<const Library*> LoadLibrary(const std::filesystem::path& folder) {
  static const absl::StatusOr<const Library*> library = Open(folder);
  return library;
}

}  // namespace hotrow::ort
