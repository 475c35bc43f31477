#include "scoring/onnx/onnx_loader.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "base/log.h"
#include "base/status.h"
#include "base/text.h"
#include "scoring/onnx/allocator.h"
#include "scoring/onnx/provider.h"
#include "scoring/scorer.h"
#include "scoring/warm_up.h"

namespace hotrow {
namespace ort {
namespace {

std::vector<const char*> CStringsOf(const auto& tensors) {
  std::vector<const char*> names;
  names.reserve(tensors.size());
  for (const TensorType& tensor : tensors) names.push_back(tensor.name.c_str());
  return names;
}

absl::StatusOr<DenseTensor> ViewOf(OrtValue* value, const TensorType& declared) {
  HOTROW_ASSIGN_OR_RETURN(const auto info,
                          Make<OrtTensorTypeAndShapeInfo>(GetTensorTypeAndShape, value));
  int type = 0;
  size_t rank = 0;
  void* data = nullptr;
  HOTROW_RETURN_IF_ERROR(Check(GetTensorElementType(info.get(), &type)));
  if (type != kOnnxElementTypes[static_cast<size_t>(declared.type)])
    return Internal("output {} does not have its declared type", Quote(declared.name));
  HOTROW_RETURN_IF_ERROR(Check(GetDimensionsCount(info.get(), &rank)));
  DenseTensor tensor{declared.name, declared.type, Shape(rank)};
  HOTROW_RETURN_IF_ERROR(Check(GetDimensions(info.get(), tensor.shape.data(), rank)));
  HOTROW_RETURN_IF_ERROR(Check(GetTensorMutableData(value, &data)));
  const std::optional<size_t> bytes = BytesOf(tensor.type, tensor.shape);
  if (!bytes) return ResourceExhausted("output {} has too large a shape", Quote(declared.name));
  tensor.data = {static_cast<const std::byte*>(data), *bytes};
  return tensor;
}

class Session final : public Scorer {
 public:
  Session(std::shared_ptr<const Provider> provider, Handle<OrtSession> session,
          DenseSignature signature)
      : provider_(std::move(provider)),
        session_(std::move(session)),
        signature_(std::move(signature)) {}

  absl::Status Run(std::span<const DenseTensor> inputs, const RunLimits& limits,
                   TakeOutputs take) const override {
    const RunMemory memory(limits.budget);
    std::vector<Handle<OrtValue>> owned;
    owned.reserve(inputs.size() + output_names_.size());
    std::vector<const OrtValue*> values;
    for (const DenseTensor& input : inputs) {
      HOTROW_ASSIGN_OR_RETURN(owned.emplace_back(), Wrap(input));
      values.push_back(owned.back().get());
    }
    HOTROW_ASSIGN_OR_RETURN(const auto options, Make<OrtRunOptions>(CreateRunOptions));
    const std::stop_callback on_stop(
        limits.stop, [&] { Check(RunOptionsSetTerminate(options.get())).IgnoreError(); });

    // The runtime returns outputs in host memory, and only once a GPU has finished with the inputs.
    std::vector<OrtValue*> results(output_names_.size());
    const absl::Status status =
        Check(ort::Run(session_.get(), options.get(), input_names_.data(), values.data(),
                       values.size(), output_names_.data(), results.size(), results.data()));
    for (OrtValue* result : results) owned.emplace_back(result);
    if (!memory.refusal().ok()) return WithContext("the dense half's tensors", memory.refusal());
    HOTROW_RETURN_IF_ERROR(WithContext("the dense half failed", status));
    std::vector<DenseTensor> outputs(results.size());
    for (size_t i = 0; i < outputs.size(); ++i) {
      HOTROW_ASSIGN_OR_RETURN(outputs[i], ViewOf(results[i], signature_.outputs[i]));
    }
    return take(outputs);
  }

 private:
  absl::StatusOr<Handle<OrtValue>> Wrap(const DenseTensor& input) const {
    static constexpr std::max_align_t kNothing{};  // An empty tensor needs an address too.
    const void* data = input.data.empty() ? static_cast<const void*>(&kNothing) : input.data.data();
    const OrtMemoryInfo* memory = provider_->library->host_memory;
    if (input.on_device) {
      HOTROW_ASSIGN_OR_RETURN(data, provider_->accelerator->AddressForLibrary(input.data));
      if (provider_->device_memory) memory = provider_->device_memory.get();
    }
    return Make<OrtValue>(CreateTensorWithDataAsOrtValue, memory, const_cast<void*>(data),
                          input.data.size(), input.shape.data(), input.shape.size(),
                          kOnnxElementTypes[static_cast<size_t>(input.type)]);
  }

  const std::shared_ptr<const Provider> provider_;
  const Handle<OrtSession> session_;
  const DenseSignature signature_;
  const std::vector<const char*> input_names_ = CStringsOf(signature_.inputs);
  const std::vector<const char*> output_names_ = CStringsOf(signature_.outputs);
};

absl::StatusOr<std::shared_ptr<const Provider>> OpenProvider(const std::filesystem::path& folder,
                                                             Backend& device) {
  HOTROW_ASSIGN_OR_RETURN(const Library* library, LoadLibrary(folder));
  HOTROW_ASSIGN_OR_RETURN(Provider provider, Provider::Choose(*library, device.accelerator()));
  return std::make_shared<const Provider>(std::move(provider));
}

class Loader final : public DenseLoader {
 public:
  Loader(const std::filesystem::path& folder, Backend& device)
      : provider_(OpenProvider(folder, device)) {}

  absl::StatusOr<DenseHalf> Load(const DensePlan& plan, std::stop_token stop) const override {
    if (!provider_.ok()) {
      Log(LogLevel::kWarning, "a model serves lookups but no scores",
          {{"graph", plan.path()}, {"reason", Message(provider_.status())}});
      return DenseHalf{.signature = plan.signature, .scorer = provider_.status()};
    }
    const Provider& provider = **provider_;
    const std::string& bytes = plan.graph.bytes;
    HOTROW_ASSIGN_OR_RETURN(auto session,
                            Make<OrtSession>(CreateSessionFromArray, provider.library->environment,
                                             bytes.data(), bytes.size(), provider.options.get()));
    const auto scorer =
        std::make_shared<const Session>(*provider_, std::move(session), plan.signature);
    HOTROW_RETURN_IF_ERROR(WarmUp(*scorer, plan.signature, stop));
    Log(LogLevel::kInfo, "dense half loaded",
        {{"graph", plan.path()},
         {"onnxruntime", provider.library->version},
         {"provider", provider.name},
         {"requests_share_runs", plan.signature.is_batchable ? "yes" : "no"}});
    if (!provider.why_not_gpu.ok()) {
      Log(LogLevel::kWarning,
          "rows are downloaded and scored on the CPU, as ONNX Runtime cannot use this GPU",
          {{"reason", Message(provider.why_not_gpu)}});
    }
    return DenseHalf{plan.signature, bytes.size(), scorer, provider.accelerator};
  }

 private:
  const absl::StatusOr<std::shared_ptr<const Provider>> provider_;
};

}  // namespace
}  // namespace ort

std::unique_ptr<DenseLoader> NewOnnxLoader(const std::filesystem::path& folder, Backend& device) {
  return std::make_unique<ort::Loader>(folder, device);
}

}  // namespace hotrow
