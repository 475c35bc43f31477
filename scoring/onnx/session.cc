#include "scoring/onnx/session.h"

#include <utility>
#include <vector>

#include "base/status.h"
#include "base/text.h"
#include "scoring/onnx/allocator.h"
#include "scoring/onnx/division_guard.h"

namespace hotrow::ort {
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
    const DivisionGuard guard;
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
    HOTROW_RETURN_IF_ERROR(memory.refusal());
    HOTROW_RETURN_IF_ERROR(
        WithContext("the dense half failed", status.ok() ? DivisionGuard::Check() : Blame(status)));
    std::vector<DenseTensor> outputs(results.size());
    for (size_t i = 0; i < outputs.size(); ++i) {
      HOTROW_ASSIGN_OR_RETURN(outputs[i], ViewOf(results[i], signature_.outputs[i]));
    }
    return take(outputs);
  }

 private:
  // A GPU's errors are no fault of the request, so its caller should try another replica. The
  // runtime gives them no code of their own, but words them as in "CUDA failure 700".
  absl::Status Blame(const absl::Status& error) const {
    const auto says = [&](const char* words) {
      return Message(error).find(words) != std::string_view::npos;
    };
    const bool is_gpus =
        provider_->device_memory && (says(" failure ") || says("Failed to allocate"));
    return is_gpus ? Unavailable("{}", Message(error)) : error;
  }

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

}  // namespace

absl::StatusOr<std::shared_ptr<const Scorer>> NewSession(std::shared_ptr<const Provider> provider,
                                                         const DensePlan& plan) {
  const std::string& bytes = plan.graph.bytes;
  const DivisionGuard guard;  // The runtime works out the graph's constants as it loads.
  HOTROW_ASSIGN_OR_RETURN(auto session,
                          Make<OrtSession>(CreateSessionFromArray, provider->library->environment,
                                           bytes.data(), bytes.size(), provider->options.get()));
  HOTROW_RETURN_IF_ERROR(DivisionGuard::Check());
  return std::make_shared<const Session>(std::move(provider), std::move(session), plan.signature);
}

}  // namespace hotrow::ort
