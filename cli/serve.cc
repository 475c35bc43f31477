// hotrow serve: checks all that it can, listens, loads the models, and serves until a signal.

#include <csignal>
#include <cstdlib>
#include <list>
#include <thread>
#include <utility>

#include "backends/device.h"
#include "base/enum_names.h"
#include "base/log.h"
#include "base/pages.h"
#include "base/resources.h"
#include "base/status.h"
#include "cli/commands.h"
#include "cli/progress.h"
#include "cli/serve_checks.h"
#include "cli/stop_signal.h"
#include "engine/warm_start.h"
#include "server/grpc_setup.h"
#include "server/server.h"

namespace hotrow::cli {
namespace {

template <typename T, typename Parse>
absl::Status Override(std::string_view flag, const std::optional<std::string>& text, T& setting,
                      Parse parse) {
  if (!text) return absl::OkStatus();
  HOTROW_ASSIGN_OR_RETURN(setting, Within(flag, parse(*text)));
  return absl::OkStatus();
}

absl::StatusOr<Config> ConfigFor(const ServeFlags& flags) {
  if (flags.shard) return InvalidArgument("--shard: sharding is not supported yet");
  HOTROW_ASSIGN_OR_RETURN(Config config, flags.source.Read());
  ServerOptions& server = config.server;
  absl::Status status = Override("--listen", flags.listen, server.listen, ParseAddress);
  status.Update(
      Override("--metrics-listen", flags.metrics_listen, server.metrics_listen, ParseAddress));
  status.Update(Override("--device", flags.device, config.device, ParseDevice));
  status.Update(Override("--threads", flags.threads, config.threads, ParseThreads));
  status.Update(Override("--log-level", flags.log_level, config.log_level, ParseEnum<LogLevel>));
  HOTROW_RETURN_IF_ERROR(status);
  server.threads = config.threads.value_or(UsableCpus());
  return config;
}

absl::StatusOr<std::shared_ptr<const ModelVersion>> LoadWithProgress(ModelPlan plan,
                                                                     Backend& backend,
                                                                     LoadOptions options) {
  const uint64_t bytes = plan.table_bytes();
  std::optional<Progress> progress(std::in_place, "loading", plan.name, bytes);
  options.on_progress = [&](uint64_t more) { progress->Advance(more); };
  HOTROW_ASSIGN_OR_RETURN(auto version, LoadModel(std::move(plan), backend, options));
  const Duration elapsed = progress->elapsed();
  progress.reset();
  Log(LogLevel::kInfo, "model loaded",
      {{"model", version->name},
       {"tables", version->schema.tables().size()},
       {"bytes", bytes},
       {"seconds", fmt::format("{:.2f}", Seconds(elapsed))}});
  HOTROW_RETURN_IF_ERROR(RestoreHotRows(*version, backend, options.stop));
  return version;
}

void Drain(std::unique_ptr<Server> server, const ServerOptions& options,
           std::list<HotRowSaver>& savers) {
  Log(LogLevel::kInfo, "draining");
  // gRPC cannot abandon a write to a client that has frozen, so the limit is kept from outside.
  const auto watchdog = SystemClock().NewAlarm([] {
    Log(LogLevel::kWarning, "stopped at drain_timeout, with replies unsent or hot rows unsaved");
    std::_Exit(0);
  });
  watchdog->RingBy(SystemClock().Now() + options.drain_delay + options.drain_timeout +
                   std::chrono::seconds(3));
  {
    // Meanwhile, so that a client which holds up the drain does not cost the next start its cache.
    const std::jthread saving([&] {
      for (HotRowSaver& saver : savers) saver.Save();
    });
    server.reset();
  }
  Log(LogLevel::kInfo, "stopped");
}

}  // namespace

absl::Status Serve(const ServeFlags& flags) {
  std::signal(SIGPIPE, SIG_IGN);  // A closed log pipe must not end the server.
  HOTROW_ASSIGN_OR_RETURN(const Config config, ConfigFor(flags));
  SetLogLevel(config.log_level);
  const size_t threads = config.server.threads;

  HOTROW_ASSIGN_OR_RETURN(std::vector<ModelPlan> plans, PlanModels(config));
  StopSignal stop;
  HOTROW_ASSIGN_OR_RETURN(
      const auto backend,
      OpenBackend({.device = config.device, .uvm = config.uvm, .threads = threads}));
  HOTROW_RETURN_IF_ERROR(CheckPacked(flags.source, config, plans, *backend));
  HOTROW_RETURN_IF_ERROR(CheckCaches(flags.source, config, plans));
  HOTROW_RETURN_IF_ERROR(CheckMemory(plans, *backend));
  SetUpGrpc();
  std::vector<std::string> names;
  names.reserve(plans.size());
  for (const ModelPlan& plan : plans) names.push_back(plan.name);
  HOTROW_ASSIGN_OR_RETURN(auto server, Server::Start(config.server, names, *backend));
  Log(LogLevel::kInfo, "listening",
      {{"address", server->address().ToString()},
       {"metrics", server->metrics_address().ToString()},
       {"device", backend->Describe()},
       {"threads", threads},
       {"version", HOTROW_VERSION}});
  if (!HugePagesEnabled()) {
    Log(LogLevel::kWarning, "transparent huge pages are off, which slows lookups in large tables");
  }

  std::list<HotRowSaver> savers;
  for (ModelPlan& plan : plans) {
    const Duration save_interval = plan.cache.save_interval;
    auto version =
        LoadWithProgress(std::move(plan), *backend, {.threads = threads, .stop = stop.token()});
    if (stop.token().stop_requested()) break;
    HOTROW_RETURN_IF_ERROR(version.status());
    if ((*version)->state_file) savers.emplace_back(*version, save_interval, SystemClock());
    server->Publish(*std::move(version));
  }
  if (!stop.token().stop_requested()) Log(LogLevel::kInfo, "ready");

  stop.Await();
  Drain(std::move(server), config.server, savers);
  return absl::OkStatus();
}

}  // namespace hotrow::cli
