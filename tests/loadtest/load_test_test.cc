// Load tests of a mock server on loopback, whose faults are known.

#include "loadtest/load_test.h"

#include <atomic>
#include <cmath>
#include <functional>
#include <mutex>
#include <optional>
#include <set>
#include <thread>

#include "google/protobuf/text_format.h"
#include "grpcpp/security/server_credentials.h"
#include "grpcpp/server_builder.h"
#include "hotrow/v1/embeddings.grpc.pb.h"
#include "loadtest/driver/load_worker.h"
#include "tests/support/files.h"
#include "tests/support/matchers.h"

namespace hotrow::test {
namespace {

using namespace std::chrono_literals;
using loadtest::Report;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;

// Serves CountingMatrix("a", 10, 1), and then lets `tamper` at each answer.
class MockService final : public v1::Embeddings::Service {
 public:
  grpc::Status Describe(grpc::ServerContext*, const v1::DescribeRequest*,
                        v1::DescribeResponse* out) override {
    google::protobuf::TextFormat::ParseFromString(
        R"(models { name: "m" version: 1 is_default: true features {
             name: "a" input: "a" table: "a" tensor: "a" table_rows: 10 dim: 1 pooling: POOLING_SUM
             precision: "fp32" weights: "optional" unknown_ids: "error" } })",
        out);
    return grpc::Status::OK;
  }

  grpc::Status Lookup(grpc::ServerContext* context, const v1::LookupRequest* in,
                      v1::LookupResponse* out) override {
    std::vector<float> sums(in->lengths_size());
    for (int i = 0; i < in->ids_size(); ++i) sums[i / in->lengths(0)] += float(in->ids(i) + 1);
    v1::Tensor& tensor = *out->add_tensors();
    tensor.add_features("a");
    tensor.add_dims(1);
    tensor.set_rows(sums.size());
    tensor.set_data(BytesOf(sums));
    const std::lock_guard lock(mutex);
    peers.insert(context->peer());
    requests.insert(in->SerializeAsString());
    return tamper(calls++, *out);
  }

  grpc::Status Stats(grpc::ServerContext*, const v1::StatsRequest*,
                     v1::StatsResponse* out) override {
    if (!stats_delay) return {grpc::UNIMPLEMENTED, ""};
    std::this_thread::sleep_for(*stats_delay);
    v1::ModelStats& model = *out->add_models();
    model.set_name("m");
    model.set_batches(std::min(calls.load(), 1));  // As if the first batch took every call.
    model.set_batch_requests(calls);
    return grpc::Status::OK;
  }

  std::optional<Duration> stats_delay;  // If it is not set, there are no statistics.

  // Runs for one call at a time.
  std::function<grpc::Status(int call, v1::LookupResponse&)> tamper = [](int, auto&) {
    return grpc::Status::OK;
  };
  std::mutex mutex;
  std::set<std::string> peers;
  std::set<std::string> requests;
  std::atomic<int> calls = 0;
};

class LoadTest : public testing::Test {
 protected:
  LoadTest() {
    int port = 0;
    server_ = grpc::ServerBuilder()
                  .AddListeningPort("127.0.0.1:0", grpc::InsecureServerCredentials(), &port)
                  .RegisterService(&service_)
                  .BuildAndStart();
    options_.generator.target = fmt::format("127.0.0.1:{}", port);
  }

  Report Go() { return Must(RunLoadTest(options_, stop_.get_token())); }

  void StallTheFirstCall(Duration time) {
    service_.tamper = [time](int call, auto&) {
      if (call == 0) std::this_thread::sleep_for(time);
      return grpc::Status::OK;
    };
  }

  MockService service_;
  std::unique_ptr<grpc::Server> server_;
  std::stop_source stop_;
  loadtest::LoadTestOptions options_{.run = {.warm_up = 0s, .duration = 300ms},
                                     .loads = {{.concurrency = 4}}};
};

