// The Open Inference Protocol's messages, through an engine and through a server.

#include <numeric>
#include <ranges>
#include <set>

#include "base/wire_format.h"
#include "google/protobuf/text_format.h"
#include "inference/open_inference.pb.h"
#include "proto/messages.h"
#include "server/protocols/inference_protocol.h"
#include "server/rpc/grpc_setup.h"
#include "server/server.h"
#include "tests/scoring/scoring.h"
#include "tests/support/client.h"
#include "tests/support/gated_backend.h"
#include "tests/support/matchers.h"
#include "tests/support/random.h"
#include "tests/support/test_engine.h"

namespace hotrow::test {
namespace {

using testing::ElementsAre;

class InferenceProtocol : public testing::Test {
 protected:
  InferenceProtocol() { SetUpGrpc(); }

  absl::StatusOr<inference::ModelInferResponse> Infer(const std::string& text,
                                                      const std::vector<std::string>& raw = {}) {
    inference::ModelInferRequest request;
    EXPECT_TRUE(google::protobuf::TextFormat::ParseFromString(text, &request));
    request.mutable_raw_input_contents()->Add(raw.begin(), raw.end());
    const grpc::Slice slice(request.SerializeAsString());
    grpc::ByteBuffer message(&slice, 1);
    const std::unique_ptr<Codec> codec = NewInferenceCodec(engine_.engine());
    HOTROW_ASSIGN_OR_RETURN(const AnyRequest view, codec->Decode(message));
    Outcome outcome;  // The backend runs on this thread.
    engine_.engine().Lookup(std::get<RequestView>(view), kNever, {},
                            [&](Outcome each) { outcome = std::move(each); });
    HOTROW_RETURN_IF_ERROR(outcome.status);
    message = codec->Encode(std::move(outcome.reply));
    inference::ModelInferResponse response;
    EXPECT_TRUE(Parse(message, response));
    return response;
  }

  static std::string Input(const char* name, const char* type, const char* shape,
                           const char* contents = "") {
    return fmt::format("inputs {{name: '{}' datatype: '{}' shape: {} contents {{{}}}}}", name, type,
                       shape, contents);
  }

