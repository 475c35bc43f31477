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
constexpr int kTargetMissed = 3;

// CLI11's own ranges let NaN through, and read -1 as a huge unsigned number.
CLI::Validator Between(double least, double most) {
  return {[=](const std::string& text) {
            const std::optional<double> number = ParseNumber<double>(text);
            if (number >= least && number <= most) return std::string();
            return fmt::format("{} is not a number from {} to {}", Quote(text), least, most);
          },
          ""};
}

CLI::Option* AddOption(CLI::App& command, const char* name, auto& value, const char* type,
                       const char* help) {
  // An empty value is usually a shell variable that was never set.
  const auto filled = [](const std::string& text) {
    return std::string(text.empty() ? "it is empty" : "");
  };
  return command.add_option(name, value, help)->type_name(type)->check(filled);
}

void AddModelSource(CLI::App& command, ModelSource& source) {
  command
      .add_option(
          "checkpoint", source.checkpoint,
          "A .safetensors, .index.json or .npy file, an exporter's folder, or a folder of versions")
      ->type_name("FILE");
  command.add_option("--config", source.config, "A YAML config; see docs/configuration.md")
      ->type_name("FILE");
  const auto add = [&](auto&&... option) {
    AddOption(command, option...)->group("Tables (each may be repeated)")->allow_extra_args(false);
  };
  auto& settings = source.settings;
  add("--pooling", settings["pooling"], "[TABLE=]MODE", "sum, mean or none; a state dict needs it");
  add("--weights", settings["weights"], "[TABLE=]USE", "optional, required or ignored");
  add("--precision", settings["precision"], "[TABLE=]TYPE",
      "fp32, fp16, bf16, fp8, int8, int4 or int2 (as stored)");
  add("--padding-id", settings["padding_id"], "[TABLE=]ID", "A bag's padding_idx");
  add("--unknown-ids", settings["unknown_ids"], "[TABLE=]USE",
      "error, zero, first_row or last_row");
  add("--placement", settings["placement"], "[TABLE=]WHERE", "resident, mapped or cached");
  add("--ignore", source.ignored, "KEY",
      "A tensor, module or metadata key with no bearing on lookups");
}

void AddTarget(CLI::App& command, std::string& target, std::string& model, uint64_t& version) {
  AddOption(command, "--target", target, "HOST:PORT", "The server")->capture_default_str();
  AddOption(command, "--model", model, "NAME", "Needed if the server has several");
  AddOption(command, "--model-version", version, "N", "Fail unless this version is loaded");
}

void AddTls(CLI::App& command, TlsFlags& tls) {
  const auto add = [&](auto&&... option) { return AddOption(command, option...)->group("TLS"); };
  const auto add_file = [&](const char* name, std::filesystem::path& file, const char* help) {
    const auto set = [&file](const std::string& text) { file = text; };
    command.add_option_function<std::string>(name, set, help)
        ->type_name("FILE")
        ->check(CLI::ExistingFile.description(""))
        ->group("TLS");
  };
  command.add_flag("--tls", tls.on, "Use TLS; each of the next flags implies it")->group("TLS");
  add_file("--tls-ca", tls.files.ca, "Verifies the server (the system's authorities)");
  add_file("--tls-cert", tls.files.certificate, "This client's certificate, for mutual TLS");
  add_file("--tls-key", tls.files.key, "Its private key");
  add("--tls-name", tls.files.name, "NAME", "Expected in the server's certificate (its host)");
}

CLI::App* AddServe(CLI::App& app, ServeFlags& flags) {
  CLI::App* command = app.add_subcommand("serve", "Answer embedding lookups over gRPC");
  const auto add = [&](auto&&... option) { return AddOption(*command, option...); };
  AddModelSource(*command, flags.source);
  add("--listen", flags.listen, "HOST:PORT", "Where gRPC listens (127.0.0.1:50051)");
  add("--metrics-listen", flags.metrics_listen, "HOST:PORT", "Where /metrics is (127.0.0.1:9464)");
  add("--health-listen", flags.health_listen, "HOST:PORT", "A plaintext port for health probes");
  add("--device", flags.device, "DEVICE", "auto, cpu, cuda[:0,1] or hip[:0,1] (auto)");
  add("--threads", flags.threads, "N", "Threads to load and serve on (the CPU limit)");
  add("--log-level", flags.log_level, "LEVEL", "debug, info, warning or error (info)");
  add("--shard", flags.shard, "N", "Which of the config's shards this is, from 0")
      ->check(Between(0, kMaxShards - 1));
  command->footer(
      R"(Without a config, each embedding table in the checkpoint is served as it is stored,
under its own name. Flags override the config. SIGTERM finishes accepted requests,
and SIGHUP looks for new versions and deltas at once.

Examples:
  hotrow serve ranker                 a folder that the Python exporter wrote
  hotrow serve state_dict.safetensors --pooling sum --pooling history=mean
  hotrow serve --config hotrow.yaml --listen 0.0.0.0:50051)");
  return command;
}