TEST_F(LoadTest, CountsEveryRequestOnceByItsStatus) {
  service_.tamper = [](int call, auto&) {
    return call % 3 == 0 ? grpc::Status(grpc::UNAVAILABLE, "busy") : grpc::Status::OK;
  };
  options_.generator.threads = 2;
  options_.generator.connections = 3;
  const Report report = Go();
  const loadtest::RequestStats& stats = report.runs.at(0).stats;
  EXPECT_EQ(stats.requests(), service_.calls);
  EXPECT_EQ(stats.errors, CeilDiv(service_.calls, 3));
  EXPECT_THAT(stats.by_status,
              ElementsAre(testing::Pair("UNAVAILABLE", testing::FieldsAre(stats.errors, "busy"))));
  EXPECT_EQ(service_.peers.size(), 3);
  EXPECT_EQ(service_.requests.size(), service_.calls);
  EXPECT_FALSE(report.runs[0].server.requests_per_batch);
  EXPECT_THAT(report.missed, IsEmpty());
}

TEST_F(LoadTest, TheWarmUpIsNotCountedAndRequestsCanBeReused) {
  service_.tamper = [](int call, auto&) {
    return call == 0 ? grpc::Status::CANCELLED : grpc::Status::OK;
  };
  options_.run.warm_up = 300ms;
  options_.generator.reuse = 2;
  const loadtest::RequestStats stats = Go().runs.at(0).stats;
  EXPECT_EQ(stats.errors, 0);
  EXPECT_LT(stats.requests(), service_.calls);
  EXPECT_EQ(service_.requests.size(), 2);
}

TEST_F(LoadTest, WithNoWarmUpASlowServersCountsIncludeTheFirstRequest) {
  service_.stats_delay = 100ms;
  EXPECT_THAT(Go().runs.at(0).server.requests_per_batch, testing::Optional(testing::Ge(1)));
}

TEST_F(LoadTest, AnOpenLoopThatStartsLateSendsWhatFellDueBefore) {
  v1::DescribeResponse description;
  service_.Describe(nullptr, nullptr, &description);
  const auto workload = Must(loadtest::Workload::Create(description.models(0), {}));
  loadtest::LoadWorker worker(options_.generator, 1, workload->NewStream(), /*seed=*/0);
  const TimePoint now = SystemClock().Now();
  const loadtest::MeasurementWindow past{.warm_up_begin = now - 1s, .begin = now - 1s, .end = now};
  const auto result = worker.Run({.rate = 50, .concurrency = 1000}, past, /*max_samples=*/0, {});
  EXPECT_NEAR(double(result.stats.requests()), 50, 4 * std::sqrt(50));
}

// A closed loop would send nothing during the stall, and so see only one slow request.
TEST_F(LoadTest, AnOpenLoopChargesAStallToEveryRequestThatFellDueInIt) {
  StallTheFirstCall(400ms);
  options_.loads = {{300, 1000}};
  const loadtest::RequestStats stats = Go().runs.at(0).stats;
  EXPECT_NEAR(double(stats.requests()), 90, 4 * std::sqrt(90));
  EXPECT_GT(stats.latency.Percentile(50), 150ms);
  EXPECT_EQ(stats.replies, 0);
}

TEST_F(LoadTest, AClosedLoopCountsAStallThatBeganInTheWarmUp) {
  StallTheFirstCall(400ms);
  options_.run.warm_up = 200ms;
  EXPECT_GE(Go().runs.at(0).stats.latency.Percentile(100), 400ms);
}

TEST_F(LoadTest, WhatAnOpenLoopHasNoRoomForIsAnError) {
  StallTheFirstCall(600ms);
  options_.loads = {{300, 2}};
  const loadtest::RequestStats stats = Go().runs.at(0).stats;
  EXPECT_EQ(service_.calls, 2);
  EXPECT_EQ(stats.by_status.at("NOT_SENT").count, stats.requests() - 2);
}

TEST_F(LoadTest, AnImpossibleRateEndsAndBlamesTheGenerator) {
  options_.loads = {{1e8, 4}};
  const loadtest::Run run = Go().runs.at(0);
  EXPECT_NEAR(double(run.stats.requests()), 3e7, 1e7);
  EXPECT_TRUE(run.bottleneck);
}

