// Reloads the config when its text changes. Not thread-safe.

#pragma once

#include <functional>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "base/clock.h"
#include "base/log.h"
#include "lifecycle/backoff.h"
#include "lifecycle/config_status.h"
#include "lifecycle/version_manager.h"

namespace hotrow {

// What a running server takes from a changed config.
struct ConfigUpdate {
  ModelList models;
  LogLevel log_level = LogLevel::kInfo;
  std::vector<std::string>
      restart_keys;  // Those that differ from what the server was started with.
};

struct ConfigSource {
  std::function<absl::StatusOr<std::string>()> read;
  std::function<absl::StatusOr<ConfigUpdate>(const std::string& text)> parse;
};

class ConfigWatcher {
 public:
  // `text` is the config that the server was started with. The arguments that are given by
  // reference must outlive the watcher.
  ConfigWatcher(ConfigSource source, std::string text, VersionManager& manager, const Clock& clock,
                ConfigStatus& status)
      : source_(std::move(source)),
        manager_(manager),
        clock_(clock),
        status_(status),
        applied_(std::move(text)) {}

  // Applies the config if it has changed, and has read the same at two polls in a row. Otherwise a
  // file that is half written might be applied, and remove models. A config that is refused is
  // logged once, and is tried again with back-off, since the cause may lie in the files that it
  // names.
  void Poll(const LoadContext& context);

  // For SIGHUP. It waits neither for a second reading nor for the back-off, and always logs.
  void Reload(const LoadContext& context);

 private:
  using Text = absl::StatusOr<std::string>;

  struct Refusal {
    Text text;
    absl::Status reason;
    Backoff backoff;
  };

  void Try(const Text& text, const LoadContext& context);
  absl::Status Apply(const std::string& text, const LoadContext& context);

  const ConfigSource source_;
  VersionManager& manager_;
  const Clock& clock_;
  ConfigStatus& status_;
  std::string applied_;
  Text last_read_ = applied_;
  std::optional<Refusal> refusal_;
};

}  // namespace hotrow
