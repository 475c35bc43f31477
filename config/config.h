// Reads the config file, which docs/configuration.md describes, into each component's options.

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
  std::optional<size_t> threads;  // Unset means one for each CPU that the process may use.
  LogLevel log_level = LogLevel::kInfo;
  Duration poll_interval = BackgroundOptions().poll_interval;
  std::vector<ModelOptions> models;
  std::string default_model;
};

// Paths in the text are relative to the folder of `path`. A model may lack its checkpoint here,
// since ResolveModels() can supply it.
absl::StatusOr<Config> ParseConfig(const std::string& text, const std::filesystem::path& path);
absl::StatusOr<std::string> ReadConfigText(const std::filesystem::path& path);
absl::StatusOr<Config> ReadConfig(const std::filesystem::path& path);

bool LooksLikeConfig(const std::filesystem::path& path);

// Applies the checkpoint on the command line, if not empty: it replaces that of the config's only
// model, or makes a model named after the file. Fails unless there are then models to serve, each
// with a checkpoint.
absl::Status ResolveModels(Config& config, const std::filesystem::path& checkpoint);

// Applies the flag for the shared setting `key`, whose text is VALUE or TABLE=VALUE.
absl::Status ApplySettingFlag(std::string_view key, std::string_view text, ModelOptions& model);

absl::StatusOr<size_t> ParseThreads(std::string_view text);

}  // namespace hotrow
