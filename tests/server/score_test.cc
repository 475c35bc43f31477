// Scores from a server in this process, through real gRPC on loopback.

#include <future>

#include "google/protobuf/text_format.h"
#include "server/rpc/grpc_setup.h"
#include "server/server.h"
#include "tests/scoring/scoring.h"
#include "tests/support/client.h"
#include "tests/support/gated_backend.h"

namespace hotrow::test {
namespace {

class ScoreMethod : public testing::Test {
 protected:
  ScoreMethod() {
    SetUpGrpc();
    server_ = Must(Server::Start({.listen = {"127.0.0.1", 0}, .metrics_listen = {"127.0.0.1", 0}},
                                 {{"m"}}, {&backend_}));
    const TestModel model{.graph = SumPlusX().Independent().Bytes()};
    server_->engine().Serve(*server_->engine().registry().All()[0],
                            {{Must(LoadModel(PlanOf(model), {&backend_}, {}, {}, &loader_))}});
    client_ = std::make_unique<Client>(server_->address().port);
  }

  // Its score is 4 * (id + 1).
  static v1::ScoreRequest Sample(int id) {
    v1::ScoreRequest request;
    *request.mutable_sparse() = ParseRequest(fmt::format("features: 'a' lengths: 1 ids: {}", id));
    EXPECT_TRUE(google::protobuf::TextFormat::ParseFromString(
        R"(name: 'x' shape: [1, 1] data: '\0\0\0\0')", request.add_dense()));
    return request;
  }

  // Returns the bytes of the one output.
  absl::StatusOr<std::string> Score(const std::string& request) const {
    HOTROW_ASSIGN_OR_RETURN(const std::string reply,
                            client_->Raw("/hotrow.v1.Embeddings/Score", request));
    v1::ScoreResponse response;
    EXPECT_TRUE(response.ParseFromString(reply));
    EXPECT_EQ(response.model_version(), 1);
    return response.outputs().at(0).data();
  }

  absl::Status Refusal(const v1::ScoreRequest& request) const {
    return Score(request.SerializeAsString()).status();
  }

  GatedBackend backend_;
  GatedLoader loader_{backend_};
  std::unique_ptr<Server> server_;
  std::unique_ptr<Client> client_;
};

TEST_F(ScoreMethod, AnswersEveryQueuedRequestBeforeTheServerStops) {
  loader_.SetClosed(true);
  std::vector<std::future<absl::StatusOr<std::string>>> calls;
  for (int id = 0; id < 5; ++id) {
    calls.push_back(std::async(std::launch::async,
                               [this, id] { return Score(Sample(id).SerializeAsString()); }));
    ASSERT_TRUE(Eventually([&] { return std::ssize(backend_.batches()) > id; }));
    loader_.AwaitRuns(1);
  }
  const std::jthread stopping([this] { server_.reset(); });
  v1::ScoreRequest invalid = Sample(0);
  invalid.clear_dense();
  EXPECT_TRUE(Eventually([&] { return absl::IsUnavailable(Refusal(invalid)); }));
  loader_.SetClosed(false);
  for (size_t id = 0; id < calls.size(); ++id)
    EXPECT_EQ(Must(calls[id].get()), BytesOf(std::vector{4 * static_cast<float>(id + 1)}));
  EXPECT_THAT(loader_.AwaitRuns(), testing::ElementsAre(1, 4));
}

TEST_F(ScoreMethod, RefusesWhatOnlyALookupHasAndUnknownTypes) {
  v1::ScoreRequest request = Sample(0);
  request.mutable_sparse()->set_dtype(v1::DATA_TYPE_FLOAT16);
  EXPECT_THAT(Refusal(request), IsError(Code::kInvalidArgument, "must be unset"));
  request = Sample(0);
  request.mutable_sparse()->add_outputs()->add_features("a");
  EXPECT_THAT(Refusal(request), IsError(Code::kInvalidArgument, "must be unset"));
  request = Sample(0);
  request.mutable_dense(0)->set_dtype(static_cast<v1::DataType>(99));
  EXPECT_THAT(Refusal(request), IsError(Code::kInvalidArgument, "'x'", "unknown dtype 99"));
  EXPECT_THAT(client_->Lookup(ParseRequest("dtype: DATA_TYPE_INT64")).status(),
              IsError(Code::kInvalidArgument, "int64"));
}

TEST_F(ScoreMethod, MeasuresTheNamesWithinItsMessagesBeforeParsingThem) {
  const auto is_too_large = IsError(Code::kResourceExhausted, "more than 1.00 MiB");
  v1::ScoreRequest features = Sample(0);
  v1::ScoreRequest shape = Sample(0);
  v1::ScoreRequest tensors = Sample(0);
  for (int i = 0; i < 600'000; ++i) {
    features.mutable_sparse()->add_features("");
    shape.mutable_dense(0)->add_shape(1000);
    tensors.add_dense();
  }
  for (const auto* request : {&features, &shape, &tensors})
    EXPECT_THAT(Refusal(*request), is_too_large);

  v1::ScoreRequest large = Sample(0);
  large.mutable_dense(0)->mutable_data()->resize(2 * kMiB);
  EXPECT_THAT(Refusal(large), IsError(Code::kInvalidArgument, "do not make"));
  EXPECT_THAT(Score(large.SerializeAsString().substr(0, 3 * kMiB / 2)).status(),
              IsError(Code::kInvalidArgument, "not a valid"));
}

}  // namespace
}  // namespace hotrow::test
