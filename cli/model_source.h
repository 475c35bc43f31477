// The models that a command line names: by a checkpoint, a config, or both.

#pragma once

#include <filesystem>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "config/config.h"
#include "engine/model/model_plan.h"

namespace hotrow::cli {

struct ModelSource {
  // With `model`, the config's other models get none of the flags.
  absl::StatusOr<Config> Read(std::string_view model = {}) const;

  // `config`, or else the one that the exporter wrote beside the checkpoint in its folder.
  std::string ConfigPath() const;

  // These flags, as they were typed, each after a space.
  std::string Arguments() const;

  std::string checkpoint;
  std::string config;
  std::map<std::string, std::vector<std::string>> settings;  // By key: VALUE or TABLE=VALUE.
  std::vector<std::string> ignored;
};

// `name` may be empty if there is one model. Returns its position.
absl::StatusOr<size_t> ChooseModel(const Config& config, std::string_view name);

absl::StatusOr<std::vector<ModelPlan>> PlanModels(const Config& config);

// Whether `file` is the config, or any part of one of its models' checkpoints.
bool IsInput(const std::filesystem::path& file, const ModelSource& source, const Config& config);

}  // namespace hotrow::cli