CLI::App* AddLookup(CLI::App& app, LookupFlags& flags) {
  CLI::App* command = app.add_subcommand("lookup", "Ask a running server, and print the numbers");
  const auto add = [&](auto&&... option) { return AddOption(*command, option...); };
  add("features", flags.features, "FEATURE=IDS", "Without any, lists the server's features");
  AddTarget(*command, flags.target, flags.model, flags.model_version);
  AddTls(*command, flags.tls);
  add("--output", flags.outputs, "A,B", "A tensor to return; repeat for more")
      ->allow_extra_args(false);
  add("--dtype", flags.dtype, "TYPE", "float32, float16 or bfloat16")->capture_default_str();
  add("--timeout", flags.timeout, "TIME", "Each request's deadline")->capture_default_str();
  add("--columns", flags.columns, "N", "Numbers to print per row; 0 for all")
      ->capture_default_str();
  add("--repeat", flags.repeat, "N", "Send it N more times, and print the latency")
      ->check(Between(0, 1e7));
  add("--interval", flags.interval, "TIME", "The pause before each repeat")->capture_default_str();
  command->footer(R"(A comma separates ids, a slash separates bags, and ID:WEIGHT gives a weight.

Examples:
  hotrow lookup
  hotrow lookup clicked=1,2,3 genre=7           one sample
  hotrow lookup clicked=1,2/ genre=3/4          two samples; the second has no clicks
  hotrow lookup clicked=1:0.5,2:2 --columns 0   weighted, and printed in full)");
  return command;
}

void AddWorkload(CLI::App& command, LoadTestFlags& flags) {
  const auto add = [&](auto&&... option) {
    return AddOption(command, option...)->group("Requests");
  };
  const auto add_number = [&](auto&&... option) { return add(option...)->capture_default_str(); };
  loadtest::WorkloadOptions& workload = flags.workload;
  CLI::Option* score =
      command.add_flag("--score", workload.score, "Send scores, with made-up dense inputs")
          ->group("Requests");
  add("--dense-shape", workload.dense_shapes, "NAME=SIZE,...",
      "Each a number, samples or FEATURE.ids; repeat for more")
      ->allow_extra_args(false)
      ->needs(score);
  add("--workload", flags.kind, "KIND",
      "zipf (the default), uniform, drift, candidates, dlrm or trace");
  add("--features", workload.features, "A,B", "The features to ask for (all)")
      ->delimiter(',')
      ->excludes(score);
  add_number("--samples", workload.samples, "N", "Samples, or candidates, in a request")
      ->check(Between(1, 1e7));
  add_number("--bag", workload.bag, "N", "Ids in a bag")->check(Between(0, 1e7));
  add_number("--skew", workload.skew, "X", "Zipf's exponent")->check(Between(0, 10));
  add_number("--drift-interval", workload.drift_interval, "N",
             "For drift: ids between new hot rows")
      ->check(Between(1, 1e15));
  add("--user-features", workload.user_features, "A,B", "For candidates (the first half)")
      ->delimiter(',');
  command.add_flag("--weighted", workload.weighted, "Send a weight with each id")
      ->group("Requests");
  add_number("--dtype", flags.dtype, "TYPE", "float32, float16 or bfloat16")->excludes(score);
  add_number("--seed", workload.seed, "N", "The same seed gives the same requests");
  CLI::Option* trace =
      add("--trace", workload.trace.file, "FILE", "Replay CSV, TSV or :: records, plain or .gz");
  add("--columns", workload.trace.columns, "FEATURE=COLUMN,...",
      "By heading or from 1; or one for each feature, as in 15-40")
      ->delimiter(',')
      ->needs(trace);
  add("--hex", workload.trace.hex_columns, "COLUMNS", "Those whose ids are hex, as in 3,15-40")
      ->delimiter(',')
      ->needs(trace);
  add("--time-column", workload.trace.time_column, "COLUMN", "Sort the records by it")
      ->needs(trace);
  command.add_flag("--wrap-ids", workload.trace.wrap_ids, "Take ids modulo the table's rows")
      ->group("Requests")
      ->needs(trace);
}

