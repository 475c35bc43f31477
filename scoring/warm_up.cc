#include "scoring/warm_up.h"

#include <algorithm>
#include <array>
#include <memory>
#include <vector>

#include "base/log.h"
#include "base/status.h"
#include "base/text.h"
#include "base/units.h"
#include "scoring/scorer.h"

namespace hotrow {
namespace {

constexpr size_t kWarmUpMemory = kGiB;

// No one request suits every graph: a TopK needs enough samples, an integer that is an index may
// have to be 0, and one that is a divisor must not be.
struct Trial {
  int64_t samples;
  uint8_t integers;
};
constexpr auto kTrials = std::to_array<Trial>({{64, 0}, {64, 1}, {1, 0}, {1024, 0}});

// Every bag has one id, unless the graph says otherwise.
Shape TrialShape(const GraphInput& input, Trial trial) {
  Shape shape = input.shape;
  if (input.source == GraphInput::Source::kRows) shape.back() = input.width;
  if (input.has_variable_rows()) shape[0] = trial.samples;
  std::ranges::replace(shape, kAnySize, 1);
  return shape;
}

absl::Status RunTrial(const Scorer& scorer, const DenseSignature& signature, Trial trial,
                      const RunLimits& limits) {
  std::vector<DenseTensor> inputs;
  std::vector<std::vector<std::byte>> storage;
  for (const GraphInput& input : signature.inputs) {
    const Shape shape = TrialShape(input, trial);
    const size_t bytes = BytesOf(input.type, shape).value_or(SIZE_MAX);
    if (bytes > kWarmUpMemory) return InvalidArgument("input {} is too large", Quote(input.name));
    std::vector<std::byte>& data = storage.emplace_back(bytes);
    if (input.type == ElementType::kInt64 || input.type == ElementType::kInt32) {
      const uint8_t value = input.source == GraphInput::Source::kLengths ? 1 : trial.integers;
      for (size_t i = 0; i < bytes; i += SizeOf(input.type)) data[i] = std::byte{value};
    }
    inputs.push_back({input.name, input.type, shape, data});
  }
  return scorer.Run(inputs, limits, [&](std::span<const DenseTensor> outputs) {
    return signature.is_batchable ? CheckRowPerSample(outputs, trial.samples) : absl::OkStatus();
  });
}

}  // namespace

absl::Status WarmUp(const DenseHalf& dense, const std::stop_token& stop) {
  const DenseSignature& signature = dense.signature;
  const auto budget = std::make_shared<MemoryBudget>(std::make_shared<MemoryPool>(kWarmUpMemory));
  absl::Status first_fault;
  for (Trial trial : kTrials) {
    if (dense.fixed_samples > 0) trial.samples = static_cast<int64_t>(dense.fixed_samples);
    const absl::Status status = RunTrial(**dense.scorer, signature, trial, {stop, *budget});
    if (stop.stop_requested()) return Cancelled("it was stopped");
    if (status.ok()) return absl::OkStatus();
    if (absl::IsInternal(status)) return InvalidArgument("{}", Message(status));
    first_fault.Update(status);
  }
  if (!signature.HasFreeShapes())
    return WithContext("it does not run on rows of these tables", first_fault);
  Log(LogLevel::kInfo, "a dense half is not warmed, as it needs other shapes than were tried",
      {{"error", Message(first_fault)}});
  return absl::OkStatus();
}

}  // namespace hotrow
