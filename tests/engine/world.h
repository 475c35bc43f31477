// A random model, and an account of its answers that owes nothing to the engine's planning.

#pragma once

#include <algorithm>
#include <map>
#include <numeric>
#include <string>
#include <vector>

#include "tables/calibration.h"
#include "tests/support/matchers.h"
#include "tests/support/reference.h"
#include "tests/support/test_engine.h"

namespace hotrow::test {

class World {
 public:
  explicit World(Random& random, std::initializer_list<Pooling> poolings = {
                                     Pooling::kSum, Pooling::kMean, Pooling::kNone}) {
    model_.tensors.clear();
    for (size_t t = random.Between(1, 5); t > 0; --t) {
      TableOptions table{
          .name = fmt::format("t{}", t),
          .settings = {.features = {"a", "b", "c", "d"},
                       .pooling = random.Pick(poolings),
                       .weights = random.Pick({Weights::kOptional, Weights::kIgnored}),
                       .unknown_ids = random.Pick(
                           {UnknownIds::kZero, UnknownIds::kFirstRow, UnknownIds::kLastRow})},
          .precision = random.Any<Precision>()};
      std::ranges::shuffle(table.settings.features, random.engine());
      table.settings.features.resize(random.Between(1, 2));
      model_.tensors.push_back(RandomMatrix(table.name, random.Pick<size_t>({1, 3, kRows, kRows}),
                                            random.Pick<size_t>({2, random.Between(1, 40), 32}),
                                            random));
      if (random.OneIn(3)) table.settings.padding_id = 0;
      if (random.OneIn(2)) Scale(model_.tensors.back(), 0x1p-14F);
      decoded_.push_back(
          DecodedRows(Must(Calibrate(SourceOf(model_.tensors.back(), table.precision)))));
      for (const std::string& input : table.settings.features) {
        tables_of_[input].push_back(model_.tables.size());
      }
      model_.tables.push_back(table);
    }
  }

  const TestModel& model() const { return model_; }

  Request NewRequest(Random& random, size_t longest = 5) const {
    Request request{.output_type = random.Any<OutputType>()};
    for (const auto& [input, tables] : tables_of_) request.features.push_back(input);
    std::ranges::shuffle(request.features, random.engine());
    request.features.resize(random.Between(1, request.features.size()));
    const bool varied = random.OneIn(3);
    const size_t batch = random.Below(12);
    for (size_t f = 0; f < request.features.size(); ++f) {
      const size_t bags = varied ? random.Pick<size_t>({1, batch}) : batch;
      if (varied) request.batch_sizes.push_back(static_cast<uint32_t>(bags));
      AddBags(bags, longest, request, random);
    }
    if (random.OneIn(2)) request.weights.clear();
    if (random.OneIn(2)) request.outputs = RandomGroups(Expect(request), random);
    return request;
  }

  testing::AssertionResult Check(const Request& request, const Ticket& ticket) const {
    const std::vector<TensorView>& tensors = ticket.tensors();
    const std::vector<Expected> features = Expect(request);
    const Groups groups =
        request.outputs.empty() ? DefaultGroups(request, features) : request.outputs;
    if (tensors.size() != groups.size()) return testing::AssertionFailure() << "wrong tensor count";
    for (size_t t = 0; t < tensors.size(); ++t) {
      if (NamesOf(tensors[t]) != groups[t]) return testing::AssertionFailure() << "wrong features";
      const std::string bytes = BytesOf(ticket.outcome().reply, tensors[t]);
      size_t at = 0;
      for (size_t row = 0; row < tensors[t].rows; ++row) {
        for (const std::string& name : groups[t]) {
          const ExpectedRow& wanted =
              std::ranges::find(features, name, &Expected::name)->rows.at(row);
          auto result = Matches(reinterpret_cast<const std::byte*>(&bytes.at(at)),
                                request.output_type, wanted);
          if (!result) return result << ", in row " << row << " of " << name;
          at += wanted.values.size() * SizeOf(request.output_type);
        }
      }
      const size_t rows = std::ranges::find(features, groups[t][0], &Expected::name)->rows.size();
      if (at != bytes.size() || tensors[t].rows != rows) {
        return testing::AssertionFailure() << "wrong size";
      }
    }
    return testing::AssertionSuccess();
  }

 private:
  static constexpr size_t kRows = 20;  // At most.

  using Groups = std::vector<std::vector<std::string>>;

  struct Expected {
    std::string name;
    bool pooled;
    std::vector<ExpectedRow> rows;
  };