  const std::string one_each_ = Input("ids", "INT64", "3", "int64_contents: [1, 2, 3]") +
                                Input("lengths", "INT32", "3", "int_contents: [1, 1, 1]");
  GatedBackend backend_;
  TestEngine engine_{
      backend_,
      {{.tensors = {CountingMatrix("embedding_bags.a.weight", 10, 2),
                    CountingMatrix("embeddings.b.weight", 10, 1),
                    CountingMatrix("embedding_bags.c.weight", 10, 1)},
        .defaults = {.settings = {.pooling = Pooling::kSum, .weights = Weights::kOptional}}}}};
};

TEST_F(InferenceProtocol, WithNoNamesItTakesEveryFeatureInOrder) {
  const auto response = Must(Infer("model_name: 'm' model_version: '1' id: 'x' " + one_each_));
  EXPECT_EQ(response.id(), "x");
  EXPECT_EQ(response.model_version(), "1");
  EXPECT_EQ(response.outputs(0).name(), "pooled");
  EXPECT_THAT(response.outputs(0).shape(), ElementsAre(1, 3));
  EXPECT_EQ(response.outputs(1).name(), "b");
  EXPECT_THAT(response.raw_output_contents(),
              ElementsAre(BytesOf(std::vector{2.0F, 2.0F, 4.0F}), BytesOf(std::vector{3.0F})));
}

TEST_F(InferenceProtocol, RawInputsMayHaveAnyIntegerTypeAndNameTheirFeatures) {
  const auto response =
      Must(Infer(Input("features", "BYTES", "2") + Input("lengths", "INT64", "[2, 1]") +
                     Input("ids", "INT32", "3") + Input("weights", "FP32", "3") +
                     "outputs {name: 'c'} outputs {name: 'pooled'} parameters {key: 'dtype' value "
                     "{string_param: 'FP16'}}",
                 {std::string("\1\0\0\0c\1\0\0\0a", 10), BytesOf(std::vector<int64_t>{2, 1}),
                  BytesOf(std::vector{1, -1, 0}), BytesOf(std::vector{0.5F, 1.0F, 2.0F})}));
  EXPECT_EQ(response.outputs(0).datatype(), "FP16");
  EXPECT_THAT(response.raw_output_contents(),
              ElementsAre(BytesOf(std::vector<uint16_t>{0x3C00}),
                          BytesOf(std::vector<uint16_t>{0x3C00, 0x4000, 0x4000})));
}

TEST_F(InferenceProtocol, IdsOfTypeUint64AreUnsigned) {
  const std::string one_bag = Input("features", "BYTES", "1", "bytes_contents: 'a'") +
                              Input("lengths", "INT32", "1", "int_contents: 1");
  Must(Infer(one_bag + Input("ids", "INT64", "1", "int64_contents: -1")));
  EXPECT_THAT(Infer(one_bag + Input("ids", "UINT64", "1", "uint64_contents: 18446744073709551615"))
                  .status(),
              IsError(Code::kInvalidArgument, "id 18446744073709551615"));
}

TEST_F(InferenceProtocol, AMistakeIsNamed) {
  const std::string no_ids = Input("ids", "INT64", "0");
  for (const auto& [request, why] : std::vector<std::pair<std::string, std::string>>{
           {no_ids, "'lengths' is missing"},
           {no_ids + no_ids, "given twice"},
           {Input("length", "INT32", "0"), "mean 'lengths'"},
           {Input("ids", "FP32", "0"), "holds 'FP32'"},
           {Input("ids", "INT64", "[2, 2]", "int64_contents: 1"), "4 values, but it has 1"},
           {Input("lengths", "INT64", "1", "int64_contents: 4294967296"), "is not a count"},
           {Input("lengths", "INT32", "1", "int_contents: -1"), "is not a count"},
           {no_ids + "raw_input_contents: 'abc'", "cut short"},
           {Input("features", "BYTES", "1") + "raw_input_contents: 'abcde'", "cut short"},
           {one_each_ + "raw_input_contents: ''", "raw contents for 1"},
           {one_each_ + "raw_input_contents: ['', '']", "one or the other"},
           {Input("ids", "INT64", "1", "int64_contents: 1 int_contents: 2"), "has int_contents"},
           {Input("ids", "INT64", "0", "fp64_contents: 1"), "has fp64_contents"},
           {Input("weights", "FP16", "1", "fp32_contents: 1"), "only in raw_input_contents"},
           {"inputs {name: 'ids' parameters {key: 'shared_memory_region'}}", "shared memory"},
           {one_each_ + "parameters {key: 'timeout' value {int64_param: -1}}", "microseconds"},
           {one_each_ + "parameters {key: 'timeout' value {string_param: '1s'}}", "microseconds"},
           {Input("ids", "INT64", "[-1, -1]", "int64_contents: 1"), "negative size"},
           {Input("ids", "INT16", "1", "int_contents: 1"), "'INT16', which is not supported"},
           {one_each_ + "parameters {key: 'dtype' value {int64_param: 1}}", "must be a string"},
           {one_each_ + "model_version: 'v1'", "not a number"},
           {one_each_ + "parameters {key: 'dtype' value {string_param: 'INT8'}}", "'INT8'"}}) {
    EXPECT_THAT(Infer(request).status(), IsError(Code::kInvalidArgument, why));
  }
  EXPECT_THAT(Infer(one_each_ + "model_version: '2'").status(), IsError(Code::kFailedPrecondition));
  EXPECT_THAT(Infer(no_ids, std::vector<std::string>(600'000)).status(),
              IsError(Code::kResourceExhausted));
}

TEST_F(InferenceProtocol, RawAndTypedContentsTogetherAreRefused) {
  const std::string inputs =
      Input("ids", "INT64", "3") + Input("lengths", "INT32", "3", "int_contents: [3, 0, 0]");
  EXPECT_THAT(Infer(inputs, {BytesOf(std::vector<int64_t>{1, 2, 3}), BytesOf(std::vector{1, 1, 1})})
                  .status(),
              IsError(Code::kInvalidArgument, "'lengths'", "typed contents", "raw_input_contents"));
}

// The service, through real gRPC on loopback.
class InferenceServer : public testing::Test {
 protected:
  using InferRequest = inference::ModelInferRequest;
  using InferResponse = inference::ModelInferResponse;

  void Serve(const TestModel& model, const Limits& limits = {}) {
    SetUpGrpc();
    ServerOptions options{.listen = {"127.0.0.1", 0},
                          .metrics_listen = {"127.0.0.1", 0},
                          .slow_request_log = Duration::max()};
    options.engine.limits = limits;
    server_ = Must(Server::Start(options, {{"m"}}, {&backend_}));
    server_->engine().Serve(*server_->engine().registry().All()[0],
                            {{Must(LoadModel(PlanOf(model), {&backend_}, {}, {}, &loader_))}});
    client_ = std::make_unique<Client>(server_->address().port);
  }

  template <typename Response>
  absl::StatusOr<Response> Ask(const std::string& method, const std::string& request = "") const {
    HOTROW_ASSIGN_OR_RETURN(const std::string reply,
                            client_->Raw("/inference.GRPCInferenceService/" + method, request));
    Response response;
    EXPECT_TRUE(response.ParseFromString(reply));
    return response;
  }

  absl::StatusOr<InferResponse> Infer(const InferRequest& request) const {
    return Ask<InferResponse>("ModelInfer", request.SerializeAsString());
  }

  static inference::InferTensorContents& AddInput(InferRequest& request, const char* name,
                                                  const char* datatype, size_t size) {
    auto& input = *request.add_inputs();
    input.set_name(name);
    input.set_datatype(datatype);
    input.add_shape(static_cast<int64_t>(size));
    return *input.mutable_contents();
  }

  static void AddIntegers(InferRequest& request, const char* name,
                          const std::vector<int64_t>& values) {
    AddInput(request, name, "INT64", values.size())
        .mutable_int64_contents()
        ->Add(values.begin(), values.end());
  }

  // One bag, which has `id` so many times.
  static InferRequest OneBag(int64_t ids, int64_t id = 0) {
    InferRequest request;
    AddIntegers(request, "ids", std::vector(ids, id));
    AddIntegers(request, "lengths", {ids});
    return request;
  }

  // Has all of `inputs`, or some in any order. It has batch sizes half of the time.
  static InferRequest RandomLookup(Random& random, std::vector<std::string> inputs) {
    InferRequest request;
    if (random.OneIn(2)) {
      std::ranges::shuffle(inputs, random.engine());
      inputs.resize(random.Between(1, inputs.size()));
      auto& names = AddInput(request, "features", "BYTES", inputs.size());
      for (const std::string& name : inputs) names.add_bytes_contents(name);
    }
    std::vector<int64_t> batch_sizes(inputs.size(), static_cast<int64_t>(random.Between(1, 3)));
    if (random.OneIn(2)) {
      for (int64_t& size : batch_sizes) size = random.Pick({0, 2, 2, 3});
      AddIntegers(request, "batch_sizes", batch_sizes);
    }
    std::vector<int64_t> lengths(std::reduce(batch_sizes.begin(), batch_sizes.end()));
    for (int64_t& length : lengths) length = random.Pick({0, 1, 2});
    AddIntegers(request, "lengths", lengths);
    AddIntegers(request, "ids",
                std::vector<int64_t>(std::reduce(lengths.begin(), lengths.end()), 1));
    return request;
  }

  // The metadata's outputs, which must also be the config's.
  std::vector<TensorType> ListedOutputs() const {
    const auto metadata = Must(Ask<inference::ModelMetadataResponse>("ModelMetadata"));
    const auto config = Must(Ask<inference::ModelConfigResponse>("ModelConfig")).config();
    EXPECT_EQ(config.output_size(), metadata.outputs_size());
    std::vector<TensorType> listed;
    for (int i = 0; i < std::min(config.output_size(), metadata.outputs_size()); ++i) {
      const auto& output = metadata.outputs(i);
      EXPECT_EQ(output.datatype(), "FP32");
      EXPECT_EQ(config.output(i).name(), output.name());
      EXPECT_THAT(config.output(i).dims(), testing::ElementsAreArray(output.shape()));
      listed.push_back(
          {.name = output.name(), .shape = {output.shape().begin(), output.shape().end()}});
    }
    return listed;
  }

  // Checks that the metadata describes each output of a reply, and returns their names.
  static std::set<std::string> CheckedNames(const InferResponse& reply,
                                            std::span<const TensorType> listed) {
    std::set<std::string> names;
    for (const auto& output : reply.outputs()) {
      const auto describes = [&](const TensorType& each) {
        return each.name == output.name() && each.Admits(AsSpan(output.shape()));
      };
      EXPECT_EQ(std::ranges::count_if(listed, describes), 1) << output.ShortDebugString();
      EXPECT_EQ(output.datatype(), "FP32");
      EXPECT_TRUE(names.insert(output.name()).second) << output.name() << " is there twice";
    }
    return names;
  }

  // Sends random lookups that name no output, each one alone, and all of them.
  void CheckMetadataOfLookups(const std::vector<std::string>& inputs) const {
    const std::vector<TensorType> listed = ListedOutputs();
    Random random(1);
    for (int i = 0; i < 100 && !HasFailure(); ++i) {
      InferRequest lookup = RandomLookup(random, inputs);
      (*lookup.mutable_parameters())["scores"].set_bool_param(false);
      SCOPED_TRACE(lookup.ShortDebugString());
      CheckedNames(Must(Infer(lookup)), listed);
      InferRequest all = lookup;
      std::set<std::string> fillable;
      for (const TensorType& output : listed) {
        InferRequest one = lookup;
        one.add_outputs()->set_name(output.name);
        all.add_outputs()->set_name(output.name);
        if (const auto reply = Infer(one); reply.ok()) fillable.merge(CheckedNames(*reply, listed));
      }
      EXPECT_EQ(CheckedNames(Must(Infer(all)), listed), fillable);
      all.add_outputs()->set_name("unknown");
      EXPECT_THAT(Infer(all).status(), IsError(Code::kNotFound, "'unknown'"));
    }
  }

  GatedBackend backend_;
  GatedLoader loader_{backend_};
  std::unique_ptr<Server> server_;
  std::unique_ptr<Client> client_;
};

TEST_F(InferenceServer, TheMetadataIsTrueOfEveryLookup) {
  Serve({.tensors = {CountingMatrix("a"), CountingMatrix("b", 10, 2), CountingMatrix("c", 10, 3)},
         .tables = {{.name = "a", .settings = {.features = {"user", "item"}}},
                    {.name = "b", .settings = {.features = {"item", "feature.pooled"}}},
                    {.name = "c",
                     .settings = {.features = {"pooled", "word"}, .pooling = Pooling::kNone}}}});
  CheckMetadataOfLookups({"user", "item", "feature.pooled", "pooled", "word"});
}

TEST_F(InferenceServer, TheWidthOfPooledIsListedIfOneInputMakesIt) {
  Serve({});
  EXPECT_THAT(ListedOutputs().at(0).shape, ElementsAre(-1, 4));
  CheckMetadataOfLookups({"a"});
}

TEST_F(InferenceServer, TheMetadataIsTrueOfLookupsAndScoresAlike) {
  TestModel model = ThreeTables();
  model.graph = Graph()
                    .Input("a", {"n", 4})
                    .Node("Neg", {"a"}, "score")
                    .Node("Abs", {"a"}, "b")
                    .Output("score", {"n", 4})
                    .Output("b", {"n", 4})
                    .Bytes();
  Serve(model);
  CheckMetadataOfLookups({"a", "b", "seq"});

  const std::vector<TensorType> listed = ListedOutputs();
  InferRequest request = OneBag(1);
  AddInput(request, "features", "BYTES", 1).add_bytes_contents("a");
  for (const TensorType& output : listed | std::views::reverse)
    request.add_outputs()->set_name(output.name);
  EXPECT_THAT(CheckedNames(Must(Infer(request)), listed), ElementsAre("b", "score"));

  request.clear_outputs();
  for (const char* name : {"score", "pooled"}) request.add_outputs()->set_name(name);
  EXPECT_THAT(Infer(request).status(), IsError(Code::kInvalidArgument, "'pooled' is a lookup's"));
}

TEST_F(InferenceServer, AnOutputThatIsListedTwiceIsAnsweredOnce) {
  TestModel model;
  model.graph = Graph()
                    .Input("a", {"n", 4})
                    .Integers("axes", {1})
                    .Node("ReduceSum", {"a", "axes"}, "pooled", {{"keepdims", 0}})
                    .Output("pooled", {"n"})
                    .Bytes();
  Serve(model);
  const std::vector<TensorType> listed = ListedOutputs();
  ASSERT_EQ(std::ranges::count(listed, "pooled", &TensorType::name), 2);
  InferRequest request = OneBag(1);
  for (const TensorType& output : listed) request.add_outputs()->set_name(output.name);
  (*request.mutable_parameters())["scores"].set_bool_param(true);
  EXPECT_THAT(CheckedNames(Must(Infer(request)), listed), ElementsAre("pooled"));
  (*request.mutable_parameters())["scores"].set_bool_param(false);
  EXPECT_THAT(CheckedNames(Must(Infer(request)), listed), ElementsAre("a", "pooled"));
}

TEST_F(InferenceServer, ARequestEndsAtItsTimeoutParameter) {
  Serve({});
  InferRequest request = OneBag(200'000);  // So many ids cannot be read in a microsecond.
  inference::InferParameter& timeout = (*request.mutable_parameters())["timeout"];
  for (const int64_t long_enough : {int64_t{0}, int64_t{600'000'000}, INT64_MAX}) {
    timeout.set_int64_param(long_enough);
    Must(Infer(request));
  }
  timeout.set_int64_param(1);
  EXPECT_THAT(Infer(request).status(), IsError(Code::kDeadlineExceeded));
  timeout.set_uint64_param(1);
  EXPECT_THAT(Infer(request).status(), IsError(Code::kDeadlineExceeded));
}

TEST_F(InferenceServer, TypedIdsWorkUpToTheirLimit) {
  constexpr int kLimit = 300'000;
  Serve({.defaults = {.settings = {.weights = Weights::kOptional}}}, {.max_request_ids = kLimit});
  // Id -1 takes ten bytes, which is the most that any does.
  InferRequest request = OneBag(kLimit, -1);
  request.mutable_inputs(0)->mutable_contents()->set_int64_contents(kLimit - 1, 6);
  PadTo(*AddInput(request, "weights", "FP32", kLimit).mutable_fp32_contents(), kLimit, 0.5F);
  EXPECT_THAT(Must(Infer(request)).raw_output_contents(),
              ElementsAre(BytesOf(std::vector(4, 3.5F))));
  for (const int64_t id : {0, -1}) {
    EXPECT_THAT(Infer(OneBag(kLimit + 1, id)).status(),
                IsError(Code::kResourceExhausted, "300001 ids; limits.max_request_ids is 300000"));
  }
}

// Each of these messages has a malformed shape after its contents, so only a count on the wire can
// give its refusal. Parsing would take eight times the message's size, and then fail.
TEST_F(InferenceServer, TypedContentsAreCountedBeforeTheyAreParsed) {
  Serve({}, {.max_request_ids = 1000});
  const auto refusal = [&](const std::string& name, const std::string& contents) {
    std::string input;
    std::string request;
    AppendStringField(input, InferRequest::InferInputTensor::kContentsFieldNumber, contents);
    AppendStringField(input, InferRequest::InferInputTensor::kNameFieldNumber, name);
    AppendStringField(input, InferRequest::InferInputTensor::kShapeFieldNumber, "\x80");
    AppendStringField(request, InferRequest::kInputsFieldNumber, input);
    return Ask<InferResponse>("ModelInfer", request).status();
  };
  constexpr int kValues = 1'500'000;
  constexpr int kInt64 = inference::InferTensorContents::kInt64ContentsFieldNumber;
  std::string packed;
  std::string one_by_one;
  std::string unknown;
  AppendStringField(packed, kInt64, std::string(kValues, 1));
  for (int i = 0; i < kValues; ++i) {
    AppendNumberField(one_by_one, kInt64, 1);
    AppendNumberField(unknown, inference::InferTensorContents::kFp32ContentsFieldNumber, 1);
  }
  for (const std::string& contents : {packed, one_by_one}) {
    EXPECT_THAT(refusal("ids", contents), IsError(Code::kResourceExhausted, "1500000 ids"));
    EXPECT_THAT(refusal("lengths", contents),
                IsError(Code::kResourceExhausted, "typed contents would take"));
  }
  EXPECT_THAT(refusal("ids", unknown), IsError(Code::kResourceExhausted, "more than 1.00 MiB"));
  EXPECT_THAT(refusal("ids", packed.substr(0, kValues)),
              IsError(Code::kInvalidArgument, "not a valid"));
}

}  // namespace
}  // namespace hotrow::test
