#include "loadtest/verify/score_verifier.h"

#include <algorithm>
#include <cmath>
#include <span>
#include <string>
#include <vector>

#include "base/status.h"
#include "base/text.h"
#include "fmt/ranges.h"
#include "hotrow/output_reader.h"
#include "proto/messages.h"

namespace hotrow::loadtest {
namespace {

using client::OutputReader;
using Outputs = google::protobuf::RepeatedPtrField<v1::NamedTensor>;

v1::DataType TypeOf(const v1::NamedTensor& output) {
  return std::max(output.dtype(), v1::DATA_TYPE_FLOAT32);
}

// A run of another size may add its terms in another order.
double ToleranceFor(v1::DataType type) {
  if (type == v1::DATA_TYPE_FLOAT32) return 1e-4;
  return type == v1::DATA_TYPE_FLOAT16 ? 4e-3 : 3e-2;
}

std::string LayoutOf(const v1::NamedTensor& output) {
  return fmt::format("{} [{}] of {}", Quote(output.name()), fmt::join(AsSpan(output.shape()), ", "),
                     v1::DataType_Name(TypeOf(output)));
}

absl::Status CheckLayout(const Outputs& outputs, const Outputs& expected) {
  if (outputs.size() != expected.size())
    return DataLoss("expected {}, got {}", Plural(expected.size(), "output"), outputs.size());
  for (int i = 0; i < outputs.size(); ++i) {
    HOTROW_ASSIGN_OR_RETURN(const OutputReader reader, OutputReader::Open(outputs[i]));
    if (outputs[i].name() != expected[i].name() || TypeOf(outputs[i]) != TypeOf(expected[i]) ||
        !reader.HasShape(AsSpan(expected[i].shape()))) {
      return DataLoss("expected output {}, got {}", LayoutOf(expected[i]), LayoutOf(outputs[i]));
    }
  }
  return absl::OkStatus();
}

absl::Status CheckNoneIsNan(const Outputs& outputs) {
  for (const v1::NamedTensor& output : outputs) {
    HOTROW_ASSIGN_OR_RETURN(const OutputReader reader, OutputReader::Open(output));
    const std::vector<float> values = reader.Floats().value_or(std::vector<float>());
    const auto nan = std::ranges::find_if(values, [](float value) { return std::isnan(value); });
    if (nan != values.end())
      return DataLoss("output {}: value {} is NaN", Quote(output.name()), nan - values.begin());
  }
  return absl::OkStatus();
}

absl::Status Differs(size_t index, auto loaded, auto alone) {
  return DataLoss("value {} was {} under load, but {} when sent again alone", index, loaded, alone);
}

absl::StatusOr<double> CompareFloats(std::span<const float> loaded, std::span<const float> alone,
                                     double tolerance) {
  // A score near 0 is a sum of larger terms, and has their rounding errors.
  double scale = 1;
  for (const double value : alone) {
    if (std::isfinite(value)) scale = std::max(scale, std::abs(value));
  }
  double largest = 0;
  for (size_t i = 0; i < loaded.size(); ++i) {
    if (loaded[i] == alone[i]) continue;  // A model may mask a candidate with an infinity.
    const double difference = std::abs(double{loaded[i]} - double{alone[i]}) / scale;
    if (std::isnan(difference) || difference > tolerance) return Differs(i, loaded[i], alone[i]);
    largest = std::max(largest, difference);
  }
  return largest;
}

// The two outputs have one layout.
absl::StatusOr<double> CompareValues(const v1::NamedTensor& loaded, const v1::NamedTensor& alone) {
  HOTROW_ASSIGN_OR_RETURN(const OutputReader first, OutputReader::Open(loaded));
  HOTROW_ASSIGN_OR_RETURN(const OutputReader second, OutputReader::Open(alone));
  if (first.has_floats())
    return CompareFloats(*first.Floats(), *second.Floats(), ToleranceFor(TypeOf(loaded)));
  const std::vector<int64_t> values = *first.Integers();
  const std::vector<int64_t> expected = *second.Integers();
  const auto [value, wanted] = std::ranges::mismatch(values, expected);
  if (value == values.end()) return 0.0;
  return Differs(value - values.begin(), *value, *wanted);
}

absl::StatusOr<double> CompareOutputs(const Outputs& loaded, const Outputs& alone) {
  HOTROW_RETURN_IF_ERROR(CheckLayout(loaded, alone));
  double largest = 0;
  for (int i = 0; i < loaded.size(); ++i) {
    HOTROW_ASSIGN_OR_RETURN(
        const double difference,
        WithContext("output " + Quote(loaded[i].name()), CompareValues(loaded[i], alone[i])));
    largest = std::max(largest, difference);
  }
  return largest;
}

bool AreOfTheSameRows(const v1::ScoreResponse& first, const v1::ScoreResponse& second) {
  return first.fingerprint() == second.fingerprint() && first.delta() == second.delta() &&
         first.highest_delta() == first.delta() && second.highest_delta() == second.delta();
}

}  // namespace

absl::StatusOr<double> ScoreVerifier::Check(v1::ScoreRequest request,
                                            const v1::ScoreResponse& reply) const {
  // Another version may have other outputs than the one that was described.
  if (reply.model_id() == model_.id())
    HOTROW_RETURN_IF_ERROR(CheckLayout(reply.outputs(), model_.outputs()));
  HOTROW_RETURN_IF_ERROR(CheckNoneIsNan(reply.outputs()));

  request.mutable_sparse()->set_model_version(reply.model_version());
  request.mutable_sparse()->set_model_id(reply.model_id());
  const absl::StatusOr<v1::ScoreResponse> again = server_.Score(request, timeout_);
  if (!again.ok()) {
    const ErrorMaker unchecked =
        absl::IsDeadlineExceeded(again.status()) ? DeadlineExceeded : NotFound;
    return unchecked("sent again, it failed: {}", Message(again.status()));
  }
  absl::StatusOr<double> difference = CompareOutputs(reply.outputs(), again->outputs());
  if (difference.ok() || AreOfTheSameRows(reply, *again)) return difference;
  return NotFound("a delta or a setting changed the model before the request was sent again");
}

}  // namespace hotrow::loadtest
