// Compiles only if scoring/onnx/c_api.h agrees with ONNX Runtime's own header. scripts/lint does
// that.

#include <onnxruntime_c_api.h>

#include <array>
#include <cstddef>
#include <type_traits>

#include "scoring/onnx/c_api.h"
#include "tables/dense/tensor.h"

namespace hotrow::ort {
namespace {

// Gives the type that c_api.h uses in place of one of the header's.
template <typename T>
struct Ours {
  using Type = std::conditional_t<std::is_enum_v<T>, int, T>;
};
template <typename T>
struct Ours<T*> {
  using Type =
      std::conditional_t<std::is_same_v<T, OrtAllocator>, Allocator, typename Ours<T>::Type>*;
};
template <typename Result, typename... Parameters, bool kNoexcept>
struct Ours<Result(Parameters...) noexcept(kNoexcept)> {
  using Type = Result(typename Ours<Parameters>::Type...);
};

template <typename Theirs, size_t kPosition, typename Signature>
constexpr bool Agrees(Function<kPosition, Signature> /*ours*/, size_t offset) {
  return offset == kPosition * sizeof(void*) &&
         std::is_same_v<typename Ours<Theirs>::Type, Signature*>;
}

#define HOTROW_CHECK(name) \
  static_assert(Agrees<decltype(OrtApi::name)>(name, offsetof(OrtApi, name)))

HOTROW_CHECK(GetErrorMessage);
HOTROW_CHECK(CreateEnvWithCustomLogger);
HOTROW_CHECK(DisableTelemetryEvents);
HOTROW_CHECK(CreateSessionFromArray);
HOTROW_CHECK(Run);
HOTROW_CHECK(CreateSessionOptions);
HOTROW_CHECK(DisableMemPattern);
HOTROW_CHECK(SetIntraOpNumThreads);
HOTROW_CHECK(CreateRunOptions);
HOTROW_CHECK(RunOptionsSetTerminate);
HOTROW_CHECK(CreateTensorWithDataAsOrtValue);
HOTROW_CHECK(GetTensorMutableData);
HOTROW_CHECK(GetTensorElementType);
HOTROW_CHECK(GetDimensionsCount);
HOTROW_CHECK(GetDimensions);
HOTROW_CHECK(GetTensorTypeAndShape);
HOTROW_CHECK(ReleaseStatus);
HOTROW_CHECK(ReleaseMemoryInfo);
HOTROW_CHECK(ReleaseSession);
HOTROW_CHECK(ReleaseValue);
HOTROW_CHECK(ReleaseRunOptions);
HOTROW_CHECK(ReleaseTensorTypeAndShapeInfo);
HOTROW_CHECK(ReleaseSessionOptions);
HOTROW_CHECK(AddSessionConfigEntry);
HOTROW_CHECK(RegisterAllocator);
HOTROW_CHECK(SessionOptionsAppendExecutionProvider_CUDA_V2);
HOTROW_CHECK(CreateCUDAProviderOptions);
HOTROW_CHECK(UpdateCUDAProviderOptions);
HOTROW_CHECK(ReleaseCUDAProviderOptions);
HOTROW_CHECK(SessionOptionsAppendExecutionProvider);
HOTROW_CHECK(CreateMemoryInfo_V2);

static_assert(!Agrees<decltype(OrtApi::ReleaseSession)>(ReleaseValue,
                                                        offsetof(OrtApi, ReleaseValue)));
static_assert(!Agrees<decltype(OrtApi::ReleaseValue)>(ReleaseValue,
                                                      offsetof(OrtApi, ReleaseSession)));

static_assert(offsetof(ApiBase, GetVersionString) == offsetof(OrtApiBase, GetVersionString));
static_assert(offsetof(Allocator, Alloc) == offsetof(OrtAllocator, Alloc));
static_assert(offsetof(Allocator, Free) == offsetof(OrtAllocator, Free));
static_assert(offsetof(Allocator, Info) == offsetof(OrtAllocator, Info));
static_assert(kFatalSeverity == ORT_LOGGING_LEVEL_FATAL);
static_assert(kCpuDevice == OrtMemoryInfoDeviceType_CPU);
static_assert(kGpuDevice == OrtMemoryInfoDeviceType_GPU);
static_assert(kDefaultMemory == OrtDeviceMemoryType_DEFAULT);
static_assert(kDeviceAllocator == OrtDeviceAllocator);
static_assert(kOnnxElementTypes ==
              std::array<int, 6>{
                  ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT, ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT16,
                  ONNX_TENSOR_ELEMENT_DATA_TYPE_BFLOAT16, ONNX_TENSOR_ELEMENT_DATA_TYPE_INT64,
                  ONNX_TENSOR_ELEMENT_DATA_TYPE_INT32, ONNX_TENSOR_ELEMENT_DATA_TYPE_BOOL});

}  // namespace
}  // namespace hotrow::ort
