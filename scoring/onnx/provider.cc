#include "scoring/onnx/provider.h"

#include <array>
#include <utility>

namespace hotrow::ort {
namespace {

// The runtime knows a GPU by its maker's PCI number.
constexpr uint32_t kNvidia = 0x10DE;
constexpr uint32_t kAmd = 0x1002;

// MIGraphX compiles a graph again whenever the shape of an input changes.
constexpr size_t kMigraphxSamples = 256;

absl::StatusOr<Handle<OrtSessionOptions>> NewSessionOptions() {
  HOTROW_ASSIGN_OR_RETURN(auto options, Make<OrtSessionOptions>(CreateSessionOptions));
  // A run stays on its caller's thread. The ranker's threads use the cores, and none of them spins.
  HOTROW_RETURN_IF_ERROR(Check(SetIntraOpNumThreads(options.get(), 1)));
  // Otherwise a session would keep a plan of its memory for every shape that it has seen.
  HOTROW_RETURN_IF_ERROR(Check(DisableMemPattern(options.get())));
  const auto set = [&](const char* key, const char* value) {
    return Check(AddSessionConfigEntry(options.get(), key, value));
  };
  HOTROW_RETURN_IF_ERROR(set("session.use_env_allocators", "1"));
  HOTROW_RETURN_IF_ERROR(set("session.load_model_format", "ONNX"));
  // It takes a Transpose that keeps the order of its axes for one that swaps them.
  HOTROW_RETURN_IF_ERROR(set("optimization.disable_specified_optimizers", "GemmTransposeFusion"));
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

}  // namespace

absl::StatusOr<std::shared_ptr<const Provider>> Provider::ForCpu(const Library& library) {
  Provider provider{.library = &library};
  HOTROW_ASSIGN_OR_RETURN(provider.options, NewSessionOptions());
  return std::make_shared<const Provider>(std::move(provider));
}

absl::StatusOr<std::shared_ptr<const Provider>> Provider::ForGpu(const Library& library,
                                                                 Accelerator& gpu) {
  Provider provider{.library = &library, .accelerator = &gpu};
  HOTROW_ASSIGN_OR_RETURN(provider.options, NewSessionOptions());
  // An emulated GPU computes on the CPU, so the CPU's provider stands in for its own.
  if (gpu.platform().starts_with("emulator")) {
    provider.name = "CPU, on the emulated GPU's memory";
    return std::make_shared<const Provider>(std::move(provider));
  }
  const bool is_cuda = gpu.platform() == "cuda";
  provider.name = is_cuda ? "CUDA" : "MIGraphX";
  provider.fixed_samples = is_cuda ? 0 : kMigraphxSamples;
  HOTROW_RETURN_IF_ERROR(
      WithContext(provider.name, (is_cuda ? AppendCuda : AppendMigraphx)(
                                     provider.options.get(), std::to_string(gpu.ordinal()))));
  HOTROW_ASSIGN_OR_RETURN(provider.device_memory,
                          Make<OrtMemoryInfo>(CreateMemoryInfo_V2, is_cuda ? "Cuda" : "Hip",
                                              kGpuDevice, is_cuda ? kNvidia : kAmd, gpu.ordinal(),
                                              kDefaultMemory, size_t{0}, kDeviceAllocator));
  return std::make_shared<const Provider>(std::move(provider));
}

}  // namespace hotrow::ort
