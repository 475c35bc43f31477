// Which graphs load, and what the others are refused with.

#include "backends/cpu/cpu_backend.h"
#include "tests/scoring/scoring.h"

namespace hotrow::test {
namespace {

namespace fs = std::filesystem;
using testing::ElementsAre;

class GraphFiles : public testing::Test {
 protected:
  GraphFiles() {
    const TestModel model = ThreeTables();
    fs::create_directory(dir_.path() / "m");
    options_ = {.name = "m",
                .checkpoint = dir_.Write("m/model.safetensors", Safetensors(model.tensors)),
                .tables = model.tables,
                .dense = kDenseFile};
  }

  absl::StatusOr<std::shared_ptr<const ModelVersion>> Load(const std::string& graph) {
    dir_.Write("m/dense.onnx", graph);
    HOTROW_ASSIGN_OR_RETURN(ModelPlan plan, PlanModel(options_));
    return LoadModel(std::move(plan), {cpu_.get()}, {}, {}, &loader_);
  }

  absl::Status Refusal(const Graph& graph) { return Load(graph.Bytes()).status(); }

  absl::Status RefusalOfInput(const std::string& name, const std::vector<Graph::Size>& shape,
                              ElementType type = ElementType::kFloat32) {
    return Refusal(Graph()
                       .Input(name, shape, type)
                       .Node("Identity", {name}, "out")
                       .Output("out", shape, type));
  }

  static Graph WithWeightsIn(const std::map<std::string, std::string>& where) {
    return Graph()
        .Input("a", {"n", 4})
        .Input("x", {"n", 1})
        .External("w", {4, 1}, where)
        .Node("MatMul", {"a", "w"}, "output")
        .Output("output", {"n", 1});
  }

