#include "tables/checkpoint.h"

#include "tests/support/files.h"
#include "tests/support/matchers.h"

namespace hotrow::test {
namespace {

using testing::ElementsAre;

StoredTensor Tensor(const char* name, const char* dtype = "F32",
                    std::vector<uint64_t> shape = {2, 2}) {
  return {{name, dtype, std::move(shape)}};
}

// Unpooled tables are marked with a star.
std::vector<std::string> TablesOf(std::vector<StoredTensor> tensors) {
  const Checkpoint checkpoint(std::move(tensors));
  std::vector<std::string> names;
  for (const FoundTable& table : checkpoint.tables()) {
    names.push_back(table.name + (table.settings.pooling == Pooling::kNone ? "*" : ""));
  }
  return names;
}

TEST(Checkpoint, EveryFloatMatrixIsATableInNameOrder) {
  EXPECT_THAT(
      TablesOf({Tensor("z.weight", "BF16"), Tensor("user", "F64"), Tensor("bias", "F32", {2}),
                Tensor("ids", "I64"), Tensor("a.weight.weight"), Tensor("weight")}),
      ElementsAre("a.weight", "user", "weight", "z"));
}

TEST(Checkpoint, TorchRecKeysHideTheDenseLayers) {
  EXPECT_THAT(TablesOf({Tensor("model.sparse.embedding_bags.item.weight"), Tensor("mlp.0.weight"),
                        Tensor("embeddings.history.weight"), Tensor("my_embeddings.x.weight"),
                        Tensor("embeddings.norm.weight", "F32", {2})}),
              ElementsAre("history*", "item"));
}

TEST(Checkpoint, NamesThatWouldCollideKeepTheirPrefixes) {
  EXPECT_THAT(TablesOf({Tensor("a.embedding_bags.id.weight"), Tensor("b.embedding_bags.id.weight"),
                        Tensor("b.embedding_bags.tag.weight")}),
              ElementsAre("a.embedding_bags.id", "b.embedding_bags.id", "tag"));
  EXPECT_THAT(TablesOf({Tensor("a"), Tensor("a.weight")}), ElementsAre("a", "a.weight"));
}

TEST(Checkpoint, FindsATableByItsNameOrItsTensors) {
  const Checkpoint checkpoint({Tensor("embedding_bags.item.weight"), Tensor("extra.weight")});
  EXPECT_EQ(Must(checkpoint.FindTable("item")).tensor.name, "embedding_bags.item.weight");
  EXPECT_EQ(Must(checkpoint.FindTable("extra")).tensor.name, "extra.weight");
  EXPECT_THAT(checkpoint.FindTable("itme").status(), IsError(Code::kNotFound, "mean 'item'"));
  EXPECT_THAT(checkpoint.FindTensor("extra").status(), IsError(Code::kNotFound, "'extra.weight'"));
}

TEST(Checkpoint, AFolderOfVersionsIsRefused) {
  const TempDir dir;
  EXPECT_THAT(Checkpoint::Open(dir.path()).status(), IsError(Code::kInvalidArgument, "folder"));
}

}  // namespace
}  // namespace hotrow::test
