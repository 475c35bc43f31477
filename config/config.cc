#include "config/config.h"

#include <algorithm>
#include <utility>

#include "base/file.h"
#include "base/text.h"
#include "base/units.h"
#include "config/yaml_reader.h"

namespace hotrow {
namespace {

using yaml::Each;
using yaml::Map;
using yaml::Parsed;
using yaml::Reader;
using yaml::Value;
using yaml::Word;

constexpr bool kRequired = true;
constexpr size_t kMaxConfigBytes = 16 * kMiB;
constexpr size_t kMaxThreads = 1024;

// These keep messages below Protobuf's limit of 2 GiB.
constexpr size_t kLargestRequestIds = 100'000'000;
constexpr size_t kLargestResponse = 2000 * kMiB;

absl::StatusOr<size_t> ParseCount(std::string_view text, size_t most) {
  std::string digits(text);
  std::erase(digits, '_');  // YAML's thousands separator.
  const auto count = ParseNumber<size_t>(digits);
  if (count && *count >= 1 && *count <= most) return *count;
  return InvalidArgument("{} is not a whole number from 1 to {}", Quote(text), most);
}

Reader Count(size_t& out, size_t most = kLargestRequestIds) {
  return Parsed(out, [most](std::string_view text) { return ParseCount(text, most); });
}

Reader Size(size_t& out, size_t most = 1024 * kGiB) {
  return Parsed(out, [most](std::string_view text) -> absl::StatusOr<size_t> {
    HOTROW_ASSIGN_OR_RETURN(const size_t bytes, ParseSize(text));
    if (bytes >= 1 && bytes <= most) return bytes;
    return InvalidArgument("{} is not a size from 1 B to {}", Quote(text), FormatSize(most));
  });
}

absl::StatusOr<Duration> ParseDurationOrOff(std::string_view text) {
  return Lowercase(text) == "off" ? Duration::max() : ParseDuration(text);
}

absl::StatusOr<std::string> ParseText(std::string_view text) {
  if (!text.empty() && Printable(text) == text) return std::string(text);
  return InvalidArgument("{} is empty, or is not printable UTF-8", Quote(text));
}

absl::StatusOr<cache::Size> ParseCacheSize(std::string_view text) {
  if (text = Trim(text); text.ends_with('%')) {
    const auto percent = ParseNumber<double>(Trim(text.substr(0, text.size() - 1)));
    if (percent && *percent > 0 && *percent <= 100) return cache::Size{.share = *percent / 100};
  } else if (const auto bytes = ParseSize(text); bytes.ok() && *bytes > 1) {
    return cache::Size{.bytes = *bytes};
  }
  return InvalidArgument("{} is neither a size, such as 2GiB, nor a share of up to 100%",
                         Quote(text));
}

absl::StatusOr<Duration> ParseInterval(std::string_view text) {
  HOTROW_ASSIGN_OR_RETURN(const Duration interval, ParseDuration(text));
  if (interval > Duration::zero()) return interval;
  return InvalidArgument("an interval cannot be 0");
}

absl::StatusOr<bool> ParseBool(std::string_view text) {
  if (const std::string word = Lowercase(text); word == "true" || word == "false") {
    return word == "true";
  }
  return InvalidArgument("{} is not true or false", Quote(text));
}

// A key of a later release, which is refused rather than ignored.
Reader NotYet() {
  return [](const Value& value) { return value.Error("this is not supported yet"); };
}

// A key of which only the first of `words` works so far.
Reader OnlyDefault(std::vector<std::string_view> words) {
  return yaml::Scalar([words = std::move(words)](std::string_view text) {
    const auto word = std::ranges::find(words, Lowercase(text));
    if (word == words.begin()) return absl::OkStatus();
    if (word == words.end()) {
      return InvalidArgument("unknown value {}; {}", Quote(text), Suggest(text, words));
    }
    return InvalidArgument("{} is not supported yet; only '{}' is", Quote(text), words[0]);
  });
}

// Reads a list into `items`, refusing two of one name.
template <typename T, typename Describe>
Reader NamedList(std::vector<T>& items, Describe describe) {
  return Each([&items, describe](const Value& value) -> absl::Status {
    T item;
    HOTROW_RETURN_IF_ERROR(describe(item, value)(value));
    if (std::ranges::count(items, item.name, &T::name) > 0) {
      return value.Error(fmt::format("the name {} is used twice", Quote(item.name)));
    }
    items.push_back(std::move(item));
    return absl::OkStatus();
  });
}

Reader Features(std::vector<std::string>& features) {
  return Each(yaml::Scalar([&features](std::string_view text) -> absl::Status {
    if (std::ranges::count(features, text) > 0) {
      return InvalidArgument("{} is listed twice", Quote(text));
    }
    HOTROW_ASSIGN_OR_RETURN(features.emplace_back(), ParseText(text));
    return absl::OkStatus();
  }));
}

Reader Table(TableOptions& table, const Value& where) {
  table.origin = where.Origin();
  return Map({
      {"name", Parsed(table.name, ParseText), kRequired},
      {"tensor", Parsed(table.tensor, ParseText)},
      {"features", Features(table.features)},
      {"pooling", Parsed(table.pooling, ParseEnum<Pooling>)},
      {"weights", Parsed(table.weights, ParseEnum<Weights>)},
      {"precision", Parsed(table.precision, ParseEnum<Precision>)},
      {"unknown_ids", Parsed(table.unknown_ids, ParseEnum<UnknownIds>)},
      {"placement", Parsed(table.placement, ParseEnum<Placement>)},
      {"id_map", OnlyDefault({"none", "modulo", "keys", "remap"})},
      {"id_tensor", NotYet()},
      {"sharding", OnlyDefault({"auto", "table", "row", "column", "replicated"})},
  });
}

Reader Cache(std::optional<cache::Options>& options) {
  return [&options](const Value& value) {
    cache::Options& cache = options.emplace();
    return Map({
        {"size", Parsed(cache.size, ParseCacheSize)},
        {"policy", Word(cache.policy)},
        {"state_file", Parsed(cache.state_file, ParseText)},
        {"save_interval", Parsed(cache.save_interval, ParseInterval)},
        {"reader", Word(cache.reader)},
        {"direct_io", Parsed(cache.direct_io, ParseBool)},
    })(value);
  };
}

Reader Model(ModelOptions& model, const Value& /*where*/) {
  return Map({
      {"name", Parsed(model.name, ParseText), kRequired},
      {"checkpoint", Parsed(model.checkpoint, ParseText)},
      {"tables", NamedList(model.tables, Table)},
      {"versions", NotYet()},
      {"cache", Cache(model.cache)},
  });
}

Reader Root(Config& config) {
  ServerOptions& server = config.server;
  BatchingOptions& batching = server.engine.batching;
  Limits& limits = server.engine.limits;
  return Map({
      {"listen", Parsed(server.listen, ParseAddress)},
      {"metrics_listen", Parsed(server.metrics_listen, ParseAddress)},
      {"device", Parsed(config.device, ParseDevice)},
      {"uvm", Word(config.uvm)},
      {"threads", Parsed(config.threads, ParseThreads)},
      {"batching", Map({
                       {"max_ids", Count(batching.max_ids)},
                       {"max_delay", Parsed(batching.max_delay, ParseDuration)},
                       {"max_output_size", Size(batching.max_output_size, kLargestResponse)},
                       {"max_queued_requests", Count(batching.max_queued_requests)},
                   })},
      {"limits", Map({
                     {"max_request_ids", Count(limits.max_request_ids)},
                     {"max_response_size", Size(limits.max_response_size, kLargestResponse)},
                     {"max_in_flight_size", Size(limits.max_in_flight_size)},
                 })},
      {"slow_request_log", Parsed(server.slow_request_log, ParseDurationOrOff)},
      {"log_level", Word(config.log_level)},
      {"drain_delay", Parsed(server.drain_delay, ParseDuration)},
      {"drain_timeout", Parsed(server.drain_timeout, ParseDuration)},
      {"shards", NotYet()},
      {"models", NamedList(config.models, Model)},
  });
}

std::string ModelNameFor(const std::filesystem::path& checkpoint) {
  std::string name = checkpoint.filename();
  for (const std::string_view suffix : {".json", ".index", ".safetensors"}) {
    if (name.ends_with(suffix)) name.resize(name.size() - suffix.size());
  }
  return name.empty() ? "model" : Printable(name);
}

}  // namespace

absl::StatusOr<Config> ParseConfig(const std::string& text, const std::filesystem::path& path) {
  Config config;
  HOTROW_RETURN_IF_ERROR(yaml::Read(text, path.native(), Root(config)));
  for (ModelOptions& model : config.models) {
    if (!model.checkpoint.empty()) model.checkpoint = path.parent_path() / model.checkpoint;
    if (model.cache && !model.cache->state_file.empty()) {
      model.cache->state_file = path.parent_path() / model.cache->state_file;
    }
  }
  return config;
}

absl::StatusOr<Config> ReadConfig(const std::filesystem::path& path) {
  HOTROW_ASSIGN_OR_RETURN(const std::string text, ReadFile(path, kMaxConfigBytes));
  return ParseConfig(text, path);
}

absl::Status ResolveModels(Config& config, const std::filesystem::path& checkpoint) {
  if (checkpoint.extension() == ".yaml" || checkpoint.extension() == ".yml") {
    return InvalidArgument("{} looks like a config; pass it with --config", checkpoint.native());
  }
  if (!checkpoint.empty()) {
    if (config.models.size() > 1) {
      return InvalidArgument("the config has {} models, so it is unclear which {} is for",
                             config.models.size(), checkpoint.native());
    }
    if (config.models.empty()) config.models.push_back({.name = ModelNameFor(checkpoint)});
    config.models[0].checkpoint = checkpoint;
  }
  if (config.models.empty()) {
    return InvalidArgument("there is no model: give a checkpoint, or a --config that lists models");
  }
  for (const ModelOptions& model : config.models) {
    if (model.checkpoint.empty()) {
      return InvalidArgument("model {} has no checkpoint, in the config or on the command line",
                             Quote(model.name));
    }
  }
  return absl::OkStatus();
}

absl::StatusOr<size_t> ParseThreads(std::string_view text) { return ParseCount(text, kMaxThreads); }

}  // namespace hotrow