void AddLoad(CLI::App& command, LoadTestFlags& flags) {
  const auto add = [&](auto&&... option) { return AddOption(command, option...)->group("Load"); };
  const auto add_number = [&](auto&&... option) { return add(option...)->capture_default_str(); };
  loadtest::GeneratorOptions& generator = flags.generator;
  add_number("--duration", flags.duration, "TIME", "How long each load is measured");
  add_number("--warm-up", flags.warm_up, "TIME", "How long it runs before that");
  add("--concurrency", flags.concurrency, "N,...",
      "Requests in flight (8); with --rate, a cap on them (1024)")
      ->delimiter(',')
      ->check(Between(1, 1e5));
  CLI::Option* rate = add("--rate", flags.rates, "N,...", "Requests a second, as Poisson arrivals")
                          ->delimiter(',')
                          ->check(Between(0.001, 1e8));
  command.add_flag("--find-rate", flags.find_rate, "Find the highest rate that holds --max-p99")
      ->group("Load")
      ->excludes(rate);
  add_number("--connections", generator.connections, "N", "To each server")->check(Between(1, 1e4));
  add_number("--threads", generator.threads, "N", "That generate load")->check(Between(1, 1024));
  add("--reuse", generator.reuse, "N", "Make N requests a thread, and repeat them")
      ->check(Between(0, 1e7));
  add_number("--timeout", flags.timeout, "TIME", "Each request's deadline");
}

CLI::App* AddLoadTest(CLI::App& app, LoadTestFlags& flags) {
  CLI::App* command =
      app.add_subcommand("loadtest", "Put load on a running server, and measure it");
  AddTarget(*command, flags.generator.target, flags.model, flags.workload.model_version);
  AddLoad(*command, flags);
  AddWorkload(*command, flags);
  AddTls(*command, flags.tls);
  const auto add = [&](auto&&... option) {
    return AddOption(*command, option...)->group("Results");
  };
  CLI::Option* verify = add("--verify", flags.checkpoint, "CHECKPOINT",
                            "Check answers against it, or against a config's model");
  command
      ->add_flag("--verify-scores", flags.verify_scores,
                 "Check that requests score the same when sent alone")
      ->group("Results")
      ->needs("--score");
  add("--verify-samples", flags.verify_samples, "N",
      "The most replies to check for each load (100)")
      ->check(Between(1, 1e7));
  add("--verify-lag", flags.verify_lag, "TIME",
      "How long the server may take to catch up with its folder")
      ->capture_default_str()
      ->needs(verify);
  command->get_option("--find-rate")
      ->needs(add("--max-p99", flags.max_p99, "TIME", "Fail if p99 is longer"));
  add("--min-throughput", flags.min_throughput, "N", "Fail if fewer succeed in a second")
      ->check(Between(0, 1e9));
  add("--max-errors", flags.max_errors, "SHARE", "Fail if more fail: 0, or such as 0.1%");
  add("--json", flags.json, "FILE", "Write the results there; - is standard output");
  add("--html", flags.html, "FILE", "Write a page with the latency-throughput curve");
  command->footer(
      R"(It exits with 3 if a target is missed, verifying finds a fault or no request succeeds.

Examples:
  hotrow loadtest --target 127.0.0.1:50051 --duration 10s --json result.json
  hotrow loadtest --rate 1000,2000,4000 --verify model.safetensors --html report.html
  hotrow loadtest --workload dlrm --samples 200 --find-rate --max-p99 20ms
  hotrow loadtest --score --workload candidates --samples 200 --verify-scores
  hotrow loadtest --trace ratings.dat --columns user=1,movie=2 --time-column 4
  hotrow loadtest --trace criteo.tsv.gz --hex 15-40 --wrap-ids)");
  return command;
}

CLI::App* AddInspect(CLI::App& app, InspectFlags& flags) {
  CLI::App* command = app.add_subcommand("inspect", "List the tables that serve would load");
  AddModelSource(*command, flags.source);
  AddOption(*command, "--device", flags.device, "DEVICE",
            "To plan for, such as cuda:0,1; it is not opened");
  command->add_flag("--precisions", flags.precisions,
                    "Measure each table's bytes and error at each precision");
  command->footer(
      R"(Checks the config and the checkpoint's header. Only --precisions reads the rows.
ERROR is relative to the table's values, MAX DIFF is the largest change in one value, and
WORST ERROR is that of the row that changes most for its size. See docs/precision.md.

Examples:
  hotrow inspect model.safetensors
  hotrow inspect model.safetensors --precisions
  hotrow inspect --config hotrow.yaml)");
  return command;
}

