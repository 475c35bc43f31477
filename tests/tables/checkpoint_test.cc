#include "tables/formats/checkpoint.h"

#include "tests/support/files.h"
#include "tests/support/matchers.h"

namespace hotrow::test {
namespace {

TEST(Checkpoint, FindsATableByItsNameOrItsTensors) {
  const TempDir dir;
  const Checkpoint checkpoint = Must(
      Checkpoint::Open(dir.Write("m", Safetensors({CountingMatrix("embedding_bags.item.weight"),
                                                   CountingMatrix("extra.weight")}))));
  EXPECT_EQ(Must(checkpoint.FindTable("item")).tensor.name, "embedding_bags.item.weight");
  EXPECT_EQ(Must(checkpoint.FindTable("extra")).tensor.name, "extra.weight");
  EXPECT_THAT(checkpoint.FindTable("itme").status(), IsError(Code::kNotFound, "mean 'item'"));
  EXPECT_THAT(checkpoint.FindTensor("extra").status(), IsError(Code::kNotFound, "'extra.weight'"));
}

TEST(Checkpoint, AnExportersFolderIsItsFileButAVersionsIsNot) {
  const TempDir dir;
  dir.Write("model.safetensors", Safetensors({CountingMatrix("a")}));
  EXPECT_EQ(Must(Checkpoint::Open(dir.path())).tables().size(), 1);
  dir.Write("READY", "");  // Its deltas would be passed over.
  EXPECT_THAT(Checkpoint::Open(dir.path()).status(), IsError(Code::kInvalidArgument, "folder"));
}

TEST(Checkpoint, AFolderOfVersionsIsRefused) {
  const TempDir dir;
  EXPECT_THAT(Checkpoint::Open(dir.path()).status(), IsError(Code::kInvalidArgument, "folder"));
}

}  // namespace
}  // namespace hotrow::test
