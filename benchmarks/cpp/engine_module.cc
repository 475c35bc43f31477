// Exposes LocalModel, TouchOnly and IdStream as C functions, which native.py calls.

#include <algorithm>
#include <cstdint>
#include <cstdio>
#include <memory>

#include "backends/cpu/cpu_backend.h"
#include "base/enum_names.h"
#include "benchmarks/cpp/local_model.h"
#include "benchmarks/cpp/touch.h"
#include "loadtest/workload/dlrm.h"
#include "loadtest/workload/id_stream.h"

#define HOTROW_EXPORT extern "C" __attribute__((visibility("default")))

namespace hotrow {

class Benchmark {
 public:
  explicit Benchmark(size_t threads) : backend_(NewCpuBackend({.threads = threads})) {}

  // Loads every table of the checkpoint at one precision.
  absl::Status Load(const char* path, const char* precision_name, const char* output_type) {
    HOTROW_ASSIGN_OR_RETURN(output_type_, ParseEnum<OutputType>(output_type));
    ModelOptions options{"benchmark", path};
    HOTROW_ASSIGN_OR_RETURN(options.defaults.precision, ParseEnum<Precision>(precision_name));
    HOTROW_ASSIGN_OR_RETURN(model_, loadtest::LocalModel::Load(options, *backend_));
    return absl::OkStatus();
  }

  // Copies the answer to `out`, unless that is null.
  absl::Status Lookup(std::span<const uint32_t> lengths, std::span<const int64_t> ids,
                      std::span<const float> weights, std::byte* out) {
    HOTROW_ASSIGN_OR_RETURN(const Reply reply, model_->Lookup(lengths, ids, weights, output_type_));
    if (out != nullptr) std::ranges::copy(reply.DataOf(reply.tensors[0]), out);
    return absl::OkStatus();
  }

 private:
  const std::unique_ptr<Backend> backend_;
  std::unique_ptr<loadtest::LocalModel> model_;
  OutputType output_type_ = OutputType::kFloat32;
};

namespace {

bool Report(const absl::Status& status) {
  if (!status.ok()) std::fprintf(stderr, "%s\n", status.ToString().c_str());
  return status.ok();
}

}  // namespace

HOTROW_EXPORT Benchmark* HotrowOpen(const char* checkpoint, const char* precision,
                                    const char* output_type, size_t threads) {
  auto benchmark = std::make_unique<Benchmark>(threads);
  return Report(benchmark->Load(checkpoint, precision, output_type)) ? benchmark.release()
                                                                     : nullptr;
}

HOTROW_EXPORT bool HotrowLookup(Benchmark* benchmark, const uint32_t* lengths, size_t bags,
                                const int64_t* ids, size_t count, const float* weights,
                                std::byte* out) {
  return Report(benchmark->Lookup({lengths, bags}, {ids, count},
                                  {weights, weights == nullptr ? 0 : count}, out));
}

HOTROW_EXPORT void HotrowClose(Benchmark* benchmark) { delete benchmark; }

HOTROW_EXPORT loadtest::TouchOnly* TouchOpen(const char* precision_name, size_t dim, size_t rows) {
  const auto precision = ParseEnum<Precision>(precision_name);
  if (!Report(precision.status())) return nullptr;
  auto touch = loadtest::TouchOnly::Create({*precision, static_cast<uint32_t>(dim)}, rows);
  return Report(touch.status()) ? new loadtest::TouchOnly(*std::move(touch)) : nullptr;
}

HOTROW_EXPORT bool TouchRows(loadtest::TouchOnly* touch, const int64_t* rows, size_t count,
                             size_t threads) {
  return touch->Touch({rows, count}, threads) >= count;
}

HOTROW_EXPORT void TouchClose(loadtest::TouchOnly* touch) { delete touch; }

// A `skew` of 0 is uniform.
HOTROW_EXPORT void DrawIds(size_t rows, double skew, size_t seed, int64_t* ids, size_t count) {
  using loadtest::Popularity;
  loadtest::IdStream(rows, {skew > 0 ? Popularity::kZipf : Popularity::kUniform, skew}, seed)
      .Fill({ids, count});
}

// These describe DLRM-v2's table number `table`.
HOTROW_EXPORT uint32_t DlrmRows(size_t table) {
  return static_cast<uint32_t>(loadtest::kDlrmTables.at(table).rows);
}
HOTROW_EXPORT uint32_t DlrmBag(size_t table) { return loadtest::kDlrmTables.at(table).bag; }

}  // namespace hotrow
