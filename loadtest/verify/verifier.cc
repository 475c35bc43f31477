#include "loadtest/verify/verifier.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <map>
#include <numeric>
#include <string_view>
#include <utility>

#include "base/enum_names.h"
#include "base/spans.h"
#include "base/status.h"
#include "base/text.h"
#include "engine/model/model_plan.h"
#include "fmt/ranges.h"
#include "hotrow/tensor_reader.h"
#include "loadtest/verify/bag_check.h"
#include "proto/messages.h"
#include "proto/wire_enums.h"

namespace hotrow::loadtest {
namespace {

struct Bags {
  Bags TakeFront(size_t count) {
    const auto front = hotrow::TakeFront(lengths, count);
    const size_t total = std::accumulate(front.begin(), front.end(), size_t{0});
    return {front, hotrow::TakeFront(ids, total), hotrow::TakeFront(weights, total), id_type};
  }

  std::span<const uint32_t> lengths;
  std::span<const int64_t> ids;
  std::span<const float> weights;
  IdType id_type = IdType::kSigned;
};

std::map<std::string_view, Bags> BagsByInput(const v1::LookupRequest& request) {
  Bags rest{AsSpan(request.lengths()), AsSpan(request.ids()), AsSpan(request.weights())};
  std::map<std::string_view, Bags> inputs;
  for (int i = 0; i < request.features_size(); ++i) {
    Bags& bags = inputs[request.features(i)] = rest.TakeFront(
        request.batch_sizes().empty() ? request.lengths_size() / request.features_size()
                                      : request.batch_sizes(i));
    if (i < request.unweighted_size() && request.unweighted(i)) bags.weights = {};
    if (i < request.unsigned_ids_size() && request.unsigned_ids(i))
      bags.id_type = IdType::kUnsigned;
  }
  return inputs;
}

// The rows of one feature's table that a reply should have been computed from.
struct FeatureRows {
  // Returns the id's row, or kPadding if the id adds nothing.
  absl::StatusOr<int64_t> RowOf(int64_t id, IdType type) const {
    const int64_t row = rows.RowOf(feature, id, type);
    if (row != IdMap::kUnknown) return row;
    if (rows.table(feature).settings().unknown_ids != UnknownIds::kError)
      return rows.FallbackRow(feature);
    return DataLoss("id {} has no row, so it should have been refused", FormatId(id, type));
  }

  absl::StatusOr<std::vector<Term>> TermsOf(const Bags& bag) const {
    const TableSettings& settings = rows.table(feature).settings();
    const bool weighted = !bag.weights.empty() && settings.weights != Weights::kIgnored;
    std::map<int64_t, Term> by_row;
    double length = 0;
    for (size_t i = 0; i < bag.ids.size(); ++i) {
      if (rows.id_map(feature).IsPadding(bag.ids[i], bag.id_type)) continue;
      ++length;
      HOTROW_ASSIGN_OR_RETURN(const int64_t row, RowOf(bag.ids[i], bag.id_type));
      if (row == kPadding) continue;
      const double weight = weighted ? bag.weights[i] : 1;
      by_row[row].weight += weight;
      by_row[row].absolute_weight += std::abs(weight);
    }
    const double divisor = settings.pooling == Pooling::kMean ? length : 1;
    std::vector<Term> terms;
    for (const auto& [row, term] : by_row) {
      HOTROW_ASSIGN_OR_RETURN(
          auto values, rows.ValuesOf(feature, row, response.delta(), response.highest_delta()));
      if (values.empty()) return DataLoss("a key was absent, so it should have been refused");
      terms.push_back({term.weight / divisor, term.absolute_weight / divisor, std::move(values)});
    }
    return terms;
  }

