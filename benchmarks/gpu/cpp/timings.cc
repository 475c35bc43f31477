#include "benchmarks/gpu/cpp/timings.h"

#include <algorithm>
#include <bit>
#include <cstring>
#include <fstream>
#include <functional>
#include <numeric>
#include <utility>
#include <vector>

#include "backends/gpu/gpu_tables.h"
#include "backends/gpu/staging/staging.h"
#include "base/clock.h"
#include "base/status.h"

namespace hotrow {
namespace {

using gpu::Memory;
using gpu::MemoryKind;

// For each table. Reading more from the checkpoint would take longer than the timing does.
constexpr size_t kCheckedIds = 2048;

using Launch = std::function<absl::Status()>;

// Uploads a batch, and returns a function that launches the pooling kernel on it. `pinned` is
// scratch space, which grows as needed.
absl::StatusOr<Launch> Stage(const Rig& rig, std::span<const WorkItem> items, Memory& pinned) {
  const auto& tables = static_cast<const gpu::GpuTables&>(*rig.tables);
  gpu::Staging staging;
  staging.Plan({.tables = tables.views(), .items = items});
  if (pinned.bytes < staging.host_bytes()) {
    HOTROW_ASSIGN_OR_RETURN(pinned,
                            rig.runtime->Allocate(MemoryKind::kPinned, staging.host_bytes()));
  }
  HOTROW_ASSIGN_OR_RETURN(Memory input,
                          rig.runtime->Allocate(MemoryKind::kDevice, staging.device_bytes()));
  const gpu::StagedBatch batch = staging.Write(pinned, input.device);
  HOTROW_RETURN_IF_ERROR(rig.stream->Upload(input.device, pinned.host, batch.upload_bytes));
  HOTROW_RETURN_IF_ERROR(rig.Sync());
  return [&rig, batch, input = std::move(input)] {
    return rig.stream->Launch(gpu::Kernel::kPool, batch.pool.blocks, &batch.pool);
  };
}

// Returns the mean time of the work that these queue on the rig's stream. The first only warms up.
absl::StatusOr<double> MeanSeconds(const Rig& rig, std::span<const Launch> launches) {
  HOTROW_RETURN_IF_ERROR(launches[0]());
  HOTROW_RETURN_IF_ERROR(rig.Sync());
  const TimePoint start = SystemClock().Now();
  for (const Launch& launch : launches.subspan(1)) HOTROW_RETURN_IF_ERROR(launch());
  HOTROW_RETURN_IF_ERROR(rig.Sync());
  return Seconds(SystemClock().Now() - start) / static_cast<double>(launches.size() - 1);
}

}  // namespace

absl::StatusOr<nlohmann::json> TimeKernel(const Rig& rig, const Workload& workload) {
  HOTROW_ASSIGN_OR_RETURN(BatchSource source, BatchSource::Create(rig.sources, workload));
  Lookups lookups = source.Next();
  HOTROW_ASSIGN_OR_RETURN(const Memory output,
                          rig.runtime->Allocate(MemoryKind::kDevice, lookups.output_bytes()));
  Memory pinned;
  std::vector<Launch> launches(workload.batches + 1);
  for (Launch& launch : launches) {
    if (&launch != launches.data()) lookups = source.Next();
    HOTROW_ASSIGN_OR_RETURN(
        launch, Stage(rig, lookups.Items(std::bit_cast<std::byte*>(output.device), true), pinned));
  }
  HOTROW_ASSIGN_OR_RETURN(const double seconds, MeanSeconds(rig, launches));
  HOTROW_ASSIGN_OR_RETURN(const Memory answer, rig.Download(output.device, lookups.output_bytes()));
  HOTROW_RETURN_IF_ERROR(lookups.Check(answer.host, kCheckedIds));
  return nlohmann::json{{"seconds", seconds}, {"bytes", lookups.MovedBytes()}};
}

absl::StatusOr<nlohmann::json> TimeBackend(const Rig& rig, const Workload& workload) {
  HOTROW_ASSIGN_OR_RETURN(BatchSource source, BatchSource::Create(rig.sources, workload));
  Lookups lookups = source.Next();
  HOTROW_ASSIGN_OR_RETURN(const BufferPool::Buffer reply, rig.NewReply(lookups.output_bytes()));
  HOTROW_RETURN_IF_ERROR(rig.Run(lookups, reply.get()).status());
  std::vector<double> seconds(workload.batches);
  double hits = 0;
  double misses = 0;
  for (double& time : seconds) {
    lookups = source.Next();
    HOTROW_ASSIGN_OR_RETURN(const Outcome outcome, rig.Run(lookups, reply.get()));
    time = Seconds(outcome.time);
    hits += static_cast<double>(outcome.hits);
    misses += static_cast<double>(outcome.misses);
  }
  HOTROW_RETURN_IF_ERROR(lookups.Check(reply.get(), kCheckedIds));
  std::ranges::sort(seconds);
  nlohmann::json figures{{"seconds", seconds[seconds.size() / 2]},
                         {"p99_seconds", seconds[seconds.size() * 99 / 100]},
                         {"bytes", lookups.MovedBytes()}};
  if (hits + misses > 0) figures["hit_ratio"] = hits / (hits + misses);
  return figures;
}

absl::StatusOr<nlohmann::json> TimeUpload(const Rig& rig, size_t bytes) {
  HOTROW_ASSIGN_OR_RETURN(const Memory from, rig.runtime->Allocate(MemoryKind::kPinned, bytes));
  HOTROW_ASSIGN_OR_RETURN(const Memory to, rig.runtime->Allocate(MemoryKind::kDevice, bytes));
  const std::span words(reinterpret_cast<uint32_t*>(from.host), bytes / sizeof(uint32_t));
  std::iota(words.begin(), words.end(), 0U);
  const std::vector<Launch> copies(9,
                                   [&] { return rig.stream->Upload(to.device, from.host, bytes); });
  HOTROW_ASSIGN_OR_RETURN(const double seconds, MeanSeconds(rig, copies));
  HOTROW_ASSIGN_OR_RETURN(const Memory back, rig.Download(to.device, bytes));
  if (std::memcmp(from.host, back.host, bytes) != 0) return Internal("a copy changed the bytes");
  return nlohmann::json{{"seconds", seconds}, {"bytes", bytes}};
}

absl::StatusOr<nlohmann::json> WriteIds(const Rig& rig, const Workload& workload,
                                        const std::string& path) {
  HOTROW_ASSIGN_OR_RETURN(BatchSource source, BatchSource::Create(rig.sources, workload));
  std::ofstream file(path, std::ios::binary);
  size_t bytes = 0;
  for (size_t batch = 0; batch <= workload.batches; ++batch) {
    const Lookups lookups = source.Next();
    bytes = lookups.MovedBytes();
    for (const WorkItem& item : lookups.Items(nullptr, false)) {
      file.write(reinterpret_cast<const char*>(item.rows.data()), item.rows.size_bytes());
    }
  }
  if (!file.flush()) return ErrnoStatus(path);
  return nlohmann::json{{"bytes", bytes}};
}

}  // namespace hotrow
