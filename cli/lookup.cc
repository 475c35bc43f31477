// hotrow lookup: asks a running server, and prints the answer for a person.

#include <algorithm>
#include <chrono>
#include <numeric>
#include <thread>
#include <utility>

#include "base/clock.h"
#include "base/enum_names.h"
#include "base/status.h"
#include "cli/bag_syntax.h"
#include "cli/commands.h"
#include "cli/text_table.h"
#include "grpcpp/create_channel.h"
#include "grpcpp/security/credentials.h"
#include "hotrow/v1/embeddings.grpc.pb.h"
#include "server/grpc_setup.h"
#include "server/wire_enums.h"
#include "tables/row_codec.h"

namespace hotrow::cli {
namespace {

class Connection {
 public:
  Connection(const std::string& target, Duration timeout) : target_(target), timeout_(timeout) {
    grpc::ChannelArguments arguments;
    arguments.SetMaxReceiveMessageSize(-1);
    stub_ = v1::Embeddings::NewStub(
        grpc::CreateCustomChannel(target, grpc::InsecureChannelCredentials(), arguments));
  }

  template <typename In, typename Out>
  absl::StatusOr<Out> Call(grpc::Status (v1::Embeddings::Stub::*method)(grpc::ClientContext*,
                                                                        const In&, Out*),
                           const In& request) const {
    grpc::ClientContext context;
    context.set_deadline(std::chrono::system_clock::now() + timeout_);
    Out response;
    const grpc::Status status = (*stub_.*method)(&context, request, &response);
    if (status.ok()) return response;
    const auto code = static_cast<absl::StatusCode>(status.error_code());
    return ErrorMaker{code}("{}: {}: {}", target_, absl::StatusCodeToString(code),
                            status.error_message());
  }

 private:
  std::string target_;
  Duration timeout_;
  std::unique_ptr<v1::Embeddings::Stub> stub_;
};

void PrintModels(const v1::DescribeResponse& description) {
  for (const v1::Model& model : description.models()) {
    fmt::print("model {}, version {}, on {}\n", Printable(model.name()), model.version(),
               Printable(description.device()));
    std::vector<TextRow> rows = {{"FEATURE", "INPUT", "TABLE", "ROWS", "DIM", "POOLING"}};
    for (const v1::Feature& feature : model.features()) {
      const absl::StatusOr<Pooling> pooling = FromWire(feature.pooling());
      rows.push_back({feature.name(), feature.input(), feature.table(),
                      std::to_string(feature.table_rows()), std::to_string(feature.dim()),
                      std::string(pooling.ok() ? Name(*pooling) : "?")});
    }
    PrintTable(std::move(rows));
  }
}

absl::Status PrintTensor(const v1::Tensor& tensor, size_t max_columns) {
  HOTROW_ASSIGN_OR_RETURN(const OutputType type, FromWire(tensor.dtype()));
  const size_t width = std::accumulate(tensor.dims().begin(), tensor.dims().end(), size_t{0});
  if (tensor.dims_size() != tensor.features_size() ||
      tensor.data().size() != tensor.rows() * width * SizeOf(type)) {
    return DataLoss("the server sent a tensor whose data does not fit its shape");
  }
  fmt::print("{} x {} {}\n", tensor.rows(), width, Name(type));

  const auto* column = reinterpret_cast<const std::byte*>(tensor.data().data());
  for (int f = 0; f < tensor.features_size(); ++f) {
    const uint32_t dim = tensor.dims(f);
    const size_t shown = max_columns == 0 ? dim : std::min<size_t>(dim, max_columns);
    std::vector<float> values(dim);
    for (size_t row = 0; row < tensor.rows(); ++row) {
      DecodeRow({PrecisionOf(type), dim}, column + row * width * SizeOf(type), values);
      fmt::print("  {}[{}] {: >10.5g}{}\n", Printable(tensor.features(f)), row,
                 fmt::join(std::span(values).first(shown), " "),
                 shown < dim ? fmt::format("  ... {} more", dim - shown) : "");
    }
    column += dim * SizeOf(type);
  }
  return absl::OkStatus();
}

absl::StatusOr<v1::LookupRequest> RequestFor(const LookupFlags& flags) {
  HOTROW_ASSIGN_OR_RETURN(v1::LookupRequest request, ParseBags(flags.features));
  HOTROW_ASSIGN_OR_RETURN(const auto type, Within("--dtype", ParseEnum<OutputType>(flags.dtype)));
  request.set_dtype(ToWire(type));
  request.set_model(flags.model);
  request.set_model_version(flags.model_version);
  for (const std::string& output : flags.outputs) {
    v1::FeatureGroup& group = *request.add_outputs();
    for (const std::string_view name : Split(output, ',')) group.add_features(std::string(name));
  }
  return request;
}

absl::Status PrintLatencies(const Connection& connection, const v1::LookupRequest& request,
                            size_t count, Duration interval) {
  std::vector<Duration> latencies;
  while (latencies.size() < count) {
    std::this_thread::sleep_for(interval);
    const TimePoint start = SystemClock().Now();
    HOTROW_RETURN_IF_ERROR(connection.Call(&v1::Embeddings::Stub::Lookup, request).status());
    latencies.push_back(SystemClock().Now() - start);
  }
  std::ranges::sort(latencies);
  const auto percentile = [&](size_t p) {
    return FormatDuration(latencies[CeilDiv(count * p, 100) - 1]);
  };
  fmt::print("{}, one at a time: p50 {}, p99 {}, max {}\n", Plural(count, "more request"),
             percentile(50), percentile(99), percentile(100));
  return absl::OkStatus();
}

}  // namespace

absl::Status Lookup(const LookupFlags& flags) {
  SetUpGrpc();
  HOTROW_ASSIGN_OR_RETURN(const auto timeout, Within("--timeout", ParseDuration(flags.timeout)));
  HOTROW_ASSIGN_OR_RETURN(const auto interval, Within("--interval", ParseDuration(flags.interval)));
  HOTROW_ASSIGN_OR_RETURN(const v1::LookupRequest request, RequestFor(flags));
  const Connection connection(flags.target, timeout);

  if (flags.features.empty()) {
    HOTROW_ASSIGN_OR_RETURN(
        const v1::DescribeResponse description,
        connection.Call(&v1::Embeddings::Stub::Describe, v1::DescribeRequest()));
    PrintModels(description);
    return absl::OkStatus();
  }
  HOTROW_ASSIGN_OR_RETURN(const v1::LookupResponse response,
                          connection.Call(&v1::Embeddings::Stub::Lookup, request));
  for (const v1::Tensor& tensor : response.tensors()) {
    HOTROW_RETURN_IF_ERROR(PrintTensor(tensor, flags.columns));
  }
  if (flags.repeat == 0) return absl::OkStatus();
  return PrintLatencies(connection, request, flags.repeat, interval);
}

}  // namespace hotrow::cli
