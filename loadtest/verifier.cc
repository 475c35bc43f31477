#include "loadtest/verifier.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <numeric>
#include <string_view>
#include <utility>

#include "base/enum_names.h"
#include "base/spans.h"
#include "base/status.h"
#include "base/text.h"
#include "client/tensor_reader.h"
#include "proto/messages.h"
#include "proto/wire_enums.h"
#include "tables/checkpoint.h"
#include "tables/row_codec.h"
#include "tables/small_float.h"

namespace hotrow::loadtest {
namespace {

constexpr double kRelativeError = 1e-5;

struct Bags {
  Bags TakeFront(size_t count) {
    const auto front = hotrow::TakeFront(lengths, count);
    const size_t total = std::accumulate(front.begin(), front.end(), size_t{0});
    return {front, hotrow::TakeFront(ids, total), hotrow::TakeFront(weights, total)};
  }

  std::span<const uint32_t> lengths;
  std::span<const int64_t> ids;
  std::span<const float> weights;
};

std::map<std::string_view, Bags> BagsByInput(const v1::LookupRequest& request) {
  Bags rest{AsSpan(request.lengths()), AsSpan(request.ids()), AsSpan(request.weights())};
  std::map<std::string_view, Bags> inputs;
  for (int i = 0; i < request.features_size(); ++i) {
    inputs[request.features(i)] = rest.TakeFront(
        request.batch_sizes().empty() ? request.lengths_size() / request.features_size()
                                      : request.batch_sizes(i));
  }
  return inputs;
}

struct Expected {
  std::vector<double> values;
  double tolerance = 0;
};

absl::StatusOr<Expected> Pool(const TableSource& table, const Bags& bag) {
  const TableSettings& settings = table.settings();
  const bool weighted = !bag.weights.empty() && settings.weights != Weights::kIgnored;
  const double divisor =
      settings.pooling == Pooling::kMean ? static_cast<double>(bag.ids.size()) : 1;
  Expected expected{std::vector<double>(table.format().dim)};
  std::vector<std::byte> stored(table.format().stride());
  std::vector<float> values(table.format().dim);
  for (size_t i = 0; i < bag.ids.size(); ++i) {
    int64_t row = bag.ids[i];
    if (row != kPadding && static_cast<uint64_t>(row) >= table.rows()) {
      row = StandIn(settings.unknown_ids, table.rows());
    }
    if (row == kPadding) continue;
    HOTROW_RETURN_IF_ERROR(table.Read({static_cast<uint64_t>(row), 1}, stored.data()));
    DecodeRow(table.format(), stored.data(), values);
    const double weight = (weighted ? bag.weights[i] : 1) / divisor;
    double largest = 0;
    for (size_t column = 0; column < values.size(); ++column) {
      expected.values[column] += weight * values[column];
      largest = std::max(largest, std::abs(weight * values[column]));
    }
    expected.tolerance += kRelativeError * largest;
  }
  return expected;
}

// Rounding keeps order, so an answer in the bound rounds to between its two ends, rounded.
float Rounded(double value, OutputType type) {
  const auto single = static_cast<float>(value);
  if (type == OutputType::kFloat16) return HalfToFloat(FloatToHalf(single));
  return type == OutputType::kBfloat16 ? BfloatToFloat(FloatToBfloat(single)) : single;
}

absl::Status CheckColumns(const TableSource& table, Bags bags, const v1::Tensor& tensor,
                          int feature, OutputType type) {
  HOTROW_ASSIGN_OR_RETURN(const auto reader, client::TensorReader::Open(tensor));
  const bool pooled = table.settings().pooling != Pooling::kNone;
  const size_t rows = pooled ? bags.lengths.size() : bags.ids.size();
  if (tensor.rows() != rows || tensor.dims(feature) != table.format().dim ||
      reader.type() != type) {
    return DataLoss("expected {} x {} {}, got {} x {} {}", rows, table.format().dim, Name(type),
                    tensor.rows(), tensor.dims(feature), Name(reader.type()));
  }
  for (size_t row = 0; row < rows; ++row) {
    const Bags bag = pooled ? bags.TakeFront(1) : Bags{.ids = bags.ids.subspan(row, 1)};
    HOTROW_ASSIGN_OR_RETURN(const Expected expected, Pool(table, bag));
    const std::vector<float> actual = reader.Read(feature, row);
    for (size_t i = 0; i < actual.size(); ++i) {
      const double wanted = expected.values[i];
      if (actual[i] >= Rounded(wanted - expected.tolerance, type) &&
          actual[i] <= Rounded(wanted + expected.tolerance, type)) {
        continue;
      }
      return DataLoss("row {}, column {} is {}, but the checkpoint gives {:.7g}", row, i, actual[i],
                      wanted);
    }
  }
  return absl::OkStatus();
}

absl::StatusOr<TableSource> OpenTable(const Checkpoint& checkpoint, const v1::Feature& feature) {
  auto found = checkpoint.FindTensor(feature.tensor(), feature.table());
  if (!found.ok()) return found.status();
  HOTROW_ASSIGN_OR_RETURN(found->settings.pooling, FromWire(feature.pooling()));
  HOTROW_ASSIGN_OR_RETURN(found->settings.weights, ParseEnum<Weights>(feature.weights()));
  HOTROW_ASSIGN_OR_RETURN(found->settings.unknown_ids,
                          ParseEnum<UnknownIds>(feature.unknown_ids()));
  HOTROW_ASSIGN_OR_RETURN(const auto precision, ParseEnum<Precision>(feature.precision()));
  HOTROW_ASSIGN_OR_RETURN(TableSource table, TableSource::Create(*std::move(found), precision));
  if (table.rows() != feature.table_rows() || table.format().dim != feature.dim()) {
    return InvalidArgument("table {} is {} x {} here, but {} x {} on the server",
                           Quote(feature.table()), table.rows(), table.format().dim,
                           feature.table_rows(), feature.dim());
  }
  return table;
}

}  // namespace

absl::StatusOr<Verifier> Verifier::Open(const std::filesystem::path& checkpoint,
                                        const v1::Model& model) {
  HOTROW_ASSIGN_OR_RETURN(const Checkpoint opened, Checkpoint::Open(checkpoint));
  Verifier verifier;
  for (const v1::Feature& feature : model.features()) {
    HOTROW_ASSIGN_OR_RETURN(TableSource table,
                            Within(checkpoint.native(), OpenTable(opened, feature)));
    verifier.features_.push_back({feature.name(), feature.input(), std::move(table)});
  }
  return verifier;
}

absl::Status Verifier::Check(const v1::LookupRequest& request,
                             const v1::LookupResponse& response) const {
  HOTROW_ASSIGN_OR_RETURN(const OutputType type, FromWire(request.dtype()));
  const std::map<std::string_view, Bags> inputs = BagsByInput(request);
  const std::vector<Group> groups = LayoutOf(request);
  if (response.tensors_size() != std::ssize(groups)) {
    return DataLoss("expected {}, got {}", Plural(groups.size(), "tensor"),
                    response.tensors_size());
  }
  for (int t = 0; t < response.tensors_size(); ++t) {
    const v1::Tensor& tensor = response.tensors(t);
    if (!std::ranges::equal(tensor.features(), groups[t], {}, {}, &Feature::name)) {
      return DataLoss("tensor {} has the wrong features: {}", t,
                      Quote(fmt::to_string(fmt::join(tensor.features(), ", "))));
    }
    for (int i = 0; i < tensor.features_size(); ++i) {
      const Feature& feature = *groups[t][i];
      HOTROW_RETURN_IF_ERROR(
          Within("feature " + Quote(feature.name),
                 CheckColumns(feature.table, inputs.at(feature.input), tensor, i, type)));
    }
  }
  return absl::OkStatus();
}

std::vector<Verifier::Group> Verifier::LayoutOf(const v1::LookupRequest& request) const {
  std::vector<Group> groups(1);
  for (const std::string& input : request.features()) {
    for (const Feature& feature : features_) {
      if (feature.input != input) continue;
      const bool alone =
          feature.table.settings().pooling == Pooling::kNone || !request.batch_sizes().empty();
      (alone ? groups.emplace_back() : groups.front()).push_back(&feature);
    }
  }
  if (groups.front().empty()) groups.erase(groups.begin());
  return groups;
}

}  // namespace hotrow::loadtest