  const ReferenceRows& rows;
  int feature;
  const v1::LookupResponse& response;
};

absl::StatusOr<double> CheckColumns(const FeatureRows& expected_rows, Bags bags,
                                    const v1::Tensor& tensor, int position, OutputType type) {
  HOTROW_ASSIGN_OR_RETURN(const auto reader, client::TensorReader::Open(tensor));
  const TableSource& table = expected_rows.rows.table(expected_rows.feature);
  const bool pooled = table.settings().pooling != Pooling::kNone;
  const size_t rows = pooled ? bags.lengths.size() : bags.ids.size();
  if (tensor.rows() != rows || tensor.dims(position) != table.format().dim ||
      *FromWire(tensor.dtype()) != type) {
    return DataLoss("expected {} x {} {}, got {} x {} {}", rows, table.format().dim, Name(type),
                    tensor.rows(), tensor.dims(position), Name(*FromWire(tensor.dtype())));
  }
  double largest = 0;
  for (size_t row = 0; row < rows; ++row) {
    const Bags bag =
        pooled ? bags.TakeFront(1) : Bags{.ids = bags.ids.subspan(row, 1), .id_type = bags.id_type};
    HOTROW_ASSIGN_OR_RETURN(const std::vector<Term> terms, expected_rows.TermsOf(bag));
    const absl::StatusOr<double> error = CheckBag(terms, reader.Read(position, row), type);
    if (!error.ok())
      return ErrorMaker{error.status().code()}("row {}, {}", row, Message(error.status()));
    largest = std::max(largest, *error);
  }
  return largest;
}

// Returns a hint to append to a wrong answer's message, if the server's settings differ from the
// expected ones.
std::string ExplainSettings(const v1::Feature& feature, const TableSettings& settings) {
  const auto pooling = FromWire(feature.pooling());
  const std::string padding = settings.padding_id ? std::to_string(*settings.padding_id) : "";
  const std::array<std::array<std::string_view, 3>, 5> comparisons = {{
      {"pooling", pooling.ok() ? Name(*pooling) : "", Name(settings.pooling)},
      {"weights", feature.weights(), Name(settings.weights)},
      {"padding_id", feature.padding_id(), padding},
      {"id_map", feature.id_map().empty() ? Name(IdMapping::kNone) : feature.id_map(),
       Name(settings.id_map)},
      {"unknown_ids", feature.unknown_ids(), Name(settings.unknown_ids)},
  }};
  for (const auto& [key, served, expected] : comparisons) {
    if (served == expected) continue;
    return fmt::format(
        "; the server's {} is {}, not {}; if that is meant, give its config to --verify", key,
        Quote(served), Quote(expected));
  }
  return "";
}

}  // namespace

absl::StatusOr<Verifier> Verifier::Open(Reference reference, const v1::Model& model) {
  Verifier verifier;
  verifier.reference_ = std::move(reference);
  verifier.model_ = model;
  HOTROW_ASSIGN_OR_RETURN(const ReferenceRows* rows, verifier.RowsOf(model.version()));
  for (int i = 0; i < model.features_size(); ++i) {
    const v1::Feature& feature = model.features(i);
    const TableSource& table = rows->table(i);
    // A keyed table may have been read from a snapshot, which has other keys than the base.
    const bool has_its_rows = table.slice().by_key || table.rows() == feature.table_rows();
    if (has_its_rows && table.format().dim == feature.dim()) continue;
    return InvalidArgument("{}: table {} is {} x {} here, but {} x {} on the server",
                           verifier.reference_.model.checkpoint.native(), Quote(feature.table()),
                           table.rows(), table.format().dim, feature.table_rows(), feature.dim());
  }
  return verifier;
}

absl::StatusOr<ReferenceRows*> Verifier::RowsOf(uint64_t version) {
  if (const auto known = versions_.find(version); known != versions_.end()) return &known->second;
  HOTROW_ASSIGN_OR_RETURN(const std::vector<VersionFolder> listed, VersionsOf(reference_.model));
  const bool is_file = listed[0].path.empty();
  const auto folder =
      is_file ? listed.begin() : std::ranges::find(listed, version, &VersionFolder::number);
  if (folder == listed.end())
    return NotFound("{} has no version {}", reference_.model.checkpoint.native(), version);
  HOTROW_ASSIGN_OR_RETURN(ReferenceRows rows, ReferenceRows::Open(reference_, *folder, model_));
  return &versions_.emplace(version, std::move(rows)).first->second;
}

absl::StatusOr<double> Verifier::Check(const v1::LookupRequest& request,
                                       const v1::LookupResponse& response) {
  HOTROW_ASSIGN_OR_RETURN(const OutputType type, FromWire(request.dtype()));
  HOTROW_ASSIGN_OR_RETURN(ReferenceRows * rows, RowsOf(response.model_version()));
  HOTROW_RETURN_IF_ERROR(rows->ReadDeltas(response.delta(), response.highest_delta()));
  const std::map<std::string_view, Bags> inputs = BagsByInput(request);
  const std::vector<Group> groups = LayoutOf(request);
  if (response.tensors_size() != std::ssize(groups)) {
    return DataLoss("expected {}, got {}", Plural(groups.size(), "tensor"),
                    response.tensors_size());
  }
  double largest = 0;
  for (int t = 0; t < response.tensors_size(); ++t) {
    const v1::Tensor& tensor = response.tensors(t);
    if (!std::ranges::equal(tensor.features(), groups[t], {}, {},
                            [&](int i) { return model_.features(i).name(); })) {
      return DataLoss("tensor {} has the wrong features: {}", t,
                      Quote(fmt::to_string(fmt::join(tensor.features(), ", "))));
    }
    for (int i = 0; i < tensor.features_size(); ++i) {
      const v1::Feature& feature = model_.features(groups[t][i]);
      const absl::StatusOr<double> error = CheckColumns(
          {*rows, groups[t][i], response}, inputs.at(feature.input()), tensor, i, type);
      if (!error.ok()) {
        return ErrorMaker{error.status().code()}(
            "feature {}: {}{}", Quote(feature.name()), Message(error.status()),
            ExplainSettings(feature, rows->table(groups[t][i]).settings()));
      }
      largest = std::max(largest, *error);
    }
  }
  return largest;
}

std::vector<Verifier::Group> Verifier::LayoutOf(const v1::LookupRequest& request) const {
  std::vector<Group> groups(1);
  for (const std::string& input : request.features()) {
    for (int i = 0; i < model_.features_size(); ++i) {
      if (model_.features(i).input() != input) continue;
      const bool alone =
          model_.features(i).pooling() == v1::POOLING_NONE || !request.batch_sizes().empty();
      (alone ? groups.emplace_back() : groups.front()).push_back(i);
    }
  }
  if (groups.front().empty()) groups.erase(groups.begin());
  return groups;
}

}  // namespace hotrow::loadtest
