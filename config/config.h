// The config file (docs/configuration.md), as the option structs that its consumers own.

#pragma once

#include <cstddef>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "backends/device.h"
#include "base/log.h"
#include "engine/model/model_plan.h"
#include "lifecycle/background_tasks.h"
#include "server/server.h"

namespace hotrow {

struct Config {
  ServerOptions server;
  Device device;
  Uvm uvm = Uvm::kRegistered;
  std::optional<size_t> threads;  // Unset: one for each CPU that the process may use.
  LogLevel log_level = LogLevel::kInfo;
  Duration poll_interval = BackgroundOptions().poll_interval;
  std::vector<ModelOptions> models;
};

// Files are relative to `path`. A model's checkpoint may be missing, for ResolveModels().
absl::StatusOr<Config> ParseConfig(const std::string& text, const std::filesystem::path& path);
absl::StatusOr<Config> ReadConfig(const std::filesystem::path& path);

bool LooksLikeConfig(const std::filesystem::path& path);

// Applies the checkpoint on the command line, if not empty: it replaces that of the config's only
// model, or makes a model named after the file. Fails unless there are then models to serve, each
// with a checkpoint.
absl::Status ResolveModels(Config& config, const std::filesystem::path& checkpoint);

// Applies `VALUE` or `TABLE=VALUE` of the flag for the shared setting `key`.
absl::Status ApplySettingFlag(std::string_view key, std::string_view text, ModelOptions& model);

absl::StatusOr<size_t> ParseThreads(std::string_view text);

}  // namespace hotrow
