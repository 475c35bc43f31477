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

// The most ids, and the most bags, in a request. With weights, that many fit Protobuf's 2 GiB.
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
  workload->request_template_.set_model(model.name());
  workload->request_template_.set_model_version(options.model_version);
  workload->request_template_.set_dtype(ToWire(options.output_type));
  if (options.kind == WorkloadKind::kTrace) {
    HOTROW_ASSIGN_OR_RETURN(const std::string text, ReadFile(options.trace.file, kMaxTraceBytes));
    HOTROW_ASSIGN_OR_RETURN(workload->trace_, ParseTrace(text, options.trace, inputs));
    for (const ModelInput& input : workload->trace_->inputs) workload->AddFeature(input);
    for (const IdType type : workload->trace_->id_types)
      workload->request_template_.add_unsigned_ids(type == IdType::kUnsigned);
  } else {
    HOTROW_RETURN_IF_ERROR(workload->PlanFeatures(inputs));
  }
  if (!workload->weighted_) workload->request_template_.clear_unweighted();

  const uint64_t bags = uint64_t{options.samples} * workload->request_template_.features_size();
  if (std::max(bags, workload->IdsPerRequest()) > kMaxEntries) {
    return InvalidArgument("a request would have {} ids in {} bags; the most is {} of each",
                           workload->IdsPerRequest(), bags, kMaxEntries);
  }
  return workload;
}

absl::Status Workload::PlanFeatures(std::span<const ModelInput> inputs) {
  for (const ModelInput& input : inputs) {
    if (input.keyed)
      return InvalidArgument(
          "feature {} takes keys, which cannot be made up; replay some with --trace, or leave it "
          "out of --features",
          Quote(input.name));
    AddFeature(input);
    shapes_.push_back({input, options_.samples, options_.bag});
  }
  if (options_.kind == WorkloadKind::kCandidates) return PlanCandidates();
  if (options_.kind != WorkloadKind::kDlrm) return absl::OkStatus();
  if (shapes_.size() != kDlrmTables.size()) {
    return InvalidArgument(
        "the dlrm workload needs {} features, not {}; see hotrow synth --shape dlrm",
        kDlrmTables.size(), shapes_.size());
  }
  for (size_t i = 0; i < shapes_.size(); ++i) shapes_[i].length = kDlrmTables[i].bag;
  return absl::OkStatus();
}

absl::Status Workload::PlanCandidates() {
  std::vector<ModelInput> users;
  users.reserve(shapes_.size());
  for (const FeatureShape& shape : shapes_) users.push_back(shape.input);
  if (options_.user_features.empty()) users.resize(users.size() / 2);
  HOTROW_ASSIGN_OR_RETURN(users,
                          WithContext("--user-features", Choose(users, options_.user_features)));
  for (FeatureShape& shape : shapes_) {
    (FindInput(users, shape.input.name).ok() ? shape.bags : shape.length) = 1;
    request_template_.add_batch_sizes(shape.bags);
  }
  return absl::OkStatus();
}

void Workload::AddFeature(const ModelInput& input) {
  request_template_.add_features(input.name);
  request_template_.add_unweighted(!options_.weighted && !input.needs_weights);
  weighted_ |= input.needs_weights;
}

uint64_t Workload::IdsPerRequest() const {
  if (trace_) return trace_->ids.size() * options_.samples / trace_->order.size();
  uint64_t ids = 0;
  for (const FeatureShape& shape : shapes_) ids += uint64_t{shape.bags} * shape.length;
  return ids;
}

size_t Workload::BytesPerRequest() const {
  return request_template_.ByteSizeLong() +
         sizeof(uint32_t) * options_.samples * request_template_.features_size() +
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
      Plural(request_template_.features_size(), "feature"), trace_ ? "about " : "",
      Plural(IdsPerRequest(), weighted_ ? "weighted id" : "id"), Name(options_.output_type));
}

Workload::Stream::Stream(Workload& workload, uint64_t seed)
    : workload_(&workload), request_(workload.request_template_), weights_(seed) {
  const WorkloadOptions& options = workload.options_;
  const IdOptions id_options{PopularityOf(options.kind), options.skew, options.drift_interval};
  std::mt19937_64 seeds(seed);
  for (const FeatureShape& shape : workload.shapes_) {
    ids_.emplace_back(shape.input.rows, id_options, seeds());
    request_.mutable_lengths()->Resize(request_.lengths_size() + static_cast<int>(shape.bags),
                                       shape.length);
    request_.mutable_ids()->Resize(
        request_.ids_size() + static_cast<int>(shape.bags * shape.length), 0);
  }
}

const v1::LookupRequest& Workload::Stream::Next() {
  const uint64_t number = workload_->requests_++;
  if (workload_->trace_) Replay(*workload_->trace_, number);
  int64_t* next = request_.mutable_ids()->mutable_data();
  for (size_t i = 0; i < ids_.size(); ++i) {
    const size_t count = size_t{workload_->shapes_[i].bags} * workload_->shapes_[i].length;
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
