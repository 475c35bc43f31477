#include "loadtest/workload/workload.h"

#include <algorithm>
#include <utility>

#include "base/enum_names.h"
#include "base/status.h"
#include "base/system/file.h"
#include "base/text.h"
#include "base/units.h"
#include "loadtest/workload/dlrm.h"
#include "proto/wire_enums.h"

namespace hotrow::loadtest {
namespace {

constexpr size_t kMaxTraceBytes = 2 * kGiB;

// Ids and bags in a request: with weights, these fit Protobuf's 2 GiB.
constexpr uint64_t kMaxEntries = 100'000'000;

absl::StatusOr<std::vector<ModelInput>> Choose(std::vector<ModelInput> inputs,
                                               std::span<const std::string> names) {
  if (names.empty()) return inputs;
  std::vector<ModelInput> chosen;
  for (const std::string& name : names) {
    HOTROW_ASSIGN_OR_RETURN(const size_t input, FindInput(inputs, name));
    if (!FindInput(chosen, name).ok()) chosen.push_back(inputs[input]);
  }
  return chosen;
}

Popularity PopularityOf(WorkloadKind kind) {
  if (kind == WorkloadKind::kUniform) return Popularity::kUniform;
  return kind == WorkloadKind::kDrift ? Popularity::kDrift : Popularity::kZipf;
}

}  // namespace

absl::StatusOr<std::unique_ptr<Workload>> Workload::Create(const v1::Model& model,
                                                           const WorkloadOptions& options) {
  HOTROW_ASSIGN_OR_RETURN(std::vector<ModelInput> inputs, InputsOf(model));
  HOTROW_ASSIGN_OR_RETURN(inputs, WithContext("--features", Choose(inputs, options.features)));
  std::unique_ptr<Workload> workload(new Workload(options));
  workload->blank_.set_model(model.name());
  workload->blank_.set_model_version(options.model_version);
  workload->blank_.set_dtype(ToWire(options.output_type));
  if (options.kind == WorkloadKind::kTrace) {
    HOTROW_ASSIGN_OR_RETURN(const std::string text, ReadFile(options.trace.file, kMaxTraceBytes));
    HOTROW_ASSIGN_OR_RETURN(workload->trace_, ParseTrace(text, options.trace, inputs));
    for (const ModelInput& input : workload->trace_->inputs) workload->AddFeature(input);
    for (const IdType type : workload->trace_->id_types)
      workload->blank_.add_unsigned_ids(type == IdType::kUnsigned);
  } else {
    HOTROW_RETURN_IF_ERROR(workload->Shape(inputs));
  }
  if (!workload->weighted_) workload->blank_.clear_unweighted();

  const uint64_t bags = uint64_t{options.samples} * workload->blank_.features_size();
  if (std::max(bags, workload->IdsPerRequest()) > kMaxEntries) {
    return InvalidArgument("a request would have {} ids in {} bags; the most is {} of each",
                           workload->IdsPerRequest(), bags, kMaxEntries);
  }
  return workload;
}

absl::Status Workload::Shape(std::span<const ModelInput> inputs) {
  for (const ModelInput& input : inputs) {
    if (input.keyed)
      return InvalidArgument(
          "feature {} takes keys, which cannot be made up; replay some with --trace, or leave it "
          "out of --features",
          Quote(input.name));
    AddFeature(input);
    parts_.push_back({input, options_.samples, options_.bag});
  }
  if (options_.kind == WorkloadKind::kCandidates) return ShapeCandidates();
  if (options_.kind != WorkloadKind::kDlrm) return absl::OkStatus();
  if (parts_.size() != kDlrmTables.size()) {
    return InvalidArgument(
        "the dlrm workload needs {} features, not {}; see hotrow synth --shape dlrm",
        kDlrmTables.size(), parts_.size());
  }
  for (size_t i = 0; i < parts_.size(); ++i) parts_[i].length = kDlrmTables[i].bag;
  return absl::OkStatus();
}

absl::Status Workload::ShapeCandidates() {
  std::vector<ModelInput> users;
  users.reserve(parts_.size());
  for (const Part& part : parts_) users.push_back(part.input);
  if (options_.user_features.empty()) users.resize(users.size() / 2);
  HOTROW_ASSIGN_OR_RETURN(users,
                          WithContext("--user-features", Choose(users, options_.user_features)));
  for (Part& part : parts_) {
    (FindInput(users, part.input.name).ok() ? part.bags : part.length) = 1;
    blank_.add_batch_sizes(part.bags);
  }
  return absl::OkStatus();
}

void Workload::AddFeature(const ModelInput& input) {
  blank_.add_features(input.name);
  blank_.add_unweighted(!options_.weighted && !input.needs_weights);
  weighted_ |= input.needs_weights;
}

uint64_t Workload::IdsPerRequest() const {
  if (trace_) return trace_->ids.size() * options_.samples / trace_->order.size();
  uint64_t ids = 0;
  for (const Part& part : parts_) ids += uint64_t{part.bags} * part.length;
  return ids;
}

size_t Workload::BytesPerRequest() const {
  return blank_.ByteSizeLong() + sizeof(uint32_t) * options_.samples * blank_.features_size() +
         (sizeof(int64_t) + (weighted_ ? sizeof(float) : 0)) * IdsPerRequest();
}

std::string Workload::Summary() const {
  std::string kind(Name(options_.kind));
  if (trace_) {
    kind += fmt::format(" of {}", Plural(trace_->order.size(), "record"));
  } else if (options_.kind != WorkloadKind::kUniform) {
    kind += fmt::format(", skew {}", options_.skew);
  }
  return fmt::format(
      "{}: {} of {}, {}{} a request, as {}", kind, Plural(options_.samples, "sample"),
      Plural(blank_.features_size(), "feature"), trace_ ? "about " : "",
      Plural(IdsPerRequest(), weighted_ ? "weighted id" : "id"), Name(options_.output_type));
}

Workload::Stream::Stream(Workload& workload, uint64_t seed)
    : workload_(&workload), request_(workload.blank_), weights_(seed) {
  const WorkloadOptions& options = workload.options_;
  const IdOptions id_options{PopularityOf(options.kind), options.skew, options.drift_interval};
  std::mt19937_64 seeds(seed);
  for (const Part& part : workload.parts_) {
    ids_.emplace_back(part.input.rows, id_options, seeds());
    request_.mutable_lengths()->Resize(request_.lengths_size() + static_cast<int>(part.bags),
                                       part.length);
    request_.mutable_ids()->Resize(request_.ids_size() + static_cast<int>(part.bags * part.length),
                                   0);
  }
}

const v1::LookupRequest& Workload::Stream::Next() {
  const uint64_t number = workload_->requests_++;
  if (workload_->trace_) Replay(*workload_->trace_, number);
  int64_t* next = request_.mutable_ids()->mutable_data();
  for (size_t i = 0; i < ids_.size(); ++i) {
    const size_t count = size_t{workload_->parts_[i].bags} * workload_->parts_[i].length;
    ids_[i].Seek(number * count);
    ids_[i].Fill({next, count});
    next += count;
  }
  if (workload_->weighted_) {
    request_.mutable_weights()->Resize(request_.ids_size(), 0);
    for (float& weight : *request_.mutable_weights()) {
      weight = static_cast<float>(weights_() % 1024 + 1) / 1024;
    }
  }
  return request_;
}

void Workload::Stream::Replay(const Trace& trace, uint64_t number) {
  const uint32_t samples = workload_->options_.samples;
  const uint64_t first = number * samples;
  request_.clear_lengths();
  request_.clear_ids();
  for (size_t input = 0; input < trace.inputs.size(); ++input) {
    for (uint64_t sample = first; sample < first + samples; ++sample) {
      const std::span<const int64_t> bag = trace.Bag(sample % trace.order.size(), input);
      request_.add_lengths(static_cast<uint32_t>(bag.size()));
      request_.mutable_ids()->Add(bag.begin(), bag.end());
    }
  }
}

}  // namespace hotrow::loadtest
