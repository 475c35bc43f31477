#include "scoring/onnx/provider.h"

#include <array>
#include <utility>

namespace hotrow::ort {
namespace {

// The runtime knows a GPU by its maker's PCI number.
constexpr uint32_t kNvidia = 0x10DE;
constexpr uint32_t kAmd = 0x1002;

absl::StatusOr<Handle<OrtSessionOptions>> NewSessionOptions() {
  HOTROW_ASSIGN_OR_RETURN(auto options, Make<OrtSessionOptions>(CreateSessionOptions));
  // A run stays on its caller's thread. The ranker's threads use the cores, and none of them spins.
  HOTROW_RETURN_IF_ERROR(Check(SetIntraOpNumThreads(options.get(), 1)));
  // Otherwise a session would keep a plan of its memory for every shape that it has seen.
  HOTROW_RETURN_IF_ERROR(Check(DisableMemPattern(options.get())));
  for (const auto& [key, value] : {std::pair("session.use_env_allocators", "1"),
                                   std::pair("session.load_model_format", "ONNX")})
    HOTROW_RETURN_IF_ERROR(Check(AddSessionConfigEntry(options.get(), key, value)));
  return options;
}

absl::Status AppendCuda(OrtSessionOptions* options, const std::string& ordinal) {
  // TF32 keeps only 10 bits of each factor, which would not give the model's own scores.
  const std::array keys = {"device_id", "use_tf32"};
  const std::array values = {ordinal.c_str(), "0"};
  HOTROW_ASSIGN_OR_RETURN(const auto cuda,
                          Make<OrtCUDAProviderOptionsV2>(CreateCUDAProviderOptions));
  HOTROW_RETURN_IF_ERROR(
      Check(UpdateCUDAProviderOptions(cuda.get(), keys.data(), values.data(), keys.size())));
  return Check(SessionOptionsAppendExecutionProvider_CUDA_V2(options, cuda.get()));
}

absl::Status AppendMigraphx(OrtSessionOptions* options, const std::string& ordinal) {
  const char* key = "device_id";
  const char* value = ordinal.c_str();
  return Check(SessionOptionsAppendExecutionProvider(options, "MIGraphX", &key, &value, 1));
}

absl::StatusOr<Provider> OnGpu(const Library& library, Accelerator& gpu) {
  Provider provider{.library = &library, .accelerator = &gpu};
  HOTROW_ASSIGN_OR_RETURN(provider.options, NewSessionOptions());
  // An emulated GPU computes on the CPU, so the CPU's provider stands in for its own.
  if (gpu.platform().starts_with("emulator")) {
    provider.name = "CPU, on the emulated GPU's memory";
    return provider;
  }
  const bool is_cuda = gpu.platform() == "cuda";
  provider.name = is_cuda ? "CUDA" : "MIGraphX";
  HOTROW_RETURN_IF_ERROR(
      WithContext(provider.name, (is_cuda ? AppendCuda : AppendMigraphx)(
                                     provider.options.get(), std::to_string(gpu.ordinal()))));
  HOTROW_ASSIGN_OR_RETURN(provider.device_memory,
                          Make<OrtMemoryInfo>(CreateMemoryInfo_V2, is_cuda ? "Cuda" : "Hip",
                                              kGpuDevice, is_cuda ? kNvidia : kAmd, gpu.ordinal(),
                                              kDefaultMemory, size_t{0}, kDeviceAllocator));
  return provider;
}

}  // namespace

absl::StatusOr<Provider> Provider::Choose(const Library& library, Accelerator* gpu) {
  Provider provider{.library = &library};
  if (gpu != nullptr) {
    absl::StatusOr<Provider> on_gpu = OnGpu(library, *gpu);
    if (on_gpu.ok()) return on_gpu;
    provider.why_not_gpu = on_gpu.status();
  }
  HOTROW_ASSIGN_OR_RETURN(provider.options, NewSessionOptions());
  return provider;
}

}  // namespace hotrow::ort
