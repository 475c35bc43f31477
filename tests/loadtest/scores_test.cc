// The requests of `loadtest --score`, and load tests of a mock server that scores.

#include <atomic>
#include <cmath>
#include <functional>
#include <map>
#include <set>

#include "google/protobuf/text_format.h"
#include "grpcpp/security/server_credentials.h"
#include "grpcpp/server_builder.h"
#include "hotrow/output_reader.h"
#include "hotrow/v1/embeddings.grpc.pb.h"
#include "loadtest/load_test.h"
#include "loadtest/report/html_report.h"
#include "loadtest/report/json_report.h"
#include "tests/support/files.h"
#include "tests/support/matchers.h"

namespace hotrow::test {
namespace {

using namespace std::chrono_literals;
using loadtest::Workload;
using loadtest::WorkloadKind;
using testing::AllOf;
using testing::Each;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;

v1::Model Ranker() {
  v1::Model model;
  google::protobuf::TextFormat::ParseFromString(R"(
    name: "m" version: 1 id: 7 is_default: true
    features { input: "spare" table_rows: 10 }
    features { input: "seen" table_rows: 10 is_scored: true scored_bag_length: -1 }
    features { input: "last" table_rows: 10 is_scored: true scored_bag_length: 2 }
    features { input: "last" table_rows: 10 is_scored: true scored_bag_length: -1 }
    features { input: "item" table_rows: 10 is_scored: true }
    features { input: "item" table_rows: 10 }
    dense_inputs { name: "x" shape: [-1, 13] }
    dense_inputs { name: "mask" shape: [-1, -1] dtype: DATA_TYPE_BOOL }
    dense_inputs { name: "hour" dtype: DATA_TYPE_INT64 }
    outputs { name: "y" shape: [-1, 13] dtype: DATA_TYPE_FLOAT32 }
    outputs { name: "hour" dtype: DATA_TYPE_INT64 })",
                                                &model);
  return model;
}

absl::StatusOr<v1::ScoreRequest> FirstScore(loadtest::WorkloadOptions options,
                                            const v1::Model& model = Ranker()) {
  options.score = true;
  HOTROW_ASSIGN_OR_RETURN(const auto workload, Workload::Create(model, options));
  return workload->NewStream().NextScore();
}

client::OutputReader ReaderOf(const v1::NamedTensor& tensor) {
  return Must(client::OutputReader::Open(tensor));
}

TEST(ScoreWorkload, SendsWhatTheDenseHalfTakes) {
  const v1::ScoreRequest request = Must(FirstScore({.samples = 2, .bag = 3}));
  EXPECT_THAT(request.sparse().features(), ElementsAre("seen", "last", "item"));
  EXPECT_THAT(request.sparse().lengths(), ElementsAre(3, 3, 2, 2, 3, 3));
  EXPECT_EQ(request.sparse().dtype(), v1::DATA_TYPE_UNSPECIFIED);
  EXPECT_THAT(request.dense(0).shape(), ElementsAre(2, 13));
  EXPECT_THAT(request.dense(1).shape(), ElementsAre(2, 3));
  EXPECT_THAT(Must(ReaderOf(request.dense(1)).Integers()), ElementsAre(1, 0, 1, 0, 1, 0));
  EXPECT_THAT(Must(ReaderOf(request.dense(2)).Integers()), ElementsAre(0));
}

TEST(ScoreWorkload, TheSeedDecidesTheFloatsWhateverTheirType) {
  const auto floats = [](uint64_t seed, v1::DataType type) {
    v1::Model model = Ranker();
    model.mutable_dense_inputs(0)->set_dtype(type);
    return Must(ReaderOf(Must(FirstScore({.seed = seed}, model)).dense(0)).Floats());
  };
  const std::vector<float> first = floats(1, v1::DATA_TYPE_FLOAT32);
  EXPECT_THAT(first, Each(AllOf(testing::Gt(0), testing::Le(1))));
  EXPECT_GT(std::set(first.begin(), first.end()).size(), 100);
  EXPECT_EQ(floats(1, v1::DATA_TYPE_FLOAT16), first);
  EXPECT_EQ(floats(1, v1::DATA_TYPE_BFLOAT16), first);
  EXPECT_NE(floats(2, v1::DATA_TYPE_FLOAT32), first);
}

TEST(ScoreWorkload, CandidatesKeepTheLengthsThatTheModelNeeds) {
  const v1::ScoreRequest request = Must(FirstScore({.kind = WorkloadKind::kCandidates,
                                                    .user_features = {"last"},
                                                    .samples = 2,
                                                    .bag = 5,
                                                    .dense_shapes = {"x=1,13", "mask=samples,4"}}));
  EXPECT_THAT(request.sparse().batch_sizes(), ElementsAre(2, 1, 2));
  EXPECT_THAT(request.sparse().lengths(), ElementsAre(5, 5, 2, 1, 1));
  EXPECT_THAT(request.dense(0).shape(), ElementsAre(1, 13));
  EXPECT_THAT(request.dense(1).shape(), ElementsAre(2, 4));
}

TEST(ScoreWorkload, ATraceIsPaddedAndDenseInputsFollowIt) {
  const TempDir dir;
  const auto workload =
      Must(Workload::Create(Ranker(), {.kind = WorkloadKind::kTrace,
                                       .samples = 1,
                                       .trace = {dir.Write("t", "9,1,2,3 4\n9,5 6 7,,8\n")},
                                       .score = true,
                                       .dense_shapes = {"x=item.ids,13"}}));
  Workload::Stream stream = workload->NewStream();
  const v1::ScoreRequest first = stream.NextScore();
  EXPECT_THAT(first.sparse().features(), ElementsAre("seen", "last", "item"));
  EXPECT_THAT(first.sparse().lengths(), ElementsAre(3, 2, 2));
  EXPECT_THAT(first.sparse().ids(), ElementsAre(1, -1, -1, 2, -1, 3, 4));
  EXPECT_THAT(first.dense(0).shape(), ElementsAre(2, 13));
  EXPECT_THAT(first.dense(1).shape(), ElementsAre(1, 3));
  const v1::ScoreRequest second = stream.NextScore();
  EXPECT_THAT(second.sparse().ids(), ElementsAre(5, 6, 7, -1, -1, 8));
  EXPECT_THAT(second.dense(0).shape(), ElementsAre(1, 13));
  EXPECT_EQ(second.dense(0).data().size(), 13 * sizeof(float));
}

TEST(ScoreWorkload, ATraceThatCannotBeScoredIsRefused) {
  const TempDir dir;
  v1::Model model = Ranker();
  model.mutable_features(1)->set_id_map("modulo");
  const auto refusal = [&](const std::string& text) {
    return FirstScore({.kind = WorkloadKind::kTrace, .trace = {dir.Write("t", text)}}, model)
        .status();
  };
  EXPECT_THAT(refusal("seen,last\n1,2"), IsError(Code::kInvalidArgument, "needs feature 'item'"));
  EXPECT_THAT(refusal("1,1,1,1\n1,1,1 2 3,1"),
              IsError(Code::kInvalidArgument, "t:2", "'last'", "has 3 ids, but the model takes 2"));
  EXPECT_THAT(refusal("1,18446744073709551615,1,1\n1,1 2,1,1"),
              IsError(Code::kInvalidArgument, "'seen'", "cannot be padded"));
}

TEST(ScoreWorkload, WhatCannotBeScoredIsRefused) {
  const auto with_shape = [](const char* shape) {
    return FirstScore({.dense_shapes = {shape}}).status();
  };
  EXPECT_THAT(with_shape("x"), IsError(Code::kInvalidArgument, "--dense-shape", "NAME=SIZE"));
  EXPECT_THAT(with_shape("masc=1,2"), IsError(Code::kNotFound, "'masc'", "'mask'"));
  EXPECT_THAT(with_shape("x=1"), IsError(Code::kInvalidArgument, "has 2 sizes, not 1"));
  EXPECT_THAT(with_shape("x=-1,13"), IsError(Code::kInvalidArgument, "'-1' is not"));
  EXPECT_THAT(with_shape("x=spare.ids,13"), IsError(Code::kInvalidArgument, "'spare.ids' is not"));
  EXPECT_THAT(with_shape("x=4000000000,4000000000"), IsError(Code::kInvalidArgument, "take over"));

  v1::Model model = Ranker();
  model.clear_outputs();
  EXPECT_THAT(FirstScore({}, model).status(), IsError(Code::kFailedPrecondition, "no dense half"));
  model.set_scoring_error("no runtime");
  EXPECT_THAT(FirstScore({}, model).status(), IsError(Code::kFailedPrecondition, "no runtime"));
}

// Serves Ranker(), whose outputs are two of its inputs.
class MockRanker final : public v1::Embeddings::Service {
 public:
  using Tamper = std::function<grpc::Status(v1::ScoreResponse&)>;

