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
  std::vector<std::string> restart_keys;  // Changed since the start, but not applied.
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

  // Applies a change once two polls in a row have read the same text, so that a half-written file
  // is not applied. A config that is refused is logged once. It is tried again with back-off, since
  // the cause may lie in the files that it names, but models are not loaded again to meet the same
  // fault in those.
  void Poll(const LoadContext& context);

  // For SIGHUP. It waits neither for a second reading nor for the back-off, and always logs.
  void Reload(const LoadContext& context);

 private:
  using Text = absl::StatusOr<std::string>;

  struct Refusal {
    Text text;
    absl::Status reason;
    Backoff backoff;

    // Set if loading met a permanent fault: the state of the files that were to be loaded.
    std::optional<std::vector<FileStamp>> faulty_files;
  };

  void Try(const Text& text, const LoadContext& context);
  absl::Status Apply(const std::string& text, const LoadContext& context);
  absl::Status ApplyModels(const std::string& text, const ModelList& models,
                           const LoadContext& context);

  const ConfigSource source_;
  VersionManager& manager_;
  const Clock& clock_;
  ConfigStatus& status_;
  std::string applied_;
  Text last_read_ = applied_;
  std::optional<Refusal> refusal_;  // Of the text that was last tried.
};

}  // namespace hotrow