CLI::App* AddPack(CLI::App& app, PackFlags& flags) {
  CLI::App* command = app.add_subcommand("pack", "Write a model's tables as they are served");
  AddModelSource(*command, flags.source);
  CLI::Option* output = AddOption(*command, "-o,--output", flags.output, "FILE",
                                  "The .safetensors file to write, or a folder to publish it in");
  command
      ->add_flag("--fold", flags.fold,
                 "Fold the deltas, as when --output is the model's own folder")
      ->excludes(output);
  command->add_flag("--prune", flags.prune,
                    "After folding, remove the deltas in the previous snapshot");
  AddOption(*command, "--model", flags.model, "NAME", "Needed if the config has several");
  AddOption(*command, "--model-version", flags.model_version, "N",
            "Of a folder of versions (the newest, or to fold, those served)");
  command->add_flag("--force", flags.force, "Replace the output if it exists");
  command->footer(
      R"(The file carries its tables' settings, so it is served with no config and no conversion.
A CPU needs this for a quantised table whose placement is mapped or cached.
It prints the error of the rows that it converts, as inspect --precisions does.

Examples:
  hotrow pack model.safetensors --precision int4 --output packed.safetensors
  hotrow pack --config hotrow.yaml --output packed.safetensors
  hotrow pack --config hotrow.yaml --fold --prune)");
  return command;
}

CLI::App* AddSynth(CLI::App& app, SynthFlags& flags) {
  CLI::App* command = app.add_subcommand("synth", "Write a random model and its config");
  const auto add = [&](auto&&... option) {
    return AddOption(*command, option...)->capture_default_str();
  };

  add("folder", flags.folder, "DIR", "Gets model.safetensors and hotrow.yaml")->required();
  CLI::Option* shape = add("--shape", flags.shape, "SHAPE", "dlrm: the tables of MLPerf's DLRM-v2");
  add("--scale", flags.scale, "X", "For dlrm: the share of its 204 million rows")
      ->check(Between(1e-9, 100))
      ->needs(shape);
  add("--tables", flags.tables, "N", "Tables, named t0, t1, ...")
      ->check(Between(1, 1e4))
      ->excludes(shape);
  add("--rows", flags.rows, "N", "Rows in each table")->check(Between(1, 1e10))->excludes(shape);
  add("--dim", flags.dim, "N", "Columns in each table")
      ->check(Between(1, kMaxDim))
      ->excludes(shape);
  add("--precision", flags.precision, "TYPE", "To serve: fp32, fp16, bf16, fp8, int8, int4, int2");
  add("--stored", flags.stored, "TYPE", "In the checkpoint: fp32, fp16 or bf16");
  add("--seed", flags.seed, "N", "The same seed gives the same bytes");
  command->add_flag("--force", flags.force, "Replace files that exist");
  command->footer(R"(Examples:
  hotrow synth demo --tables 8 --rows 1000000 --dim 128 --precision int4
  hotrow synth dlrm --shape dlrm --scale 0.05 --stored fp16)");
  return command;
}

void Complain(std::string_view message) { fmt::print(stderr, "hotrow: {}\n", Printable(message)); }

// Recent releases of CLI11 would wrap the examples' lines, and drop their indentation.
void KeepFootersAsWritten(auto& formatter) {
  if constexpr (requires { formatter.enable_footer_formatting(false); })
    formatter.enable_footer_formatting(false);
}

int Main(int argc, char** argv) {
  CLI::App app("hotrow answers embedding lookups for recommendation models.", "hotrow");
  app.set_version_flag("--version", "hotrow " HOTROW_VERSION);
  app.require_subcommand(0, 1);
  KeepFootersAsWritten(*app.get_formatter());

  ServeFlags serve;
  LookupFlags lookup;
  LoadTestFlags load_test;
  InspectFlags inspect;
  PackFlags pack;
  SynthFlags synth;
  absl::Status status;
  AddServe(app, serve)->callback([&] { status = Serve(serve); });
  AddLookup(app, lookup)->callback([&] { status = Lookup(lookup); });
  AddLoadTest(app, load_test)->callback([&] { status = LoadTest(load_test); });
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
  if (status.ok()) return 0;
  std::fflush(stdout);
  Complain(Message(status));
  return absl::IsAborted(status) ? kTargetMissed : 1;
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
