// `gpu_kernel DEVICE PRECISION ROWS DIM BAGS BAG_LENGTH` times the pooling kernel alone, with its
// input already on the GPU. For each line on standard input it draws fresh ids and prints the
// seconds that a launch took, so that gpu.py can take turns with it.

#include <algorithm>
#include <cmath>
#include <iostream>
#include <random>
#include <span>
#include <string>
#include <vector>

#include "backends/device.h"
#include "backends/gpu/staging.h"
#include "base/clock.h"
#include "base/enum_names.h"
#include "tables/row_codec.h"

namespace hotrow {
namespace {

using gpu::Memory;
using gpu::MemoryKind;

// Enough launches that the wait after the last one hardly affects the mean.
constexpr int kLaunches = 100;

struct Shape {
  RowFormat format;
  size_t rows;
  size_t bags;
  uint32_t bag_length;
};

class KernelTimer {
 public:
  KernelTimer(gpu::Runtime& runtime, const Shape& shape)
      : runtime_(runtime),
        shape_(shape),
        rows_(shape.bags * shape.bag_length),
        lengths_(shape.bags, shape.bag_length),
        item_{.rows = rows_, .lengths = lengths_, .output = {0, shape.format.dim * sizeof(float)}},
        staging_{{&view_, 1}, {&item_, 1}, {}, runtime.warp_width()} {}

  absl::Status Prepare() {
    const size_t stride = shape_.format.stride();
    HOTROW_ASSIGN_OR_RETURN(stream_, runtime_.NewStream());
    HOTROW_ASSIGN_OR_RETURN(event_, runtime_.NewEvent());
    HOTROW_ASSIGN_OR_RETURN(
        table_, runtime_.Allocate(MemoryKind::kDevice, shape_.rows * stride + kRowOverread));
    view_ = {shape_.format, table_.device, stride};
    HOTROW_ASSIGN_OR_RETURN(
        pinned_, runtime_.Allocate(MemoryKind::kPinned, std::max(staging_.Bytes(), 4 * kMiB)));
    HOTROW_ASSIGN_OR_RETURN(input_, runtime_.Allocate(MemoryKind::kDevice, staging_.Bytes()));
    HOTROW_ASSIGN_OR_RETURN(
        output_, runtime_.Allocate(MemoryKind::kDevice, shape_.bags * item_.output.stride));

    // The table repeats one block of random rows.
    const size_t block = pinned_.bytes / stride;
    std::vector<float> values(shape_.format.dim);
    for (size_t row = 0; row < block; ++row) {
      for (float& value : values) value = std::uniform_real_distribution<float>(-1, 1)(random_);
      HOTROW_RETURN_IF_ERROR(EncodeRow(shape_.format, values, pinned_.host + row * stride));
    }
    block_.assign(pinned_.host, pinned_.host + block * stride);
    for (size_t row = 0; row < shape_.rows; row += block) {
      const size_t bytes = std::min(block, shape_.rows - row) * stride;
      HOTROW_RETURN_IF_ERROR(stream_->Upload(table_.device + row * stride, pinned_.host, bytes));
    }
    return Sync();
  }

  absl::StatusOr<Duration> Time() {
    for (int64_t& row : rows_) row = static_cast<int64_t>(random_() % shape_.rows);
    const gpu::StagedBatch batch = staging_.Write(pinned_.host, input_.device, output_.device);
    HOTROW_RETURN_IF_ERROR(stream_->Upload(input_.device, pinned_.host, batch.bytes));
    HOTROW_RETURN_IF_ERROR(Sync());
    const TimePoint start = SystemClock().Now();
    for (int i = 0; i < kLaunches; ++i) {
      HOTROW_RETURN_IF_ERROR(stream_->Launch(gpu::Kernel::kPool, batch.pool.blocks(), &batch.pool));
    }
    HOTROW_RETURN_IF_ERROR(Sync());
    const Duration time = (SystemClock().Now() - start) / kLaunches;
    HOTROW_RETURN_IF_ERROR(CheckBag(0));
    HOTROW_RETURN_IF_ERROR(CheckBag(shape_.bags - 1));
    return time;
  }

 private:
  // Checks one bag's sum. The unit tests' tables are small, so only this checks rows beyond 4 GiB.
  absl::Status CheckBag(size_t bag) {
    const size_t bytes = item_.output.stride;
    HOTROW_RETURN_IF_ERROR(stream_->Download(pinned_.host, output_.device + bag * bytes, bytes));
    HOTROW_RETURN_IF_ERROR(Sync());
    std::vector<float> error(shape_.format.dim);
    std::vector<float> values(shape_.format.dim);
    DecodeRow({Precision::kFp32, shape_.format.dim}, pinned_.host, error);
    for (const int64_t row : item_.rows.subspan(bag * shape_.bag_length, shape_.bag_length)) {
      DecodeRow(shape_.format, &block_[row * view_.stride % block_.size()], values);
      std::ranges::transform(error, values, error.begin(), std::minus());
    }
    const auto is_small = [&](float x) { return std::abs(x) <= 1e-5 * shape_.bag_length; };
    return std::ranges::all_of(error, is_small) ? absl::OkStatus()
                                                : Internal("bag {} is wrong", bag);
  }
  absl::Status Sync() {
    HOTROW_RETURN_IF_ERROR(stream_->Record(*event_));
    return event_->Await();
  }

  gpu::Runtime& runtime_;
  const Shape shape_;
  std::mt19937_64 random_{1};
  std::vector<int64_t> rows_;
  const std::vector<uint32_t> lengths_;
  std::vector<std::byte> block_;
  TableView view_;
  const WorkItem item_;
  const gpu::Staging staging_;
  std::unique_ptr<gpu::Stream> stream_;
  std::unique_ptr<gpu::Event> event_;
  Memory table_;
  Memory pinned_;
  Memory input_;
  Memory output_;
};

absl::Status Benchmark(std::span<char* const> arguments) {
  const auto number = [&](size_t i) { return ParseNumber<uint32_t>(arguments[i]).value_or(0); };
  if (arguments.size() != 7 || std::min({number(3), number(4), number(5), number(6)}) == 0) {
    return InvalidArgument("usage: gpu_kernel DEVICE PRECISION ROWS DIM BAGS BAG_LENGTH");
  }
  HOTROW_ASSIGN_OR_RETURN(const Device device, ParseDevice(arguments[1]));
  HOTROW_ASSIGN_OR_RETURN(const Precision precision, ParseEnum<Precision>(arguments[2]));
  HOTROW_ASSIGN_OR_RETURN(const auto runtime, OpenGpuRuntime({.device = device}));
  KernelTimer timer(*runtime, {{precision, number(4)}, number(3), number(5), number(6)});
  HOTROW_RETURN_IF_ERROR(timer.Prepare());
  for (std::string line; std::getline(std::cin, line);) {
    HOTROW_ASSIGN_OR_RETURN(const Duration time, timer.Time());
    std::cout << Seconds(time) << '\n' << std::flush;
  }
  return absl::OkStatus();
}

}  // namespace
}  // namespace hotrow

int main(int argc, char** argv) {
  const absl::Status status = hotrow::Benchmark({argv, static_cast<size_t>(argc)});
  if (!status.ok()) std::cerr << status << '\n';
  return status.ok() ? 0 : 1;
}