TEST_F(LoadTest, AStopEndsALongTestAndKeepsItsFigures) {
  service_.tamper = [&](int call, auto&) {
    if (call == 20) stop_.request_stop();
    return grpc::Status::OK;
  };
  options_.run.duration = 1h;
  options_.targets.max_p99 = 1h;
  options_.loads = {{.concurrency = 1}, {.concurrency = 2}};
  const Report report = Go();
  EXPECT_THAT(report.missed, ElementsAre("it was interrupted"));
  ASSERT_EQ(report.runs.size(), 1);
  EXPECT_EQ(report.runs[0].stats.requests(), 20);
  EXPECT_LT(report.runs[0].length, 1min);
}

TEST_F(LoadTest, AStopBeforeTheFirstRequestDoesNotBlameTheGenerator) {
  stop_.request_stop();
  const loadtest::Run run = Go().runs.at(0);
  EXPECT_EQ(run.stats.requests(), 0);
  EXPECT_EQ(run.bottleneck, std::nullopt);
}

TEST_F(LoadTest, ASearchStopsBelowWhatTheServerCanDo) {
  service_.tamper = [](int, auto&) {
    std::this_thread::sleep_for(5ms);
    return grpc::Status::OK;
  };
  options_.find_rate = true;
  options_.targets.max_p99 = 150ms;
  const Report report = Go();
  EXPECT_THAT(report.missed, IsEmpty());
  EXPECT_LT(report.runs[report.headline].load.rate.value(), 400);
  for (const loadtest::Run& run : report.runs) {
    if (run.load.rate <= report.runs[report.headline].load.rate) continue;
    EXPECT_GT(run.stats.latency.Percentile(99), 150ms);
  }

  options_.run.duration = 50ms;
  options_.targets.max_p99 = 1ms;
  EXPECT_THAT(Go().missed, testing::Contains("no rate held"));
}

TEST_F(LoadTest, VerifyingCatchesEachKindOfWrongAnswer) {
  const TempDir dir;
  dir.Write("m", Safetensors({CountingMatrix("a", 10, 1)}));
  options_.reference = [&](const auto&) { return loadtest::Reference{{"m", dir.path() / "m"}}; };
  options_.run.duration = 100ms;
  EXPECT_THAT(Go().missed, IsEmpty());

  const auto last = [](v1::Tensor& tensor) -> float& {
    return reinterpret_cast<float*>(tensor.mutable_data()->data())[15];
  };
  const std::map<std::string, std::function<void(v1::Tensor&)>> faults = {
      {"row 15, column 0 is nan", [&](v1::Tensor& t) { last(t) = NAN; }},
      {"but the checkpoint gives", [&](v1::Tensor& t) { last(t) *= 1.00002F; }},
      {"does not fit its shape", [](v1::Tensor& t) { t.set_rows(17); }},
      {"got 32 x 1 float16",
       [](v1::Tensor& t) { t.set_rows(32), t.set_dtype(v1::DATA_TYPE_FLOAT16); }},
      {"wrong features: 'b'", [](v1::Tensor& t) { t.set_features(0, "b"); }},
      {"wrong features: ''", [](v1::Tensor& t) { t.Clear(); }}};
  for (const auto& fault : faults) {
    service_.tamper = [&](int, v1::LookupResponse& response) {
      fault.second(*response.mutable_tensors(0));
      return grpc::Status::OK;
    };
    EXPECT_THAT(Go().missed, ElementsAre(HasSubstr(fault.first)));
  }

  dir.Write("m", Safetensors({CountingMatrix("a", 11, 1)}));
  EXPECT_THAT(RunLoadTest(options_, {}).status(),
              IsError(Code::kInvalidArgument, "11 x 1 here, but 10 x 1"));
}

TEST_F(LoadTest, RepliesFromAVersionThatTheFolderLacksAreNotPassedOver) {
  const VersionsDir folder;
  folder.Publish(1, Safetensors({CountingMatrix("a", 10, 1)}));
  options_.reference = [&](const auto&) { return loadtest::Reference{{"m", folder.path()}}; };
  service_.tamper = [](int call, v1::LookupResponse& response) {
    response.set_model_version(1 + call % 2);
    return grpc::Status::OK;
  };
  EXPECT_THAT(Go().missed,
              ElementsAre(testing::ContainsRegex("could not be checked .*no version 2")));
}

}  // namespace
}  // namespace hotrow::test
