// Which tables a checkpoint has, by the cases that the Python exporter is held to as well.

#include <fstream>
#include <map>

#include "base/enum_names.h"
#include "base/units.h"
#include "engine/model/model_plan.h"
#include "nlohmann/json.hpp"
#include "tests/support/files.h"
#include "tests/support/matchers.h"

namespace hotrow::test {
namespace {

using Json = nlohmann::json;
using Texts = std::map<std::string, std::string>;

// From a dtype and a shape, as in "F32 4 2".
TestTensor Zeros(const std::string& key, std::string_view form) {
  const std::vector<std::string_view> words = Split(form, ' ');
  TensorSpec spec{key, std::string(words[0])};
  for (const std::string_view size : std::span(words).subspan(1))
    spec.shape.push_back(*ParseNumber<uint64_t>(size));
  return {spec, std::string(Must(spec.CountBytes()), '\0')};
}

absl::StatusOr<Texts> PoolingByTable(const Json& test) {
  std::vector<TestTensor> tensors;
  for (const auto& [key, form] : test["tensors"].get<Texts>()) tensors.push_back(Zeros(key, form));
  const TempDir dir;
  ModelOptions model{"m", dir.Write("m", Safetensors(tensors, test.value("metadata", Texts())))};
  model.ignored = test.value("ignore", model.ignored);
  for (const std::string& name : test.value("only", std::vector<std::string>()))
    model.tables.push_back({name});
  for (const auto& [name, mode] : test.value("pooling", Texts())) {
    TableOptions& flags = name.empty() ? model.model_flags : model.table_flags.emplace_back();
    flags.name = name;
    flags.settings.pooling = Must(ParseEnum<Pooling>(mode));
  }
  HOTROW_ASSIGN_OR_RETURN(const ModelPlan plan, PlanModel(model));
  Texts pooling;
  for (const TableSpec& table : plan.schema.tables())
    pooling[table.name] = Name(table.settings.pooling);
  return pooling;
}

TEST(Discovery, EachCaseHasItsTablesOrItsRefusal) {
  const Json cases = Json::parse(std::ifstream("tests/tables/discovery_cases.json"));
  ASSERT_FALSE(cases.empty());
  for (const Json& test : cases) {
    SCOPED_TRACE(test["name"].get<std::string>());
    const absl::StatusOr<Texts> found = PoolingByTable(test);
    if (test.contains("refusal")) {
      EXPECT_THAT(std::string(Message(found.status())),
                  testing::HasSubstr(test["refusal"].get<std::string>()));
    } else {
      EXPECT_EQ(found.value_or(Texts()), test["tables"].get<Texts>()) << found.status();
    }
  }
}

TEST(Discovery, AnIndexDoesNotHideItsFilesMetadata) {
  const TempDir dir;
  dir.Write("part", Safetensors({CountingMatrix("a")}, {{"DCP_SHARDING_INFO", "{}"}}));
  EXPECT_THAT(
      PlanModel({"m", dir.Write("m.index.json", R"({"weight_map": {"a": "part"}})")}).status(),
      IsError(Code::kInvalidArgument, "DCP_SHARDING_INFO"));
}

TEST(Discovery, MatricesThatAreNotServedAreNamed) {
  const TempDir dir;
  const std::string file =
      Safetensors({CountingMatrix("s.embeddings.a.weight"), CountingMatrix("place.weight")});
  EXPECT_THAT(Must(PlanModel({"m", dir.Write("m", file)})).LeftOut(),
              testing::HasSubstr("'place.weight'"));
}

}  // namespace
}  // namespace hotrow::test
