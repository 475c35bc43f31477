// hotrow synth: writes a model of random tables, and a config for it. The same flags give the same
// bytes on any machine.

#include <algorithm>
#include <array>
#include <cmath>
#include <filesystem>
#include <random>
#include <system_error>

#include "base/enum_names.h"
#include "base/status.h"
#include "base/system/file.h"
#include "base/text.h"
#include "cli/commands.h"
#include "cli/stop_signal.h"
#include "cli/terminal/progress.h"
#include "loadtest/workload/dlrm.h"
#include "tables/formats/checkpoint.h"
#include "tables/formats/safetensors.h"
#include "tables/row_codec.h"

namespace hotrow::cli {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kConfigName = "hotrow.yaml";

// For the first values of Precision.
constexpr std::array kDtypes = {"F32", "F16", "BF16"};

struct Shape {
  struct Table {
    std::string name;
    uint64_t rows;
    uint32_t expected_ids;
  };

  std::vector<Table> tables;
  uint32_t dim = 0;
  uint64_t rows = 0;  // In all.

  void Add(std::string name, uint64_t table_rows, uint32_t expected_ids = 1) {
    tables.push_back({std::move(name), table_rows, expected_ids});
    rows += table_rows;
  }
};

absl::StatusOr<Shape> ShapeOf(const SynthFlags& flags) {
  if (flags.shape.empty()) {
    Shape shape{.dim = static_cast<uint32_t>(flags.dim)};
    for (size_t t = 0; t < flags.tables; ++t) shape.Add(fmt::format("t{}", t), flags.rows);
    return shape;
  }
  if (Lowercase(flags.shape) != "dlrm")
    return InvalidArgument("--shape: {} is not dlrm", Quote(flags.shape));
  Shape shape{.dim = loadtest::kDlrmDim};
  for (const loadtest::DlrmTable& table : loadtest::kDlrmTables) {
    // With two digits, so that the tables keep their order when they are served by name.
    shape.Add(fmt::format("t{:02}", shape.tables.size()),
              std::max<uint64_t>(std::llround(static_cast<double>(table.rows) * flags.scale), 1),
              table.bag);
  }
  return shape;
}

// Uniform in [-1, 1). The standard's distributions differ between libraries; its engines do not.
void FillRandomly(std::span<float> values, std::mt19937_64& random) {
  for (float& value : values) value = static_cast<float>(random() >> 40) * 0x1p-23F - 1;
}

absl::Status WriteCheckpoint(const Shape& shape, Precision stored, uint64_t seed,
                             const fs::path& path) {
  const RowFormat format{stored, shape.dim};
  const uint64_t rows = shape.rows;
  const uint64_t bytes = rows * format.size();
  HOTROW_RETURN_IF_ERROR(CheckDiskSpace(path, bytes));

  std::vector<TensorSpec> tensors;
  tensors.reserve(shape.tables.size());
  for (const Shape::Table& table : shape.tables) {
    tensors.push_back({table.name, kDtypes[static_cast<size_t>(stored)], {table.rows, shape.dim}});
  }
  HOTROW_ASSIGN_OR_RETURN(const std::string header, SafetensorsHeader(tensors));
  const StopSignal stop;  // So that Ctrl-C leaves no partial file.
  HOTROW_ASSIGN_OR_RETURN(OutputFile file, OutputFile::Create(path));
  HOTROW_RETURN_IF_ERROR(file.Append(header));

  Progress progress("writing", path, bytes);
  std::mt19937_64 random(seed);
  std::vector<float> values(format.dim);
  const uint64_t rows_per_write = CeilDiv(kMiB, format.size());
  // Tensors have no padding, so each row overwrites that of the one before.
  std::vector<std::byte> buffer(rows_per_write * format.size() + format.stride());
  for (uint64_t first = 0; first < rows; first += rows_per_write) {
    if (stop.token().stop_requested()) return Cancelled("it was stopped");
    const uint64_t count = std::min(rows_per_write, rows - first);
    for (uint64_t i = 0; i < count; ++i) {
      FillRandomly(values, random);
      HOTROW_RETURN_IF_ERROR(EncodeRow(format, values, &buffer[i * format.size()]));
    }
    HOTROW_RETURN_IF_ERROR(file.Append(std::span(buffer).first(count * format.size())));
    progress.Advance(count * format.size());
  }
  return file.Commit();
}

absl::Status WriteConfig(const Shape& shape, Precision precision, const fs::path& path) {
  std::string text =
      fmt::format("models:\n  - name: synth\n    checkpoint: {}\n    tables:\n", kCheckpointFile);
  for (const Shape::Table& table : shape.tables) {
    text += fmt::format(
        "      - {{name: {}, precision: {}, pooling: sum{}}}\n", table.name, Name(precision),
        table.expected_ids > 1 ? fmt::format(", expected_ids: {}", table.expected_ids) : "");
  }
  HOTROW_ASSIGN_OR_RETURN(OutputFile file, OutputFile::Create(path));
  HOTROW_RETURN_IF_ERROR(file.Append(text));
  return file.Commit();
}

}  // namespace

absl::Status Synth(const SynthFlags& flags) {
  HOTROW_ASSIGN_OR_RETURN(const Precision precision,
                          WithContext("--precision", ParseEnum<Precision>(flags.precision)));
  const auto stored = ParseEnum<Precision>(flags.stored);
  if (!stored.ok() || static_cast<size_t>(*stored) >= kDtypes.size()) {
    return InvalidArgument("--stored: {} is not fp32, fp16 or bf16", Quote(flags.stored));
  }

  HOTROW_ASSIGN_OR_RETURN(const Shape shape, ShapeOf(flags));

  std::error_code error;
  fs::create_directories(flags.folder, error);
  if (error) return InvalidArgument("{}: {}", flags.folder, error.message());
  const fs::path checkpoint = fs::path(flags.folder) / kCheckpointFile;
  const fs::path config = fs::path(flags.folder) / kConfigName;
  for (const fs::path& path : {checkpoint, config}) {
    if (!flags.force && fs::exists(path, error)) {
      return FailedPrecondition("{} exists; pass --force to replace it", path.native());
    }
  }

  HOTROW_RETURN_IF_ERROR(WriteCheckpoint(shape, *stored, flags.seed, checkpoint));
  HOTROW_RETURN_IF_ERROR(WriteConfig(shape, precision, config));
  fmt::print("wrote {} ({}, {} x {} in all)\nserve it with: hotrow serve --config {}\n",
             Printable(checkpoint.native()), Plural(shape.tables.size(), "table"), shape.rows,
             shape.dim, ShellWord(config.native()));
  return absl::OkStatus();
}

}  // namespace hotrow::cli
