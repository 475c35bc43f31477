// The part of ONNX Runtime's C interface that hotrow calls.
//
// The runtime's makers publish its library without headers, and Debian has neither. But the
// interface is one table of functions that only ever grows at its end, so a function's position
// identifies it in every release. Declaring those here lets any build of hotrow score wherever it
// finds the library. tests/scoring/check_c_api.cc compares this file with the real header.

#pragma once

#include <cstddef>
#include <cstdint>

// NOLINTBEGIN(readability-identifier-naming): these are the runtime's own names.

struct OrtCUDAProviderOptionsV2;
struct OrtEnv;
struct OrtMemoryInfo;
struct OrtRunOptions;
struct OrtSession;
struct OrtSessionOptions;
struct OrtStatus;
struct OrtTensorTypeAndShapeInfo;
struct OrtValue;

namespace hotrow::ort {

// Release 1.26. Before it, a graph that divided an integer by a request's 0 killed the process.
inline constexpr uint32_t kApiVersion = 26;

// What the library's one entry point, OrtGetApiBase(), returns.
struct ApiBase {
  const void* const* (*GetApi)(uint32_t version);  // Null if the library is older than that.
  const char* (*GetVersionString)();
};

// An allocator of the interface's first version, which had only these members.
struct Allocator {
  uint32_t version = 1;
  void* (*Alloc)(Allocator*, size_t) = nullptr;
  void (*Free)(Allocator*, void*) = nullptr;
  const OrtMemoryInfo* (*Info)(const Allocator*) = nullptr;
};

using Logger = void (*)(void*, int severity, const char* category, const char* name,
                        const char* location, const char* message);

// Values of the interface's enums.
inline constexpr int kFatalSeverity = 4;
inline constexpr int kCpuDevice = 0;
inline constexpr int kGpuDevice = 1;
inline constexpr int kDefaultMemory = 0;
inline constexpr int kDeviceAllocator = 0;

// The table of the library that has been loaded.
inline const void* const* functions = nullptr;

template <size_t kPosition, typename Signature>
struct Function;

template <size_t kPosition, typename Result, typename... Parameters>
struct Function<kPosition, Result(Parameters...)> {
  Result operator()(Parameters... arguments) const {
    using Pointer = Result (*)(Parameters...);
    return reinterpret_cast<Pointer>(const_cast<void*>(functions[kPosition]))(arguments...);
  }
};

inline constexpr Function<2, const char*(const OrtStatus*)> GetErrorMessage;
inline constexpr Function<4, OrtStatus*(Logger, void*, int severity, const char* name, OrtEnv**)>
    CreateEnvWithCustomLogger;
inline constexpr Function<6, OrtStatus*(const OrtEnv*)> DisableTelemetryEvents;
inline constexpr Function<8, OrtStatus*(const OrtEnv*, const void*, size_t,
                                        const OrtSessionOptions*, OrtSession**)>
    CreateSessionFromArray;
inline constexpr Function<9, OrtStatus*(
                                 OrtSession*, const OrtRunOptions*, const char* const* input_names,
                                 const OrtValue* const* inputs, size_t,
                                 const char* const* output_names, size_t, OrtValue** outputs)>
    Run;
inline constexpr Function<10, OrtStatus*(OrtSessionOptions**)> CreateSessionOptions;
inline constexpr Function<17, OrtStatus*(OrtSessionOptions*)> DisableMemPattern;
inline constexpr Function<24, OrtStatus*(OrtSessionOptions*, int)> SetIntraOpNumThreads;
inline constexpr Function<39, OrtStatus*(OrtRunOptions**)> CreateRunOptions;
inline constexpr Function<46, OrtStatus*(OrtRunOptions*)> RunOptionsSetTerminate;
inline constexpr Function<49, OrtStatus*(const OrtMemoryInfo*, void*, size_t, const int64_t* shape,
                                         size_t rank, int type, OrtValue**)>
    CreateTensorWithDataAsOrtValue;
inline constexpr Function<51, OrtStatus*(OrtValue*, void**)> GetTensorMutableData;
inline constexpr Function<60, OrtStatus*(const OrtTensorTypeAndShapeInfo*, int*)>
    GetTensorElementType;
inline constexpr Function<61, OrtStatus*(const OrtTensorTypeAndShapeInfo*, size_t*)>
    GetDimensionsCount;
inline constexpr Function<62, OrtStatus*(const OrtTensorTypeAndShapeInfo*, int64_t*, size_t)>
    GetDimensions;
inline constexpr Function<65, OrtStatus*(const OrtValue*, OrtTensorTypeAndShapeInfo**)>
    GetTensorTypeAndShape;
inline constexpr Function<93, void(OrtStatus*)> ReleaseStatus;
inline constexpr Function<94, void(OrtMemoryInfo*)> ReleaseMemoryInfo;
inline constexpr Function<95, void(OrtSession*)> ReleaseSession;
inline constexpr Function<96, void(OrtValue*)> ReleaseValue;
inline constexpr Function<97, void(OrtRunOptions*)> ReleaseRunOptions;
inline constexpr Function<99, void(OrtTensorTypeAndShapeInfo*)> ReleaseTensorTypeAndShapeInfo;
inline constexpr Function<100, void(OrtSessionOptions*)> ReleaseSessionOptions;
inline constexpr Function<130, OrtStatus*(OrtSessionOptions*, const char* key, const char* value)>
    AddSessionConfigEntry;
inline constexpr Function<176, OrtStatus*(OrtEnv*, Allocator*)> RegisterAllocator;
inline constexpr Function<204, OrtStatus*(OrtSessionOptions*, const OrtCUDAProviderOptionsV2*)>
    SessionOptionsAppendExecutionProvider_CUDA_V2;
inline constexpr Function<205, OrtStatus*(OrtCUDAProviderOptionsV2**)> CreateCUDAProviderOptions;
inline constexpr Function<206, OrtStatus*(OrtCUDAProviderOptionsV2*, const char* const* keys,
                                          const char* const* values, size_t)>
    UpdateCUDAProviderOptions;
inline constexpr Function<208, void(OrtCUDAProviderOptionsV2*)> ReleaseCUDAProviderOptions;
inline constexpr Function<216,
                          OrtStatus*(OrtSessionOptions*, const char* provider,
                                     const char* const* keys, const char* const* values, size_t)>
    SessionOptionsAppendExecutionProvider;
inline constexpr Function<320, OrtStatus*(const char* name, int device_type, uint32_t vendor,
                                          int32_t ordinal, int memory_type, size_t alignment,
                                          int allocator_type, OrtMemoryInfo**)>
    CreateMemoryInfo_V2;

}  // namespace hotrow::ort

// NOLINTEND(readability-identifier-naming)
