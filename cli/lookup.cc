// hotrow lookup: asks a running server, and prints the answer for a person.

#include <algorithm>
#include <chrono>
#include <thread>
#include <utility>

#include "base/checksum.h"
#include "base/clock.h"
#include "base/enum_names.h"
#include "base/status.h"
#include "cli/bag_syntax.h"
#include "cli/commands.h"
#include "cli/terminal/text_table.h"
#include "fmt/ranges.h"
#include "hotrow/client.h"
#include "hotrow/tensor_reader.h"
#include "loadtest/report/histogram.h"
#include "proto/wire_enums.h"
#include "server/rpc/grpc_setup.h"

namespace hotrow::cli {
namespace {

void PrintModels(const v1::DescribeResponse& description) {
  for (const v1::Model& model : description.models()) {
    fmt::print("model {}, version {}, on {}\n", Printable(model.name()), model.version(),
               Printable(description.device()));
    fmt::print("id {}, delta {}\n", FormatDigest(model.id()), model.delta());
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
  HOTROW_ASSIGN_OR_RETURN(const auto reader, client::TensorReader::Open(tensor));
  fmt::print("{} x {} {}\n", tensor.rows(), reader.width(), Name(*FromWire(tensor.dtype())));
  for (int f = 0; f < tensor.features_size(); ++f) {
    const uint32_t dim = tensor.dims(f);
    const size_t shown = max_columns == 0 ? dim : std::min<size_t>(dim, max_columns);
    for (size_t row = 0; row < tensor.rows(); ++row) {
      const std::vector<float> values = reader.Read(f, row);
      fmt::print("  {}[{}] {: >10.5g}{}\n", Printable(tensor.features(f)), row,
                 fmt::join(std::span(values).first(shown), " "),
                 shown < dim ? fmt::format("  ... {} more", dim - shown) : "");
    }
  }
  return absl::OkStatus();
}

absl::StatusOr<v1::LookupRequest> RequestFor(const LookupFlags& flags) {
  HOTROW_ASSIGN_OR_RETURN(v1::LookupRequest request, ParseBags(flags.features));
  HOTROW_ASSIGN_OR_RETURN(const auto type,
                          WithContext("--dtype", ParseEnum<OutputType>(flags.dtype)));
  request.set_dtype(ToWire(type));
  request.set_model(flags.model);
  request.set_model_version(flags.model_version);
  for (const std::string& output : flags.outputs) {
    v1::FeatureGroup& group = *request.add_outputs();
    for (const std::string_view name : Split(output, ',')) group.add_features(std::string(name));
  }
  return request;
}

absl::Status PrintLatencies(const client::Client& connection, const v1::LookupRequest& request,
                            size_t count, Duration interval) {
  loadtest::Histogram latencies;
  while (latencies.count() < count) {
    std::this_thread::sleep_for(interval);
    const TimePoint start = SystemClock().Now();
    HOTROW_RETURN_IF_ERROR(connection.Lookup(request).status());
    latencies.Add(SystemClock().Now() - start);
  }
  const auto percentile = [&](double p) { return FormatDuration(latencies.Percentile(p)); };
  fmt::print("{}, one at a time: p50 {}, p99 {}, max {}\n", Plural(count, "more request"),
             percentile(50), percentile(99), percentile(100));
  return absl::OkStatus();
}

}  // namespace

absl::Status Lookup(const LookupFlags& flags) {
  SetUpGrpc();
  HOTROW_ASSIGN_OR_RETURN(const auto timeout,
                          WithContext("--timeout", ParseDuration(flags.timeout)));
  HOTROW_ASSIGN_OR_RETURN(const auto interval,
                          WithContext("--interval", ParseDuration(flags.interval)));
  HOTROW_ASSIGN_OR_RETURN(const v1::LookupRequest request, RequestFor(flags));
  // Plainly, so that a server which is not ready gets to say why.
  const client::ChannelOptions channel{flags.tls.Options(), /*balance=*/false, /*max_attempts=*/1};
  HOTROW_ASSIGN_OR_RETURN(const auto connection,
                          client::Client::Connect(flags.target, {channel, timeout}));

  if (flags.features.empty()) {
    HOTROW_ASSIGN_OR_RETURN(const v1::DescribeResponse description, connection.Describe());
    PrintModels(description);
    return absl::OkStatus();
  }
  HOTROW_ASSIGN_OR_RETURN(const v1::LookupResponse response, connection.Lookup(request));
  for (const v1::Tensor& tensor : response.tensors()) {
    HOTROW_RETURN_IF_ERROR(PrintTensor(tensor, flags.columns));
  }
  if (flags.repeat == 0) return absl::OkStatus();
  return PrintLatencies(connection, request, flags.repeat, interval);
}

}  // namespace hotrow::cli
