#include "scoring/dense_run.h"

#include <algorithm>
#include <bit>
#include <optional>
#include <vector>

#include "base/status.h"
#include "base/system/exhaustion.h"
#include "engine/model_state.h"
#include "kernels/cpu/permute.h"

namespace hotrow {
namespace {

// A GPU library's kernels may load whole vectors.
constexpr size_t kDeviceAlignment = 16;

// Where an entry's part of an input is. It is a copy that has no destination yet.
ColumnCopy SourceOf(const RunEntry& entry, size_t input) {
  const ScoreRequest& request = *entry.request;
  const GraphFeed::Tensor& tensor = request.feed().tensors[input];
  auto* data = const_cast<std::byte*>(tensor.data.data());
  if (tensor.repeats != 1)
    return {.from = {0, 0, data}, .rows = entry.samples.count, .row_bytes = tensor.data.size()};
  if (entry.samples.count == request.feed().samples)
    return {.from = {0, 0, data}, .rows = 1, .row_bytes = tensor.bytes};
  const size_t sample_bytes = tensor.bytes / request.feed().samples;
  return {.from = {entry.samples.first * sample_bytes, 0, data},
          .rows = 1,
          .row_bytes = entry.samples.count * sample_bytes};
}

// The graph's inputs for a run. One that is whole in a single request is used where it lies.
class RunInputs {
 public:
  RunInputs(std::span<const RunEntry> entries, BufferPool& host_buffers)
      : entries_(entries), first_(*entries[0].request), host_buffers_(host_buffers) {}

  absl::StatusOr<std::span<const DenseTensor>> Assemble() {
    for (const RunEntry& entry : entries_) HOTROW_RETURN_IF_ERROR(entry.request->CompleteRows());
    const DenseSignature& signature = first_.dense().signature;
    tensors_.reserve(signature.inputs.size());
    for (size_t i = 0; i < signature.inputs.size(); ++i) {
      const GraphInput& input = signature.inputs[i];
      DenseTensor tensor{input.name, input.type, first_.feed().tensors[i].shape};
      if (signature.is_batchable) tensor.shape[0] = static_cast<int64_t>(samples_);
      if (const size_t bytes = *BytesOf(tensor.type, tensor.shape); bytes > 0) {
        tensor.on_device =
            input.source == GraphInput::Source::kRows && first_.feed().rows_on_device;
        HOTROW_ASSIGN_OR_RETURN(tensor.data, Gather(i, bytes, tensor.on_device));
      }
      tensors_.push_back(std::move(tensor));
    }
    if (!device_copies_.empty()) HOTROW_RETURN_IF_ERROR(accelerator().Copy(device_copies_));
    return tensors_;
  }

 private:
  Accelerator& accelerator() const { return *first_.dense().accelerator; }

  absl::StatusOr<std::span<const std::byte>> Gather(size_t input, size_t bytes, bool on_device) {
    std::vector<ColumnCopy> copies;
    for (const RunEntry& entry : entries_) {
      const ColumnCopy source = SourceOf(entry, input);
      if (source.rows * source.row_bytes > 0) copies.push_back(source);
    }
    // Padding repeats a real sample, since made-up integers might fail the graph.
    if (padding_ > 0)
      copies.push_back({.from = copies[0].from, .rows = padding_, .row_bytes = bytes / samples_});
    const std::byte* start = copies[0].from.Row(0);
    const bool is_aligned = !on_device || std::bit_cast<uintptr_t>(start) % kDeviceAlignment == 0;
    if (copies.size() == 1 && copies[0].rows == 1 && is_aligned) return std::span(start, bytes);

    HOTROW_ASSIGN_OR_RETURN(buffers_.emplace_back(),
                            (on_device ? accelerator().buffers() : host_buffers_).Borrow(bytes));
    size_t offset = 0;
    for (ColumnCopy& copy : copies) {
      copy.to = {offset, copy.row_bytes, buffers_.back().get()};
      offset += copy.rows * copy.row_bytes;
      on_device ? device_copies_.push_back(copy) : cpu::Permute({&copy, 1});
    }
    return std::span<const std::byte>(buffers_.back().get(), bytes);
  }

