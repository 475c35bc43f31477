#include "engine/model/model_plan.h"

#include "engine/model/model_version.h"
#include "tests/support/gated_backend.h"
#include "tests/support/matchers.h"
#include "tests/support/test_engine.h"

namespace hotrow::test {
namespace {

absl::Status StatusOf(const std::vector<TestTensor>& tensors,
                      std::vector<TableOptions> tables = {}) {
  const TempDir dir;
  return PlanModel({.name = "m",
                    .checkpoint = dir.Write("m.safetensors", Safetensors(tensors)),
                    .tables = std::move(tables),
                    .defaults = {.settings = {.pooling = Pooling::kSum}}})
      .status();
}

TEST(ModelPlan, UnsetKeysComeFromTheCheckpoint) {
  const ModelPlan plan = PlanOf({.tensors = {CountingMatrix("embeddings.seq.weight", 7, 3),
                                             CountingMatrix("embedding_bags.unlisted.weight")},
                                 .tables = {{.name = "seq"}}});
  ASSERT_EQ(plan.schema.tables().size(), 1);
  const TableSpec& table = plan.schema.tables()[0];
  EXPECT_EQ(table.settings.pooling, Pooling::kNone);
  EXPECT_EQ(table.rows, 7);
  EXPECT_EQ(table.dim, 3);
  EXPECT_THAT(table.settings.features, testing::ElementsAre("seq"));
  EXPECT_EQ(plan.sources[0].format().precision, Precision::kFp32);
}

TEST(ModelPlan, AMissingTableIsReportedWhereItWasConfigured) {
  EXPECT_THAT(StatusOf({CountingMatrix("item")}, {{.name = "iten", .origin = "c.yaml:7"}}),
              IsError(Code::kNotFound, "c.yaml:7", "'iten'", "mean 'item'"));
}

TEST(ModelPlan, ACheckpointNeedsATable) {
  EXPECT_THAT(StatusOf({{{"bias", "F32", {1}}, "1234"}}),
              IsError(Code::kInvalidArgument, "m.safetensors", "no 2-D float tensor"));
}

TEST(ModelPlan, AQuantisedTorchRecTableIsRefusedRatherThanLeftOut) {
  EXPECT_THAT(StatusOf({CountingMatrix("embedding_bags.a.weight"),
                        {{"embedding_bags.q.weight", "U8", {1, 4}}, "1234"}}),
              IsError(Code::kInvalidArgument, "embedding_bags.q.weight", "U8"));
}

TEST(ModelPlan, FeatureNamesMustDiffer) {
  EXPECT_THAT(StatusOf({CountingMatrix("a"), CountingMatrix("b")},
                       {{.name = "a", .settings = {.features = {"x", "x@b"}}},
                        {.name = "b", .settings = {.features = {"x"}}}}),
              IsError(Code::kInvalidArgument, "two features named 'x@b'"));
}

TEST(ModelPlan, ModelsThatDoNotFitTogetherAreRefusedWithTheNumbers) {
  GatedBackend backend;  // It has 16 MiB.
  std::vector<ModelPlan> plans;
  plans.push_back(PlanOf({.tensors = {CountingMatrix("a", 300, 8192)}}));
  Must(CheckMemory(plans, {&backend}));
  plans.push_back(PlanOf({.tensors = {CountingMatrix("a", 300, 8192)}}));
  EXPECT_THAT(CheckMemory(plans, {&backend}),
              IsError(Code::kResourceExhausted, "18.8 MiB", "16.0 MiB"));
}

}  // namespace
}  // namespace hotrow::test
