#include "scoring/onnx/onnx_loader.h"

#include <algorithm>
#include <utility>

#include "base/log.h"
#include "base/status.h"
#include "scoring/onnx/provider.h"
#include "scoring/onnx/session.h"
#include "scoring/warm_up.h"

namespace hotrow {
namespace {

using SharedProvider = absl::StatusOr<std::shared_ptr<const ort::Provider>>;

class OnnxLoader final : public DenseLoader {
 public:
  OnnxLoader(const std::filesystem::path& folder, Backend& device) {
    const absl::StatusOr<const ort::Library*> library = ort::LoadLibrary(folder);
    cpu_ = library.ok() ? ort::Provider::ForCpu(**library) : library.status();
    if (library.ok() && device.accelerator() != nullptr)
      gpu_ = ort::Provider::ForGpu(**library, *device.accelerator());
  }

  absl::StatusOr<DenseHalf> Load(const DensePlan& plan, std::stop_token stop) const override {
    if (!cpu_.ok()) {
      Log(LogLevel::kWarning, "a model serves lookups but no scores",
          {{"graph", plan.path()}, {"reason", Message(cpu_.status())}});
      return DenseHalf{.signature = plan.signature, .scorer = cpu_.status()};
    }
    if (!gpu_) return LoadOn(cpu_, plan, stop);
    // A provider touches its GPU only once it has a graph, so only now can it be known to work.
    absl::StatusOr<DenseHalf> on_gpu = LoadOn(*gpu_, plan, stop);
    if (on_gpu.ok()) return on_gpu;
    HOTROW_ASSIGN_OR_RETURN(DenseHalf on_cpu, LoadOn(cpu_, plan, stop));
    Log(LogLevel::kWarning, "rows are downloaded from the GPU and scored on the CPU",
        {{"graph", plan.path()}, {"reason", Message(on_gpu.status())}});
    return on_cpu;
  }

 private:
  static absl::StatusOr<DenseHalf> LoadOn(const SharedProvider& shared, const DensePlan& plan,
                                          const std::stop_token& stop) {
    HOTROW_ASSIGN_OR_RETURN(const auto provider, shared);
    const DenseSignature& signature = plan.signature;
    if (provider->fixed_samples > 0 && (!signature.is_batchable || signature.HasFreeShapes())) {
      return FailedPrecondition(
          "{} needs inputs of one shape, and this graph's cannot be padded to one", provider->name);
    }
    DenseHalf dense{signature, plan.graph.bytes.size(), ort::NewSession(provider, plan),
                    provider->accelerator, provider->fixed_samples};
    HOTROW_RETURN_IF_ERROR(dense.scorer.status());
    HOTROW_RETURN_IF_ERROR(WarmUp(dense, stop));
    Log(LogLevel::kInfo, "dense half loaded",
        {{"graph", plan.path()},
         {"onnxruntime", provider->library->version},
         {"provider", provider->name},
         {"requests_share_runs", signature.is_batchable ? "yes" : "no"}});
    return dense;
  }

  SharedProvider cpu_;
  std::optional<SharedProvider> gpu_;  // Unset if there is no GPU.
};

}  // namespace

std::unique_ptr<DenseLoader> NewOnnxLoader(const std::filesystem::path& folder, Backend& device) {
  return std::make_unique<OnnxLoader>(folder, device);
}

}  // namespace hotrow