  grpc::Status Describe(grpc::ServerContext*, const v1::DescribeRequest*,
                        v1::DescribeResponse* out) override {
    *out->add_models() = Ranker();
    return grpc::Status::OK;
  }

  grpc::Status Score(grpc::ServerContext*, const v1::ScoreRequest* in,
                     v1::ScoreResponse* out) override {
    ++calls;
    *out->add_outputs() = in->dense(0);
    out->mutable_outputs(0)->set_name("y");
    *out->add_outputs() = in->dense(2);
    out->set_model_version(1);
    out->set_model_id(7);
    // Only a request that is sent again is pinned.
    const Tamper& tamper = in->sparse().model_id() == 7 ? when_alone : under_load;
    return tamper ? tamper(*out) : grpc::Status::OK;
  }

  Tamper under_load;
  Tamper when_alone;
  std::atomic<int> calls = 0;
};

MockRanker::Tamper Changing(const std::function<void(v1::ScoreResponse&)>& change) {
  return [change](v1::ScoreResponse& reply) {
    change(reply);
    return grpc::Status::OK;
  };
}

float& ThirdScore(v1::ScoreResponse& reply) {
  return reinterpret_cast<float*>(reply.mutable_outputs(0)->mutable_data()->data())[2];
}

class ScoreLoadTest : public testing::Test {
 protected:
  ScoreLoadTest() {
    int port = 0;
    server_ = grpc::ServerBuilder()
                  .AddListeningPort("127.0.0.1:0", grpc::InsecureServerCredentials(), &port)
                  .RegisterService(&service_)
                  .BuildAndStart();
    options_.generator.target = fmt::format("127.0.0.1:{}", port);
  }