  TempDir dir_;
  ModelOptions options_;
  const std::unique_ptr<Backend> cpu_ = NewCpuBackend({});
  GatedLoader loader_{*cpu_};
};

TEST_F(GraphFiles, ThatDoNotFitTheTablesAreRefused) {
  const auto is = [](const auto&... parts) {
    return IsError(Code::kInvalidArgument, "dense.onnx", parts...);
  };
  EXPECT_THAT(RefusalOfInput("a", {"n", 5}), is("'a'", "[-1, 5]", "[-1, 4]"));
  EXPECT_THAT(RefusalOfInput("a", {"n", 1, 4}), is("'a'", "[-1, 1, 4]"));
  EXPECT_THAT(RefusalOfInput("a", {}), is("'a'", "[]"));
  EXPECT_THAT(RefusalOfInput("a", {"n", 4}, ElementType::kInt64), is("int64", "float32"));
  EXPECT_THAT(RefusalOfInput("seq.lengths", {"n"}), is("'seq.lengths'", "int64"));
  EXPECT_THAT(RefusalOfInput("A", {"n", 4}), is("no input is named after a feature", "'A'"));
  EXPECT_THAT(RefusalOfInput("sek.lengths", {"n"}), IsError(Code::kNotFound, "did you mean 'seq'"));
  const auto binding = [&](const char* inputs) {
    return Refusal(
        SumPlusX().Metadata(fmt::format(R"({{"format": 1, "inputs": {{{}}}}})", inputs)));
  };
  EXPECT_THAT(binding(R"("a": ["b"])"), is("[-1, 4]", "[-1, 2]"));
  EXPECT_THAT(binding(R"("a": ["b", "seq"])"), is("'seq' is unpooled"));
  EXPECT_THAT(binding(R"("a": [])"), is("no feature"));
  EXPECT_THAT(binding(R"("c": ["a"])"), is("'c', which is no input"));
  EXPECT_THAT(binding(R"("a": ["gone"])"), IsError(Code::kNotFound, "'gone'"));

  options_.tables.erase(options_.tables.begin() + 1);
  EXPECT_THAT(Refusal(SumPlusX().Input("b", {"n", 2})), is("'b'", "not served"));
}

TEST_F(GraphFiles, ThatCannotRunAreRefused) {
  const Graph narrow = Graph()
                           .Input("a", {"n", "width"})
                           .Floats("w", {3, 1}, {1, 1, 1})
                           .Node("MatMul", {"a", "w"}, "output")
                           .Output("output", {"n", 1});
  EXPECT_THAT(Refusal(narrow), IsError(Code::kInvalidArgument, "does not run on rows"));
  EXPECT_THAT(Refusal(SumPlusX().Node("Custom", {"a"}, "y").Output("y", {"n"})),
              IsError(Code::kInvalidArgument, "Custom"));
  EXPECT_THAT(Refusal(SumPlusX().Node("EPContext", {"a"}, "y")),
              IsError(Code::kInvalidArgument, "compiled code"));
  EXPECT_THAT(
      Refusal(SumPlusX().Node("Transpose", {"a"}, "t").Output("t", {"k", "n"}).Independent()),
      IsError(Code::kInvalidArgument, "said to be independent", "'t'"));
}

TEST_F(GraphFiles, ThatAreDamagedAreRefused) {
  const std::string whole = SumPlusX().Bytes();
  for (size_t size = 0; size < whole.size(); ++size)
    EXPECT_FALSE(Load(whole.substr(0, size)).ok()) << size;
  EXPECT_THAT(Load("version https://git-lfs.github.com/spec/v1\n").status(),
              IsError(Code::kDataLoss, "not an ONNX"));
  EXPECT_THAT(Refusal(SumPlusX().Metadata("{")), IsError(Code::kDataLoss, "hotrow.dense"));
  EXPECT_THAT(Refusal(SumPlusX().Metadata(R"({"format": 2})")),
              IsError(Code::kFailedPrecondition, "format 1"));
  options_.dense = "missing.onnx";
  EXPECT_THAT(Refusal(SumPlusX()), IsError(Code::kNotFound, "missing.onnx"));
  options_.dense = kNoDenseHalf;
  EXPECT_FALSE(Must(Load(""))->dense);
}

TEST_F(GraphFiles, MayKeepWeightsBesideThemWhichCountTowardsTheId) {
  const std::string graph = WithWeightsIn({{"location", "w.data"}, {"offset", "4"}}).Bytes();
  dir_.Write("m/w.data", BytesOf(std::vector<float>{9, 1, 2, 3, 4}));
  const auto version = Must(Load(graph));
  dir_.Write("m/w.data", BytesOf(std::vector<float>{9, 0, 0, 0, 0}));
  EXPECT_NE(Must(Load(graph))->id(), version->id());

  TestEngine engine(*cpu_, {{.tensors = {}}});
  engine.engine().Serve(*engine.engine().registry().All()[0], {{version}});
  EXPECT_THAT(TestRanker(engine).Score(Samples({1})), ElementsAre(20));
}

TEST_F(GraphFiles, ReadNoFileOutsideTheirFolder) {
  const fs::path outside = dir_.Write("outside", std::string(16, 0));
  fs::create_symlink(outside, dir_.path() / "m/link");
  fs::create_directory_symlink(dir_.path(), dir_.path() / "m/up");
  for (const std::string location :
       {"../outside", outside.c_str(), "link", "up/outside", "a/../../outside", ""}) {
    EXPECT_THAT(Refusal(WithWeightsIn({{"location", location}})),
                IsError(Code::kInvalidArgument, "outside the graph's folder"))
        << location;
  }
  dir_.Write("m/w.data", std::string(16, 0));
  for (const auto& [key, value] : {std::pair("offset", "17"), {"length", "17"}, {"offset", "-1"}}) {
    EXPECT_THAT(Refusal(WithWeightsIn({{"location", "w.data"}, {key, value}})),
                IsError(Code::kDataLoss, "past the end"));
  }
}

}  // namespace
}  // namespace hotrow::test