  const std::span<const RunEntry> entries_;
  const ScoreRequest& first_;
  BufferPool& host_buffers_;
  const size_t samples_ = std::max(SamplesIn(entries_), first_.dense().fixed_samples);
  const size_t padding_ = samples_ - SamplesIn(entries_);
  std::vector<DenseTensor> tensors_;
  std::vector<BufferPool::Buffer> buffers_;
  std::vector<ColumnCopy> device_copies_;
};

// The size of an axis of the request's inputs that has this name in the graph.
std::optional<int64_t> SizeNamed(const std::string& symbol, const ScoreRequest& request) {
  const std::vector<GraphInput>& inputs = request.dense().signature.inputs;
  for (size_t i = 0; i < inputs.size() && !symbol.empty(); ++i) {
    const auto axis = std::ranges::find(inputs[i].symbols, symbol);
    if (axis != inputs[i].symbols.end())
      return request.feed().tensors[i].shape[axis - inputs[i].symbols.begin()];
  }
  return std::nullopt;
}

// Few graphs can run on no samples. If the declared shapes show that every output would be empty,
// this returns those outputs.
std::optional<std::vector<DenseTensor>> EmptyOutputs(const ScoreRequest& request) {
  const DenseSignature& signature = request.dense().signature;
  std::vector<DenseTensor> outputs;
  for (const TensorType& output : signature.outputs) {
    Shape& shape = outputs.emplace_back(DenseTensor{output.name, output.type, output.shape}).shape;
    for (size_t axis = 0; axis < shape.size(); ++axis)
      shape[axis] = SizeNamed(output.symbols[axis], request).value_or(shape[axis]);
    if (signature.is_batchable) shape[0] = 0;
    if (std::ranges::count(shape, 0) == 0) return std::nullopt;
    std::ranges::replace(shape, kAnySize, 0);
  }
  return outputs;
}

absl::Status RunTogether(std::span<RunEntry> entries, const RunLimits& limits,
                         BufferPool& host_buffers) {
  const ScoreRequest& first = *entries[0].request;
  const DenseHalf& dense = first.dense();
  const size_t samples = SamplesIn(entries);
  const size_t rows = samples == 0 ? 0 : std::max(samples, dense.fixed_samples);
  const auto take = [&](std::span<const DenseTensor> outputs) {
    size_t row = 0;
    for (RunEntry& entry : entries) {
      entry.status = entry.request->Store(entry.samples, outputs, row, rows);
      row += entry.samples.count;
    }
    return absl::OkStatus();
  };
  if (const auto empty = samples == 0 ? EmptyOutputs(first) : std::nullopt) return take(*empty);

  first.model()->observer().OnDenseRun(entries.size(), samples);
  RunInputs inputs(entries, host_buffers);
  HOTROW_ASSIGN_OR_RETURN(const std::span<const DenseTensor> tensors, inputs.Assemble());
  return (*dense.scorer)->Run(tensors, limits, take);
}

}  // namespace

size_t SamplesIn(std::span<const RunEntry> entries) {
  size_t samples = 0;
  for (const RunEntry& entry : entries) samples += entry.samples.count;
  return samples;
}

void RunDense(std::span<RunEntry> entries, const RunLimits& limits, BufferPool& host_buffers) {
  const absl::Status status =
      CatchExhaustion([&] { return RunTogether(entries, limits, host_buffers); });
  if (status.ok()) return;
  for (RunEntry& entry : entries) {
    entry.status = status;
    if (entries.size() > 1 && !limits.stop.stop_requested())
      RunDense({&entry, 1}, limits, host_buffers);
  }
}

}  // namespace hotrow