  // In some features, most or all bags repeat the one before, or differ from it in one value.
  static void AddBags(size_t bags, size_t longest, Request& request, Random& random) {
    const auto new_id = [&] { return static_cast<int64_t>(random.Below(kRows + 4)) - 2; };
    const auto run = random.Pick<size_t>({1, 1, 3, 1000});
    std::vector<int64_t> ids;
    std::vector<float> weights;
    for (size_t b = 0; b < bags; ++b) {
      if (b == 0 || random.OneIn(run)) {
        ids.resize(random.OneIn(2) ? random.Below(6) : random.Below(longest + 1));
        weights.resize(ids.size());
        std::ranges::generate(ids, new_id);
        std::ranges::generate(weights, [&] { return random.Unit(); });
      } else if (!ids.empty() && random.OneIn(20)) {
        ids[random.Below(ids.size())] = new_id();
      } else if (!ids.empty() && random.OneIn(20)) {
        weights[random.Below(ids.size())] = random.Unit();
      }
      request.lengths.push_back(static_cast<uint32_t>(ids.size()));
      request.ids.insert(request.ids.end(), ids.begin(), ids.end());
      request.weights.insert(request.weights.end(), weights.begin(), weights.end());
    }
  }

  void AddBag(size_t table, std::vector<int64_t> ids, std::span<const float> weights,
              Expected& out) const {
    const TableOptions& options = model_.tables[table];
    const int64_t rows = std::ssize(decoded_[table]);
    const std::map<UnknownIds, int64_t> stand_ins = {
        {UnknownIds::kZero, -1}, {UnknownIds::kFirstRow, 0}, {UnknownIds::kLastRow, rows - 1}};
    if (out.pooled && options.settings.padding_id)
      std::ranges::replace(ids, *options.settings.padding_id, -1);
    const size_t length = ids.size() - std::ranges::count(ids, -1);
    std::ranges::replace_if(
        ids, [&](int64_t id) { return id < -1 || id >= rows; },
        stand_ins.at(*options.settings.unknown_ids));
    if (!out.pooled) {
      for (const int64_t& id : ids) {
        out.rows.push_back(ReferenceSum(decoded_[table], {&id, 1}, {}, 1));
      }
      return;
    }
    if (options.settings.weights == Weights::kIgnored) weights = {};
    const size_t divisor = options.settings.pooling == Pooling::kMean ? length : 1;
    out.rows.push_back(ReferenceSum(decoded_[table], ids, weights, static_cast<uint32_t>(divisor)));
  }

  std::vector<Expected> Expect(const Request& request) const {
    std::vector<Expected> features;
    size_t bag = 0;
    size_t id = 0;
    for (size_t f = 0; f < request.features.size(); ++f) {
      const std::string& input = request.features[f];
      const std::vector<size_t>& tables = tables_of_.at(input);
      const size_t first = features.size();
      for (const size_t table : tables) {
        const TableOptions& options = model_.tables[table];
        features.push_back({tables.size() > 1 ? input + "@" + options.name : input,
                            options.settings.pooling != Pooling::kNone});
      }
      const size_t end =
          bag + (request.batch_sizes.empty() ? request.lengths.size() / request.features.size()
                                             : request.batch_sizes[f]);
      for (; bag < end; id += request.lengths[bag++]) {
        const auto ids = std::span(request.ids).subspan(id, request.lengths[bag]);
        const auto weights = request.weights.empty()
                                 ? std::span<const float>()
                                 : std::span(request.weights).subspan(id, ids.size());
        for (size_t i = 0; i < tables.size(); ++i) {
          AddBag(tables[i], {ids.begin(), ids.end()}, weights, features[first + i]);
        }
      }
    }
    return features;
  }

  static Groups DefaultGroups(const Request& request, const std::vector<Expected>& features) {
    Groups groups(1);
    for (const Expected& feature : features) {
      (feature.pooled && request.batch_sizes.empty() ? groups[0] : groups.emplace_back())
          .push_back(feature.name);
    }
    if (groups[0].empty()) groups.erase(groups.begin());
    return groups;
  }

  static Groups RandomGroups(const std::vector<Expected>& features, Random& random) {
    Groups groups(random.Between(1, 4));
    for (auto& group : groups) {
      const Expected& first = features[random.Below(features.size())];
      group.push_back(first.name);
      for (size_t tries = random.Below(5); tries > 0 && first.pooled; --tries) {
        const Expected& other = features[random.Below(features.size())];
        if (other.pooled && other.rows.size() == first.rows.size()) group.push_back(other.name);
      }
    }
    return groups;
  }

  TestModel model_;
  std::vector<std::vector<Row>> decoded_;
  std::map<std::string, std::vector<size_t>> tables_of_;
};

inline std::vector<std::string> AllBytes(const Ticket& ticket) {
  std::vector<std::string> bytes;
  for (const TensorView& tensor : ticket.tensors())
    bytes.push_back(BytesOf(ticket.outcome().reply, tensor));
  return bytes;
}

}  // namespace hotrow::test
