// A LocalModel behind a few C functions, for Python's ctypes.

#include <algorithm>
#include <cstdint>
#include <cstdio>
#include <memory>

#include "backends/cpu/cpu_backend.h"
#include "base/enum_names.h"
#include "loadtest/benchmarks/local_model.h"

#define HOTROW_EXPORT extern "C" __attribute__((visibility("default")))

namespace hotrow {

class Benchmark {
 public:
  explicit Benchmark(size_t threads) : backend_(NewCpuBackend({.threads = threads})) {}

  // Every table of the checkpoint, at one precision.
  absl::Status Load(const char* path, const char* precision_name) {
    ModelOptions options{"benchmark", path};
    HOTROW_ASSIGN_OR_RETURN(options.precision, ParseEnum<Precision>(precision_name));
    HOTROW_ASSIGN_OR_RETURN(model_, loadtest::LocalModel::Load(options, *backend_));
    return absl::OkStatus();
  }

  // Copies the answer to `out`, unless that is null.
  absl::Status Lookup(std::span<const uint32_t> lengths, std::span<const int64_t> ids,
                      std::byte* out) {
    HOTROW_ASSIGN_OR_RETURN(const Reply reply, model_->Lookup(lengths, ids));
    if (out == nullptr) return absl::OkStatus();
    for (const auto chunk : reply.tensors[0].chunks) out = std::ranges::copy(chunk, out).out;
    return absl::OkStatus();
  }

 private:
  const std::unique_ptr<Backend> backend_;
  std::unique_ptr<loadtest::LocalModel> model_;
};

namespace {

bool Report(const absl::Status& status) {
  if (!status.ok()) std::fprintf(stderr, "%s\n", status.ToString().c_str());
  return status.ok();
}

}  // namespace

HOTROW_EXPORT Benchmark* HotrowOpen(const char* checkpoint, const char* precision, size_t threads) {
  auto benchmark = std::make_unique<Benchmark>(threads);
  return Report(benchmark->Load(checkpoint, precision)) ? benchmark.release() : nullptr;
}

HOTROW_EXPORT bool HotrowLookup(Benchmark* benchmark, const uint32_t* lengths, size_t bags,
                                const int64_t* ids, size_t count, std::byte* out) {
  return Report(benchmark->Lookup({lengths, bags}, {ids, count}, out));
}

HOTROW_EXPORT void HotrowClose(Benchmark* benchmark) { delete benchmark; }

}  // namespace hotrow
