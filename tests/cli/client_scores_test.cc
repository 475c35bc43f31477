// The C++ client's scores, against a mock server on loopback that returns its dense inputs.

#include <array>
#include <atomic>

#include "grpcpp/security/server_credentials.h"
#include "grpcpp/server_builder.h"
#include "hotrow/client.h"
#include "hotrow/output_reader.h"
#include "hotrow/request_builder.h"
#include "hotrow/tensor_reader.h"
#include "hotrow/v1/embeddings.grpc.pb.h"
#include "tests/cli/cutting_relay.h"
#include "tests/support/matchers.h"

namespace hotrow::test {
namespace {

using namespace std::chrono_literals;
using client::OutputReader;
using client::RequestBuilder;
using testing::ElementsAre;

class DenseEcho final : public v1::Embeddings::Service {
 public:
  grpc::Status Score(grpc::ServerContext* context, const v1::ScoreRequest* in,
                     v1::ScoreResponse* out) override {
    if (refusals-- > 0) return {grpc::UNAVAILABLE, "busy"};
    context->AddInitialMetadata(client::kReplyBegunKey, "1");
    *out->mutable_outputs() = in->dense();
    out->set_model_version(in->sparse().model_version());
    return grpc::Status::OK;
  }

  std::atomic<int> refusals = 0;
};

class ClientScores : public testing::Test {
 protected:
  client::Client Connect() const {
    return Must(client::Client::Connect(fmt::format("127.0.0.1:{}", port_)));
  }

  DenseEcho service_;
  int port_ = 0;
  const std::unique_ptr<grpc::Server> server_ =
      grpc::ServerBuilder()
          .AddListeningPort("127.0.0.1:0", grpc::InsecureServerCredentials(), &port_)
          .RegisterService(&service_)
          .BuildAndStart();
};

TEST_F(ClientScores, EveryTypeIsSentAndRead) {
  const std::array<uint16_t, 1> bits = {0xC000};
  const v1::ScoreRequest request =
      Must(RequestBuilder("m", 3)
               .Add("user", {{4}})
               .Add("item", {{1}, {2}})
               .AddDense("float", {2, 1}, std::vector{0.5F, -1.0F})
               .AddDense("long", {}, std::array{int64_t{-1} << 40})
               .AddDense("int", {2}, std::array{-1, 2})
               .AddDense("bool", {2}, std::array{true, false})
               .AddDense("half", {1}, v1::DATA_TYPE_FLOAT16, std::as_bytes(std::span(bits)))
               .AddDense("empty", {0, 3}, std::vector<float>())
               .BuildScore());
  EXPECT_THAT(request.sparse().batch_sizes(), ElementsAre(1, 2));
  const v1::ScoreResponse reply = Must(Connect().Score(request));
  EXPECT_EQ(reply.model_version(), 3);

  const auto read = [&](const char* name) { return Must(OutputReader::Open(reply, name)); };
  EXPECT_THAT(Must(read("float").Floats()), ElementsAre(0.5, -1));
  EXPECT_THAT(Must(read("long").Integers()), ElementsAre(int64_t{-1} << 40));
  EXPECT_THAT(Must(read("int").Integers()), ElementsAre(-1, 2));
  EXPECT_THAT(Must(read("bool").Integers()), ElementsAre(1, 0));
  EXPECT_THAT(Must(read("half").Floats()), ElementsAre(-2));
  EXPECT_THAT(Must(read("empty").Floats()), ElementsAre());
  EXPECT_TRUE(read("float").HasShape(std::array<int64_t, 2>{-1, 1}));
  EXPECT_FALSE(read("float").HasShape(std::array<int64_t, 2>{1, -1}));
  EXPECT_FALSE(read("float").HasShape(std::array<int64_t, 1>{2}));
  EXPECT_THAT(read("int").Floats().status(), IsError(Code::kInvalidArgument, "'int'"));
  EXPECT_THAT(read("half").Integers().status(), IsError(Code::kInvalidArgument, "'half'"));
  EXPECT_THAT(OutputReader::Open(reply, "y").status(), IsError(Code::kNotFound, "'y'", "'float'"));
}

TEST_F(ClientScores, EveryFormOfCallIsRetriedAsALookupIs) {
  const std::vector values(100'000, 7.0F);
  const v1::ScoreRequest request =
      Must(RequestBuilder().AddDense("x", {100'000}, values).BuildScore());
  using Call = std::function<client::Client::ScoreResult(client::Client)>;
  const Call with_callback = [&](client::Client client) {
    client::Client::ScoreResult kept;
    std::exchange(client, Connect()).ScoreAsync(request, [&](auto result) {
      kept = std::move(result);
    });
    return kept;  // The destructor has waited for the call.
  };
  for (const Call& call :
       {Call([&](auto client) { return client.Score(request); }),
        Call([&](auto client) { return client.ScoreAsync(request).get(); }), with_callback}) {
    service_.refusals = 3;
    EXPECT_THAT(call(Connect()).status(), IsError(Code::kUnavailable, "busy"));
    service_.refusals = 2;
    const CuttingRelay relay(static_cast<uint16_t>(port_), /*cuts=*/2, /*after_bytes=*/100'000);
    const v1::ScoreResponse reply = Must(call(Must(client::Client::Connect(relay.target()))));
    EXPECT_EQ(Must(Must(OutputReader::Open(reply, "x")).Floats()), values);
  }
}

TEST(ScoreRequests, WhatDoesNotFitIsRefused) {
  const auto with = [](const RequestBuilder::Shape& shape) {
    return RequestBuilder().AddDense("x", shape, std::array{1.0F});
  };
  for (const RequestBuilder::Shape& shape :
       {RequestBuilder::Shape{2}, {-1, -1}, {(1LL << 62) + 1}}) {
    EXPECT_THAT(with(shape).BuildScore().status(), IsError(Code::kInvalidArgument, "'x'", "shape"));
  }
  EXPECT_THAT(with({1}).Build().status(), IsError(Code::kInvalidArgument, "BuildScore"));
  EXPECT_THAT(with({1}).AddOutput({"a"}).BuildScore().status(), IsError(Code::kInvalidArgument));
  EXPECT_THAT(with({1}).SetDataType(v1::DATA_TYPE_FLOAT16).BuildScore().status(),
              IsError(Code::kInvalidArgument));
}

TEST(Readers, RefuseDataThatTheyWouldMisread) {
  v1::NamedTensor output;
  output.add_shape(2);
  output.set_data("four");
  EXPECT_THAT(OutputReader::Open(output).status(), IsError(Code::kDataLoss));
  output.set_dtype(v1::DATA_TYPE_BFLOAT16);
  EXPECT_TRUE(OutputReader::Open(output).ok());

  v1::Tensor rows;
  rows.add_features("a");
  rows.add_dims(1);
  rows.set_rows(1);
  rows.set_data("four");
  EXPECT_TRUE(client::TensorReader::Open(rows).ok());
  rows.set_dtype(v1::DATA_TYPE_INT32);
  EXPECT_THAT(client::TensorReader::Open(rows).status(), IsError(Code::kDataLoss));
}

}  // namespace
}  // namespace hotrow::test
