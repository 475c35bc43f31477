#include "scoring/score_request.h"

#include <algorithm>
#include <utility>

#include "base/status.h"
#include "base/text.h"
#include "engine/model_state.h"
#include "kernels/cpu/permute.h"
#include "scoring/scorer.h"

namespace hotrow {
namespace {

bool HaveRowsAlike(const Shape& a, const Shape& b) {
  return std::equal(a.begin() + 1, a.end(), b.begin() + 1, b.end());
}

// It must be cheap, and safe for any request. Only the order of work and the shedding depend on it.
size_t ExpectedSamples(const RequestView& request, const ModelState& model) {
  size_t features = request.features.size();
  if (const auto served = features == 0 ? model.Choose(0).value_or(nullptr) : nullptr)
    features = served->version->schema.inputs().size();
  size_t samples =
      request.batch_sizes.empty()
          ? request.lengths.size() / std::max<size_t>(features, 1)
          : std::min<size_t>(std::ranges::max(request.batch_sizes), request.lengths.size());
  if (samples > 1) return samples;
  for (const DenseTensor& tensor : request.dense.value_or(std::span<const DenseTensor>())) {
    if (!tensor.shape.empty())
      samples = std::max(samples, std::min<size_t>(tensor.shape[0], tensor.data.size()));
  }
  return std::max<size_t>(samples, 1);
}

}  // namespace

ScoreRequest::ScoreRequest(const RequestView& view, std::shared_ptr<const ModelState> model,
                           RequestContext context, size_t max_output_bytes, LookupDone done)
    : view_(view),
      context_(std::move(context)),
      expected_samples_(ExpectedSamples(view, *model)),
      max_output_bytes_(max_output_bytes),
      outcome_{.model = std::move(model)},
      done_(std::move(done)) {}

absl::Status ScoreRequest::ReserveWhileWaiting() {
  HOTROW_ASSIGN_OR_RETURN(outcome_.reply.reservation,
                          model()->budget(Origin::kClient).Reserve(InputBytes(view_)));
  waiting_since_ = context_.arrived;
  return absl::OkStatus();
}

void ScoreRequest::BeginLookup(TimePoint now) {
  outcome_.reply.reservation = {};
  waited_ = now - std::exchange(waiting_since_, std::nullopt).value_or(now);
}

absl::Status ScoreRequest::EndLookup(Outcome looked_up, TimePoint now) {
  outcome_ = std::move(looked_up);
  HOTROW_RETURN_IF_ERROR(outcome_.status);
  waiting_since_ = now;
  Reply& reply = outcome_.reply;
  auto rows = reply.tensors.begin();
  for (size_t i = 0; i < dense().signature.inputs.size(); ++i) {
    if (dense().signature.inputs[i].source != GraphInput::Source::kRows) continue;
    GraphFeed::Tensor& tensor = reply.feed.tensors[i];
    if (tensor.bytes > 0) tensor.data = reply.DataOf(*rows);
    tensor.repeats = 1;
    ++rows;
  }
  return absl::OkStatus();
}

bool ScoreRequest::CanShareRunWith(const ScoreRequest& other) const {
  return &dense() == &other.dense() && dense().signature.is_batchable &&
         feed().rows_on_device == other.feed().rows_on_device &&
         std::ranges::equal(feed().tensors, other.feed().tensors, HaveRowsAlike,
                            &GraphFeed::Tensor::shape, &GraphFeed::Tensor::shape);
}

absl::Status ScoreRequest::CompleteRows() {
  const MutexLock lock(mutex_);
  if (rows_are_whole_ || feed().copies.empty()) return absl::OkStatus();
  std::vector<ColumnCopy> copies = feed().copies;
  // Nothing else has the lease until the request ends.
  auto* rows = const_cast<std::byte*>(outcome_.reply.output.get());
  for (ColumnCopy& copy : copies) copy = copy.Within(rows);
  if (feed().rows_on_device) {
    HOTROW_RETURN_IF_ERROR(dense().accelerator->Copy(copies));
  } else {
    cpu::Permute(copies);
  }
  rows_are_whole_ = true;
  return absl::OkStatus();
}

absl::Status ScoreRequest::Store(SampleRange samples, std::span<const DenseTensor> outputs,
                                 size_t first_row, size_t run_samples) {
  const bool is_batchable = dense().signature.is_batchable;
  if (is_batchable) HOTROW_RETURN_IF_ERROR(CheckRowPerSample(outputs, run_samples));
  const MutexLock lock(mutex_);
  if (!outputs_) HOTROW_RETURN_IF_ERROR(Allocate(outputs));
  for (size_t i = 0; i < outputs.size(); ++i) {
    std::span<const std::byte> bytes = outputs[i].data;
    auto to = outputs_->tensors[i].begin();
    if (is_batchable && run_samples > 0) {
      if (!HaveRowsAlike(outputs[i].shape, scores_[i].shape))
        return Internal("the rows of output {} differ in shape", Quote(outputs[i].name));
      const size_t row_bytes = bytes.size() / run_samples;
      bytes = bytes.subspan(first_row * row_bytes, samples.count * row_bytes);
      to += static_cast<ptrdiff_t>(samples.first * row_bytes);
    }
    std::ranges::copy(bytes, to);
  }
  return absl::OkStatus();
}

absl::Status ScoreRequest::Allocate(std::span<const DenseTensor> outputs) {
  scores_.assign(outputs.begin(), outputs.end());
  size_t bytes = 0;
  for (DenseTensor& score : scores_) {
    if (dense().signature.is_batchable) score.shape[0] = static_cast<int64_t>(feed().samples);
    bytes += BytesOf(score.type, score.shape).value_or(max_output_bytes_ + 1);
  }
  if (bytes > max_output_bytes_) {
    return ResourceExhausted("the scores would be {}; limits.max_response_size is {}",
                             FormatSize(bytes), FormatSize(max_output_bytes_));
  }
  auto owned = std::make_shared<Outputs>();
  if (const size_t reserved = outcome_.reply.reservation.bytes(); bytes > reserved) {
    HOTROW_ASSIGN_OR_RETURN(owned->beyond_request,
                            model()->budget(Origin::kClient).Reserve(bytes - reserved, reserved));
  }
  for (DenseTensor& score : scores_)
    score.data = owned->tensors.emplace_back(*BytesOf(score.type, score.shape));
  outputs_ = std::move(owned);
  return absl::OkStatus();
}

void ScoreRequest::Finish(TimePoint now) {
  if (waiting_since_) waited_ += started.value_or(now) - *waiting_since_;
  if (outcome_.times || waited_ > Duration::zero()) {
    StageTimes& times = outcome_.times ? *outcome_.times : outcome_.times.emplace();
    times.queue += waited_;
    times.dense = now - started.value_or(now);
  }
  outcome_.status = status;
  Reply& reply = outcome_.reply;
  reply.tensors.clear();
  reply.feed = {};
  {
    const MutexLock lock(mutex_);
    reply.scores = std::move(scores_);
    reply.output = Lease(std::exchange(outputs_, nullptr), nullptr);
  }
  // This frees its memory before the caller hears, and perhaps tries again.
  if (!status.ok()) reply = {};
  std::exchange(done_, nullptr)(std::move(outcome_));
}

}  // namespace hotrow
