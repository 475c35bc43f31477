// The command line: every flag and its help. This is the only file that sees CLI11.

#include <cstdio>
#include <exception>

#include "CLI/CLI.hpp"
#include "base/status.h"
#include "base/text.h"
#include "cli/commands.h"
#include "tables/row_format.h"

namespace hotrow::cli {
namespace {

constexpr int kUsageError = 2;

CLI::Option* AddOption(CLI::App& command, const char* name, auto& value, const char* type,
                       const char* help) {
  return command.add_option(name, value, help)->type_name(type);
}

void AddModelSource(CLI::App& command, ModelSource& source) {
  command.add_option("checkpoint", source.checkpoint, "A .safetensors file, or an .index.json")
      ->type_name("FILE");
  command.add_option("--config", source.config, "A YAML config; see docs/configuration.md")
      ->type_name("FILE");
}

CLI::App* AddServe(CLI::App& app, ServeFlags& flags) {
  CLI::App* command = app.add_subcommand("serve", "Answer embedding lookups over gRPC");
  const auto add = [&](auto&&... option) { return AddOption(*command, option...); };
  AddModelSource(*command, flags.source);
  add("--listen", flags.listen, "HOST:PORT", "Where gRPC listens (127.0.0.1:50051)");
  add("--metrics-listen", flags.metrics_listen, "HOST:PORT", "Where /metrics is (127.0.0.1:9464)");
  add("--device", flags.device, "DEVICE", "auto, cpu, cuda[:N] or hip[:N] (auto)");
  add("--threads", flags.threads, "N", "Threads to load and serve on (the CPU limit)");
  add("--log-level", flags.log_level, "LEVEL", "debug, info, warning or error (info)");
  add("--shard", flags.shard, "N", "Not supported yet")->group("");
  command->footer(
      R"(Without a config, each embedding table in the checkpoint is served as it is stored,
under its own name. Flags override the config. SIGTERM finishes accepted requests.

Examples:
  hotrow serve model.safetensors
  hotrow serve --config hotrow.yaml --listen 0.0.0.0:50051)");
  return command;
}

CLI::App* AddLookup(CLI::App& app, LookupFlags& flags) {
  CLI::App* command = app.add_subcommand("lookup", "Ask a running server, and print the numbers");
  const auto add = [&](auto&&... option) { return AddOption(*command, option...); };
  add("features", flags.features, "FEATURE=IDS", "Without any, lists the server's features");
  add("--target", flags.target, "HOST:PORT", "The server")->capture_default_str();
  add("--model", flags.model, "NAME", "Needed if the server has several");
  add("--model-version", flags.model_version, "N", "Fail unless this version is loaded");
  add("--output", flags.outputs, "A,B", "A tensor to return; repeat for more")
      ->allow_extra_args(false);
  add("--dtype", flags.dtype, "TYPE", "float32, float16 or bfloat16")->capture_default_str();
  add("--timeout", flags.timeout, "TIME", "Each request's deadline")->capture_default_str();
  add("--columns", flags.columns, "N", "Numbers to print per row; 0 for all")
      ->capture_default_str();
  add("--repeat", flags.repeat, "N", "Send it N more times, and print the latency")
      ->check(CLI::Range(0, 10'000'000).description(""));
  add("--interval", flags.interval, "TIME", "The pause before each repeat")->capture_default_str();
  command->footer(R"(A comma separates ids, a slash separates bags, and ID:WEIGHT gives a weight.

Examples:
  hotrow lookup
  hotrow lookup clicked=1,2,3 genre=7           one sample
  hotrow lookup clicked=1,2/ genre=3/4          two samples; the second has no clicks
  hotrow lookup clicked=1:0.5,2:2 --columns 0   weighted, and printed in full)");
  return command;
}

CLI::App* AddInspect(CLI::App& app, ModelSource& source) {
  CLI::App* command = app.add_subcommand("inspect", "List the tables that serve would load");
  AddModelSource(*command, source);
  command->footer(R"(Checks the config and the checkpoint's header, and reads no rows.

Examples:
  hotrow inspect model.safetensors
  hotrow inspect --config hotrow.yaml)");
  return command;
}

CLI::App* AddPack(CLI::App& app, PackFlags& flags) {
  CLI::App* command = app.add_subcommand("pack", "Write a model's tables as they are served");
  AddModelSource(*command, flags.source);
  AddOption(*command, "-o,--output", flags.output, "FILE", "The .safetensors file to write")
      ->required();
  AddOption(*command, "--model", flags.model, "NAME", "Needed if the config has several");
  AddOption(*command, "--precision", flags.precision, "TYPE",
            "For the tables that the config gives none");
  command->add_flag("--force", flags.force, "Replace the output if it exists");
  command->footer(
      R"(The file carries its tables' settings, so it is served with no config and no conversion.
A CPU needs this for a quantised table whose placement is mapped or cached.

Examples:
  hotrow pack model.safetensors --precision int4 --output packed.safetensors
  hotrow pack --config hotrow.yaml --output packed.safetensors)");
  return command;
}

CLI::App* AddSynth(CLI::App& app, SynthFlags& flags) {
  CLI::App* command = app.add_subcommand("synth", "Write a random model and its config");
  const auto add = [&](auto&&... option) {
    return AddOption(*command, option...)->capture_default_str();
  };
  const auto up_to = [](int64_t most) { return CLI::Range(int64_t{1}, most).description(""); };
  add("folder", flags.folder, "DIR", "Gets model.safetensors and hotrow.yaml")->required();
  add("--tables", flags.tables, "N", "Tables, named t0, t1, ...")->check(up_to(10'000));
  add("--rows", flags.rows, "N", "Rows in each table")->check(up_to(10'000'000'000));
  add("--dim", flags.dim, "N", "Columns in each table")->check(up_to(kMaxDim));
  add("--precision", flags.precision, "TYPE", "To serve: fp32, fp16, bf16, fp8, int8, int4, int2");
  add("--stored", flags.stored, "TYPE", "In the checkpoint: fp32, fp16 or bf16");
  add("--seed", flags.seed, "N", "The same seed gives the same bytes");
  command->add_flag("--force", flags.force, "Replace files that exist");
  command->footer(R"(Example:
  hotrow synth demo --tables 8 --rows 1000000 --dim 128 --precision int4)");
  return command;
}

void Complain(std::string_view message) { fmt::print(stderr, "hotrow: {}\n", Printable(message)); }

int Main(int argc, char** argv) {
  CLI::App app("hotrow answers embedding lookups for recommendation models.", "hotrow");
  app.set_version_flag("--version", "hotrow " HOTROW_VERSION);
  app.require_subcommand(0, 1);

  ServeFlags serve;
  LookupFlags lookup;
  ModelSource inspect;
  PackFlags pack;
  SynthFlags synth;
  absl::Status status;
  AddServe(app, serve)->callback([&] { status = Serve(serve); });
  AddLookup(app, lookup)->callback([&] { status = Lookup(lookup); });
  AddInspect(app, inspect)->callback([&] { status = Inspect(inspect); });
  AddPack(app, pack)->callback([&] { status = Pack(pack); });
  AddSynth(app, synth)->callback([&] { status = Synth(synth); });

  try {
    app.parse(argc, argv);
  } catch (const CLI::Success& request) {  // For help, or the version.
    return app.exit(request);
  } catch (const CLI::ParseError& error) {
    Complain(fmt::format("{}; see --help", error.what()));
    return kUsageError;
  }
  if (app.get_subcommands().empty()) {
    fmt::print(stderr, "{}", app.help());
    return kUsageError;
  }
  if (status.ok() && std::fflush(stdout) != 0) status = DataLoss("cannot write to standard output");
  if (!status.ok()) Complain(Message(status));
  return status.ok() ? 0 : 1;
}

}  // namespace
}  // namespace hotrow::cli

int main(int argc, char** argv) {
  try {
    return hotrow::cli::Main(argc, argv);
  } catch (const std::exception& error) {  // Out of memory or threads, or a failed write.
    std::fprintf(stderr, "hotrow: %s\n", error.what());
    return 1;
  }
}
