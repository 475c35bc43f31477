#include "scoring/dense_run.h"

#include <algorithm>
#include <vector>

#include "base/bits.h"
#include "base/status.h"
#include "base/system/exhaustion.h"
#include "engine/model_state.h"
#include "kernels/cpu/permute.h"

namespace hotrow {
namespace {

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
      if (signature.is_batchable) tensor.shape[0] = static_cast<int64_t>(SamplesIn(entries_));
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
    if (const ColumnCopy only = SourceOf(entries_[0], input);
        entries_.size() == 1 && only.rows == 1)
      return std::span<const std::byte>(only.from.Row(0), bytes);
    HOTROW_ASSIGN_OR_RETURN(buffers_.emplace_back(),
                            (on_device ? accelerator().buffers() : host_buffers_).Borrow(bytes));
    size_t offset = 0;
    for (const RunEntry& entry : entries_) {
      ColumnCopy copy = SourceOf(entry, input);
      copy.to = {offset, copy.row_bytes, buffers_.back().get()};
      offset += copy.rows * copy.row_bytes;
      on_device ? device_copies_.push_back(copy) : cpu::Permute({&copy, 1});
    }
    return std::span<const std::byte>(buffers_.back().get(), bytes);
  }

  const std::span<const RunEntry> entries_;
  const ScoreRequest& first_;
  BufferPool& host_buffers_;
  std::vector<DenseTensor> tensors_;
  std::vector<BufferPool::Buffer> buffers_;
  std::vector<ColumnCopy> device_copies_;
};

// Few graphs can run on no samples, and these are the outputs that those give.
std::vector<DenseTensor> EmptyOutputs(const DenseSignature& signature) {
  std::vector<DenseTensor> outputs;
  for (const TensorType& output : signature.outputs) {
    Shape& shape = outputs.emplace_back(DenseTensor{output.name, output.type, output.shape}).shape;
    std::ranges::replace(shape, kAnySize, 0);
  }
  return outputs;
}

absl::Status RunTogether(std::span<RunEntry> entries, const RunLimits& limits,
                         BufferPool& host_buffers) {
  const ScoreRequest& first = *entries[0].request;
  const DenseHalf& dense = first.dense();
  const size_t samples = SamplesIn(entries);
  const auto take = [&](std::span<const DenseTensor> outputs) {
    size_t row = 0;
    for (RunEntry& entry : entries) {
      entry.status = entry.request->Store(entry.samples, outputs, row, samples);
      row += entry.samples.count;
    }
    return absl::OkStatus();
  };
  if (samples == 0 && std::ranges::all_of(dense.signature.outputs, &TensorType::has_variable_rows))
    return take(EmptyOutputs(dense.signature));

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
