#include "loadtest/workload/workload.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>

#include "base/enum_names.h"
#include "base/status.h"
#include "base/text.h"
#include "base/units.h"
#include "loadtest/workload/dlrm.h"
#include "loadtest/workload/parsing/gzip.h"
#include "proto/messages.h"
#include "proto/wire_enums.h"

namespace hotrow::loadtest {
namespace {

constexpr size_t kMaxTraceBytes = 2 * kGiB;

// The most ids, and the most bags, in a request. With weights, that many fit Protobuf's 2 GiB.
constexpr uint64_t kMaxEntries = 100'000'000;
// This much still fits beside them.
constexpr size_t kMaxDenseBytes = 256 * kMiB;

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

// Returns how many ids each of the input's bags must have, or 0 if they may differ.
uint32_t RequiredLength(const ModelInput& input, uint32_t sequence_length) {
  return input.bag_length == kEqualBags ? sequence_length : static_cast<uint32_t>(input.bag_length);
}

// Returns the longest bag of the features whose bags must be equal, if the trace has any.
std::optional<uint32_t> LongestSequence(const Trace& trace) {
  std::optional<uint32_t> longest;
  for (size_t input = 0; input < trace.inputs.size(); ++input) {
    if (trace.inputs[input].bag_length != kEqualBags) continue;
    for (size_t sample = 0; sample < trace.order.size(); ++sample)
      longest =
          std::max(longest.value_or(1), static_cast<uint32_t>(trace.Bag(sample, input).size()));
  }
  return longest;
}

Popularity PopularityOf(WorkloadKind kind) {
  if (kind == WorkloadKind::kUniform) return Popularity::kUniform;
  return kind == WorkloadKind::kDrift ? Popularity::kDrift : Popularity::kZipf;
}

}  // namespace

absl::StatusOr<std::unique_ptr<Workload>> Workload::Create(const v1::Model& model,
                                                           const WorkloadOptions& options) {
  HOTROW_ASSIGN_OR_RETURN(std::vector<ModelInput> inputs,
                          options.score ? InputsForScores(model) : InputsOf(model));
  HOTROW_ASSIGN_OR_RETURN(inputs, WithContext("--features", Choose(inputs, options.features)));
  std::unique_ptr<Workload> workload(new Workload(options));
  workload->request_template_.set_model(model.name());
  workload->request_template_.set_model_version(options.model_version);
  if (!options.score) workload->request_template_.set_dtype(ToWire(options.output_type));
  HOTROW_RETURN_IF_ERROR(options.kind == WorkloadKind::kTrace ? workload->PlanTrace(inputs)
                                                              : workload->PlanFeatures(inputs));
  if (!workload->weighted_) workload->request_template_.clear_unweighted();

  const uint64_t bags = uint64_t{options.samples} * workload->request_template_.features_size();
  if (std::max(bags, workload->IdsPerRequest()) > kMaxEntries) {
    return InvalidArgument("a request would have {} ids in {} bags; the most is {} of each",
                           workload->IdsPerRequest(), bags, kMaxEntries);
  }
  if (options.score) HOTROW_RETURN_IF_ERROR(workload->PlanDense(model));
  return workload;
}

absl::Status Workload::PlanFeatures(std::span<const ModelInput> inputs) {
  for (const ModelInput& input : inputs) {
    if (input.unused) continue;
    if (input.keyed) {
      return InvalidArgument(
          "feature {} takes keys, which cannot be made up; replay some with --trace{}",
          Quote(input.name), options_.score ? "" : ", or leave it out of --features");
    }
    AddFeature(input);
    shapes_.push_back({input, options_.samples, options_.bag});
  }
  if (options_.kind == WorkloadKind::kCandidates) HOTROW_RETURN_IF_ERROR(PlanCandidates());
  if (options_.kind == WorkloadKind::kDlrm) HOTROW_RETURN_IF_ERROR(PlanDlrm());
  for (FeatureShape& shape : shapes_) {
    if (shape.input.bag_length != 0) shape.length = RequiredLength(shape.input, sequence_length_);
  }
  return absl::OkStatus();
}

absl::Status Workload::PlanDlrm() {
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

absl::Status Workload::PlanTrace(std::span<const ModelInput> inputs) {
  HOTROW_ASSIGN_OR_RETURN(const std::string text,
                          ReadInflated(options_.trace.file, kMaxTraceBytes));
  TraceOptions options = options_.trace;
  options.has_feature_order = !options_.features.empty();
  HOTROW_ASSIGN_OR_RETURN(trace_, ParseTrace(text, options, inputs));
  for (const ModelInput& input : inputs) {
    if (!options_.score || input.unused || FindInput(trace_->inputs, input.name).ok()) continue;
    return InvalidArgument("{}: a score needs feature {}, which has no column; see --columns",
                           options_.trace.file, Quote(input.name));
  }
  sequence_length_ = LongestSequence(*trace_).value_or(options_.bag);
  for (size_t i = 0; i < trace_->inputs.size(); ++i) {
    if (!trace_->inputs[i].unused) HOTROW_RETURN_IF_ERROR(PlanColumn(i));
  }
  return absl::OkStatus();
}

absl::Status Workload::PlanColumn(size_t input) {
  const ModelInput& feature = trace_->inputs[input];
  const bool is_unsigned = trace_->id_types[input] == IdType::kUnsigned;
  const uint32_t padded_length = RequiredLength(feature, sequence_length_);
  uint64_t ids = 0;
  for (size_t sample = 0; sample < trace_->order.size(); ++sample) {
    const size_t length = trace_->Bag(sample, input).size();
    if (is_unsigned && length < padded_length) {
      return InvalidArgument(
          "{}: feature {} needs {} ids in every bag, and its unsigned ids cannot be padded",
          options_.trace.file, Quote(feature.name), padded_length);
    }
    ids += std::max<size_t>(length, padded_length);
  }
  AddFeature(feature);
  request_template_.add_unsigned_ids(is_unsigned);
  columns_.push_back(
      {input, padded_length, static_cast<double>(ids) / static_cast<double>(trace_->order.size())});
  return absl::OkStatus();
}

absl::Status Workload::PlanDense(const v1::Model& model) {
  const std::vector features(request_template_.features().begin(),
                             request_template_.features().end());
  HOTROW_ASSIGN_OR_RETURN(dense_, DenseInputs::Plan(model, options_, features, sequence_length_));
  if (dense_->Bytes(IdsByFeature()) <= kMaxDenseBytes) return absl::OkStatus();
  return InvalidArgument("a request would have {:.0f} dense values, which take over {}",
                         dense_->Values(IdsByFeature()), FormatSize(kMaxDenseBytes));
}

void Workload::AddFeature(const ModelInput& input) {
  request_template_.add_features(input.name);
  request_template_.add_unweighted(!options_.weighted && !input.needs_weights);
  weighted_ |= input.needs_weights;
}

std::vector<uint64_t> Workload::IdsByFeature() const {
  std::vector<uint64_t> ids;
  ids.reserve(columns_.size() + shapes_.size());
  for (const ReplayedColumn& column : columns_)
    ids.push_back(std::llround(column.mean_length * options_.samples));
  for (const FeatureShape& shape : shapes_) ids.push_back(uint64_t{shape.bags} * shape.length);
  return ids;
}

uint64_t Workload::IdsPerRequest() const {
  const std::vector<uint64_t> ids = IdsByFeature();
  return std::accumulate(ids.begin(), ids.end(), uint64_t{0});
}

size_t Workload::BytesPerRequest() const {
  return request_template_.ByteSizeLong() +
         (dense_ ? static_cast<size_t>(dense_->Bytes(IdsByFeature())) : 0) +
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
  const std::string ending =
      dense_
          ? fmt::format("and {} a request",
                        Plural(static_cast<size_t>(dense_->Values(IdsByFeature())), "dense value"))
          : fmt::format("a request, as {}", Name(options_.output_type));
  return fmt::format("{}: {} of {}, {}{} {}", kind, Plural(options_.samples, "sample"),
                     Plural(request_template_.features_size(), "feature"), trace_ ? "about " : "",
                     Plural(IdsPerRequest(), weighted_ ? "weighted id" : "id"), ending);
}

Workload::Stream::Stream(Workload& workload, uint64_t seed)
    : workload_(&workload),
      ids_by_feature_(workload.IdsByFeature()),
      weights_(seed),
      dense_values_(~seed) {
  const WorkloadOptions& options = workload.options_;
  const IdOptions id_options{PopularityOf(options.kind), options.skew, options.drift_interval};
  std::mt19937_64 seeds(seed);
  v1::LookupRequest& sparse = *request_.mutable_sparse() = workload.request_template_;
  for (const FeatureShape& shape : workload.shapes_) {
    ids_.emplace_back(shape.input.rows, id_options, seeds());
    PadTo(*sparse.mutable_lengths(), sparse.lengths_size() + static_cast<int>(shape.bags),
          shape.length);
    PadTo(*sparse.mutable_ids(), sparse.ids_size() + static_cast<int>(shape.bags * shape.length),
          0);
  }
}

const v1::LookupRequest& Workload::Stream::Next() {
  const uint64_t number = workload_->requests_++;
  if (workload_->trace_) Replay(*workload_->trace_, number);
  v1::LookupRequest& sparse = *request_.mutable_sparse();
  int64_t* next = sparse.mutable_ids()->mutable_data();
  for (size_t i = 0; i < ids_.size(); ++i) {
    const size_t count = ids_by_feature_[i];
    ids_[i].Seek(number * count);
    ids_[i].Fill({next, count});
    next += count;
  }
  if (workload_->weighted_) {
    PadTo(*sparse.mutable_weights(), sparse.ids_size(), 0);
    for (float& weight : *sparse.mutable_weights()) {
      weight = static_cast<float>(weights_() % 1024 + 1) / 1024;
    }
  }
  return sparse;
}

const v1::ScoreRequest& Workload::Stream::NextScore() {
  Next();
  workload_->dense_->Fill(ids_by_feature_, dense_values_, request_);
  return request_;
}

void Workload::Stream::Replay(const Trace& trace, uint64_t number) {
  const uint32_t samples = workload_->options_.samples;
  const uint64_t first = number * samples;
  v1::LookupRequest& sparse = *request_.mutable_sparse();
  sparse.clear_lengths();
  sparse.clear_ids();
  for (size_t i = 0; i < workload_->columns_.size(); ++i) {
    const ReplayedColumn& column = workload_->columns_[i];
    const int ids_before = sparse.ids_size();
    for (uint64_t sample = first; sample < first + samples; ++sample) {
      const std::span<const int64_t> bag = trace.Bag(sample % trace.order.size(), column.input);
      sparse.add_lengths(std::max(static_cast<uint32_t>(bag.size()), column.padded_length));
      sparse.mutable_ids()->Add(bag.begin(), bag.end());
      for (size_t j = bag.size(); j < column.padded_length; ++j) sparse.add_ids(kPadding);
    }
    ids_by_feature_[i] = sparse.ids_size() - ids_before;
  }
}

}  // namespace hotrow::loadtest
