// The C++ client of a hotrow server, with blocking and asynchronous calls. A Client is thread-safe.
// Make one for each target and reuse it.

#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <future>
#include <memory>
#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "hotrow/channel.h"
#include "hotrow/v1/embeddings.pb.h"

namespace hotrow::client {

struct ClientOptions {
  ChannelOptions channel;
  // The time allowed for a call, including its retries.
  std::chrono::nanoseconds timeout = std::chrono::seconds(10);
};

// A failed call returns gRPC's status code, with a message that begins with the target and the name
// of that code.
class Client {
 public:
  // If unset, ClientOptions::timeout applies.
  using Timeout = std::optional<std::chrono::nanoseconds>;
  using Result = absl::StatusOr<v1::LookupResponse>;
  using ScoreResult = absl::StatusOr<v1::ScoreResponse>;

  // Creates a client. It fails only if the options are invalid; the server need not be up yet.
  static absl::StatusOr<Client> Connect(std::string target, const ClientOptions& options = {});

  Client(Client&&) noexcept;
  Client& operator=(Client&&) noexcept;

  // Waits for the calls in flight, so a callback must not destroy the client.
  ~Client();

  Result Lookup(const v1::LookupRequest& request, Timeout timeout = {}) const;

  // These start a lookup and return. They copy the request, so the caller need not keep it. `done`
  // is called once, on the one thread that runs all of this client's callbacks, so it should be
  // quick.
  void LookupAsync(const v1::LookupRequest& request, std::function<void(Result)> done,
                   Timeout timeout = {}) const;
  std::future<Result> LookupAsync(const v1::LookupRequest& request, Timeout timeout = {}) const;

  // These run the whole model, and otherwise behave as the lookups do.
  ScoreResult Score(const v1::ScoreRequest& request, Timeout timeout = {}) const;
  void ScoreAsync(const v1::ScoreRequest& request, std::function<void(ScoreResult)> done,
                  Timeout timeout = {}) const;
  std::future<ScoreResult> ScoreAsync(const v1::ScoreRequest& request, Timeout timeout = {}) const;

  // Waits until every replica and shard behind the target serves that version of the model with the
  // deltas up to `delta`. At the timeout it fails with DEADLINE_EXCEEDED, and says what it saw
  // last.
  absl::Status WaitFor(const std::string& model, uint64_t version, uint64_t delta,
                       std::chrono::nanoseconds timeout = std::chrono::minutes(1)) const;

  absl::StatusOr<v1::DescribeResponse> Describe(Timeout timeout = {}) const;
  absl::StatusOr<v1::StatsResponse> Stats(Timeout timeout = {}) const;

 private:
  class Connection;

  explicit Client(std::unique_ptr<Connection> connection);

  std::unique_ptr<Connection> connection_;
};

}  // namespace hotrow::client