  loadtest::Report Go() { return Must(RunLoadTest(options_, {})); }

  MockRanker service_;
  std::unique_ptr<grpc::Server> server_;
  loadtest::LoadTestOptions options_{.verify_scores = true,
                                     .workload = {.samples = 2, .bag = 3, .score = true},
                                     .run = {.warm_up = 0s, .duration = 100ms, .verify_samples = 3},
                                     .loads = {{.concurrency = 4}}};
};

TEST_F(ScoreLoadTest, ReportsSayThatTheyAreOfScores) {
  const loadtest::Report report = Go();
  const loadtest::Run& run = report.runs.at(0);
  EXPECT_THAT(report.missed, IsEmpty());
  EXPECT_EQ(run.verification->checked, 3);
  EXPECT_EQ(service_.calls, 1 + run.stats.requests() + 3);
  EXPECT_EQ(run.stats.ids, run.stats.replies * 16);
  EXPECT_THAT(report.workload,
              HasSubstr("2 samples of 3 features, 16 ids and 33 dense values a request"));
  EXPECT_THAT(ToJson(report), HasSubstr(R"("method": "Score")"));
  EXPECT_THAT(ToHtml(report), AllOf(HasSubstr("scores of model m"), HasSubstr("sent again alone")));
}

TEST_F(ScoreLoadTest, ARefusedRequestEndsItBeforeAnyLoad) {
  service_.under_load = [](auto&) { return grpc::Status(grpc::INVALID_ARGUMENT, "x is [2, 13]"); };
  EXPECT_THAT(RunLoadTest(options_, {}).status(),
              IsError(Code::kInvalidArgument, "x is [2, 13]", "--dense-shape"));
  EXPECT_EQ(service_.calls, 1);
}

TEST_F(ScoreLoadTest, VerifyingCatchesEachKindOfWrongScore) {
  using Reply = v1::ScoreResponse;
  const std::map<std::string, std::function<void(Reply&)>> faults = {
      {"'y': value 2 is NaN", [](Reply& r) { ThirdScore(r) = NAN; }},
      {"'y': value 2 was inf", [](Reply& r) { ThirdScore(r) = INFINITY; }},
      {"when sent again alone", [](Reply& r) { ThirdScore(r) += 2e-4F; }},
      {"'hour': value 0 was 1", [](Reply& r) { (*r.mutable_outputs(1)->mutable_data())[0] = 1; }},
      {"expected 2 outputs, got 1", [](Reply& r) { r.mutable_outputs()->RemoveLast(); }},
      {"does not fit its shape", [](Reply& r) { r.mutable_outputs(0)->set_shape(0, 3); }},
      {"got 'y' [2, 13, 1]", [](Reply& r) { r.mutable_outputs(0)->add_shape(1); }},
      {"of DATA_TYPE_INT32",
       [](Reply& r) { r.mutable_outputs(0)->set_dtype(v1::DATA_TYPE_INT32); }}};
  for (const auto& [words, fault] : faults) {
    service_.under_load = Changing(fault);
    EXPECT_THAT(Go().missed, ElementsAre(AllOf(HasSubstr("were wrong"), HasSubstr(words))));
  }
}

TEST_F(ScoreLoadTest, RoundingAndInfinitiesThatRepeatAreNotWrong) {
  service_.under_load = Changing([](auto& reply) { ThirdScore(reply) += 5e-5F; });
  const loadtest::Report report = Go();
  EXPECT_THAT(report.missed, IsEmpty());
  EXPECT_NEAR(report.runs[0].verification->largest_error, 5e-5, 1e-6);

  service_.under_load = service_.when_alone =
      Changing([](auto& reply) { ThirdScore(reply) = -INFINITY; });
  EXPECT_THAT(Go().missed, IsEmpty());
}

TEST_F(ScoreLoadTest, ScoresOfAModelThatHasChangedAreNeitherRightNorWrong) {
  service_.when_alone = Changing([](auto& reply) {
    ThirdScore(reply) += 1;
    reply.set_delta(1);
    reply.set_highest_delta(1);
  });
  EXPECT_THAT(Go().missed, ElementsAre(HasSubstr("3 answers could not be checked (a delta")));

  std::atomic<int> repeats = 0;
  service_.when_alone = [&](auto&) {
    ++repeats;
    return grpc::Status(grpc::DEADLINE_EXCEEDED, "stuck");
  };
  EXPECT_THAT(Go().missed, ElementsAre(HasSubstr("3 answers could not be checked (sent again")));
  EXPECT_EQ(repeats, 1);
}

}  // namespace
}  // namespace hotrow::test
