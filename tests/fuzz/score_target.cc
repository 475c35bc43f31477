// The input is an ONNX file, kSeparator and a ScoreRequest. They go through the graph's reader, the
// protocol, the engine and the ranker. A stand-in takes the runtime's place, and reads its inputs.

#include <future>
#include <variant>

#include "backends/cpu/cpu_backend.h"
#include "base/checksum.h"
#include "google/protobuf/text_format.h"
#include "hotrow/v1/embeddings.pb.h"
#include "proto/messages.h"
#include "server/protocols/embeddings_protocol.h"
#include "tests/fuzz/target.h"
#include "tests/support/graphs.h"
#include "tests/support/matchers.h"
#include "tests/support/test_engine.h"

namespace hotrow::test {
namespace {

constexpr std::string_view kSeparator = "<request>";

// Gives each output a zero for each sample.
class ReadingScorer final : public Scorer {
 public:
  explicit ReadingScorer(DenseSignature signature) : signature_(std::move(signature)) {}

  absl::Status Run(std::span<const DenseTensor> inputs, const RunLimits& /*limits*/,
                   TakeOutputs take) const override {
    for (size_t i = 0; i < inputs.size(); ++i) {
      Require(signature_.inputs[i].Admits(inputs[i].shape), "an input has its declared shape");
      Require(BytesOf(inputs[i].type, inputs[i].shape) == inputs[i].data.size(),
              "an input's data fits its shape");
      Xxh3(inputs[i].data);
    }
    const int64_t rows = signature_.is_batchable ? inputs[0].shape[0] : 1;
    const std::vector<int64_t> zeros(rows);
    std::vector<DenseTensor> outputs;
    for (const TensorType& output : signature_.outputs)
      outputs.push_back({output.name,
                         output.type,
                         {rows},
                         std::as_bytes(std::span(zeros)).first(rows * SizeOf(output.type))});
    return take(outputs);
  }

 private:
  const DenseSignature signature_;
};

struct ReadingLoader final : DenseLoader {
  absl::StatusOr<DenseHalf> Load(const DensePlan& plan, std::stop_token /*stop*/) const override {
    return DenseHalf{.signature = plan.signature,
                     .scorer = std::make_shared<const ReadingScorer>(plan.signature)};
  }
};

// The limits are low, so that short inputs are cut into several runs and reach them.
struct ScoringServer {
  absl::Status Serve(std::string_view graph) {
    folder.Write(kDenseFile, graph);
    HOTROW_ASSIGN_OR_RETURN(ModelPlan plan, PlanModel(model));
    HOTROW_ASSIGN_OR_RETURN(auto version, LoadModel(std::move(plan), {cpu.get()}, {}, {}, &loader));
    engine.engine().Serve(*engine.engine().registry().All()[0], {{std::move(version)}});
    return absl::OkStatus();
  }

  const TempDir folder;
  const ModelOptions model{
      .name = "m",
      .checkpoint = folder.Write(kCheckpointFile,
                                 Safetensors({CountingMatrix("a"), CountingMatrix("b", 10, 3)})),
      .tables = {{"a"},
                 {"b"},
                 {.name = "s", .tensor = "b", .settings = {.pooling = Pooling::kNone}}},
      .dense = kDenseFile};
  const ReadingLoader loader{};
  const std::unique_ptr<Backend> cpu = NewCpuBackend({});
  TestEngine engine{*cpu,
                    {{.tensors = {}}},
                    {.limits = {.max_request_ids = 200, .max_response_size = 16 * kKiB}}};
  Ranker ranker{{.max_samples = 2}, engine.engine(), engine.clock()};
};

absl::Status FeedScore(std::string_view input) {
  static ScoringServer server;
  const size_t cut = std::min(input.find(kSeparator), input.size());
  HOTROW_RETURN_IF_ERROR(server.Serve(input.substr(0, cut)));
  const grpc::Slice slice(
      std::string(input.substr(std::min(cut + kSeparator.size(), input.size()))));
  grpc::ByteBuffer bytes(&slice, 1);
  const std::unique_ptr<Codec> codec = NewScoreCodec();
  HOTROW_ASSIGN_OR_RETURN(const AnyRequest request, codec->Decode(bytes));
  std::promise<Outcome> promise;
  std::future<Outcome> answer = promise.get_future();
  server.ranker.Enqueue(std::get<RequestView>(request), kNever, {},
                        [promise = std::move(promise)](Outcome outcome) mutable {
                          promise.set_value(std::move(outcome));
                        });
  server.engine.engine().Dispatch();
  Outcome outcome = answer.get();
  HOTROW_RETURN_IF_ERROR(outcome.status);
  bytes = codec->Encode(std::move(outcome.reply));
  v1::ScoreResponse response;
  Require(Parse(bytes, response) && response.outputs_size() > 0, "a reply is a valid message");
  return absl::OkStatus();
}

std::string ScoreSeed(const Graph& graph, const std::string& text) {
  v1::ScoreRequest request;
  Require(google::protobuf::TextFormat::ParseFromString(text, &request), text);
  return fmt::format("{}{}{}", graph.Bytes(), kSeparator, request.SerializeAsString());
}

std::vector<std::string> ScoreSeeds() {
  using enum ElementType;
  return {
      ScoreSeed(SumPlusX().Independent(),
                "sparse {features: 'a' lengths: [1, 0, 2] ids: [1, 2, 3]} dense {name: 'x' shape: "
                "[1, 1] data: '1234'}"),
      ScoreSeed(
          Graph()
              .Input("ab", {"n", 7})
              .Input("a", {"n", 4})
              .Input("s", {"n", "k", 3})
              .Input("s.ids", {"n", "k"}, kInt64)
              .Output("y", {"n"}, kBool)
              .Metadata(
                  R"({"format": 1, "inputs": {"ab": ["a", "b"]}, "independent_samples": true})"),
          "sparse {features: ['a', 'b', 's'] batch_sizes: [1, 5, 1] lengths: [1, 0, 0, 0, 0, 1, 2] "
          "ids: [1, 2, 3, 4]}"),
      ScoreSeed(
          Graph()
              .Input("s", {"ids", 3})
              .Input("s.lengths", {"n"}, kInt64)
              .Input("b", {1, 3})
              .Input("on", {"ids"}, kBool)
              .Input("x", {"n"}, kFloat16)
              .Output("y", {1}),
          R"(sparse {features: ['s', 'b'] lengths: [2, 1] ids: [1, 2, 3]} dense {name: 'on' shape: 2 dtype: DATA_TYPE_BOOL data: '\0\1'}
                   dense {name: 'x' shape: 2 dtype: DATA_TYPE_FLOAT16 data: '1234'})"),
  };
}

}  // namespace

FuzzTarget ScoreTarget() { return {"score", FeedScore, ScoreSeeds}; }

}  // namespace hotrow::test
