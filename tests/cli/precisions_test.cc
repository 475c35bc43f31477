// The errors that `hotrow inspect --precisions` and `hotrow pack` print.
//
// From 256 to 512, bf16 has only the even numbers. So 257 becomes 256, which is an error of 0.389%.

#include "tests/cli/commands.h"

namespace hotrow::test {
namespace {

using testing::ContainsRegex;
using testing::HasSubstr;
using testing::Not;

class Precisions : public Commands {
 protected:
  static std::string Output(const std::vector<std::string>& arguments) {
    const Finished finished = Hotrow(arguments);
    EXPECT_EQ(finished.code, 0) << finished.err;
    return finished.out;
  }

  static TestTensor Keys(const std::string& name, const std::vector<int64_t>& keys) {
    return {{name, "I64", {keys.size()}}, BytesOf(keys)};
  }

  // Writes a config that serves the table `a` as bf16, with the keys in the tensor `k`.
  std::string KeyedConfig(const std::filesystem::path& checkpoint) const {
    return dir_.Write("c.yaml",
                      fmt::format("models: [{{name: m, checkpoint: '{}', tables: [{{name: "
                                  "a, precision: bf16, id_map: keys, id_tensor: k}}]}}]",
                                  checkpoint.native()));
  }
};

TEST_F(Precisions, InspectAndPackGiveTheSameErrors) {
  const std::string config = KeyedConfig(dir_.Write(
      "m.safetensors", Safetensors({Matrix("a", 1, {0, 257, 256}), Keys("k", {7, 8, 9})})));
  const std::string line = R"(a +bf16 +6 +6 B +0.276% +1 +0.389% +1 \(key 8\))";
  const std::string report = Output({"inspect", "--config", config, "--precisions"});
  EXPECT_THAT(report, ContainsRegex(line));
  EXPECT_THAT(report, ContainsRegex("a +fp16 +6 +6 B +0% +0 +0% +-\n"));
  EXPECT_THAT(Output({"inspect", "--config", config}), Not(HasSubstr("ERROR")));
  EXPECT_THAT(Output({"pack", "--config", config, "-o", Path("p")}), ContainsRegex(line));
  const VersionsDir versions;
  EXPECT_THAT(Output({"pack", "--config", config, "-o", versions.path()}), ContainsRegex(line));
  EXPECT_THAT(Output({"pack", Path("p"), "-o", Path("again")}), Not(HasSubstr("ERROR")));
}

TEST_F(Precisions, OneThatWouldBeRefusedSaysWhy) {
  const std::string file = dir_.Write("m.safetensors", Safetensors({Matrix("a", 1, {1, 1, 1e5})}));
  const std::string report = Output({"inspect", file, "--precisions", "--precision=fp8"});
  EXPECT_THAT(report, ContainsRegex("a +fp8 +3 +3 B +refused"));
  EXPECT_THAT(report, HasSubstr("fp8 would be refused: table 'a': fp8 cannot hold both"));
  EXPECT_THAT(Complaint(Hotrow({"pack", file, "--precision=fp8", "-o", Path("p")})),
              HasSubstr("fp8 cannot hold both"));
}

TEST_F(Precisions, AFoldCountsOnlyTheRowsThatStayInItsFile) {
  const VersionsDir versions;
  versions.Publish(1, Safetensors({Matrix("a", 1, {257, 257, 256, 256}), Keys("k", {1, 2, 3, 4})}));
  versions.AddDelta(1, 1, SetRows("a", {1, 3}, 1, 257));
  versions.AddDelta(1, 2, SetRows("a", {1, 3}, 1, 256));
  versions.AddDelta(1, 3, {Keys("a.deletes", {2})});
  versions.AddDelta(1, 4, SetRows("a", {50}, 1, 321));
  const std::vector<std::string> fold = {"pack", "--config", KeyedConfig(versions.path()),
                                         "--fold"};
  EXPECT_THAT(Output(fold),
              ContainsRegex(R"(converted 4 rows.* bf16 +8 +8 B +0.183% +1 +0.312% +2 \(key 50\))"));

  // The snapshot's rows are copied, and only the new delta's are converted.
  versions.AddDelta(1, 5, SetRows("a", {3}, 1, 257));
  EXPECT_THAT(Output(fold), ContainsRegex(R"(converted 1 row,.* 0.389% +1 +0.389% +1 \(key 3\))"));
}

}  // namespace
}  // namespace hotrow::test
