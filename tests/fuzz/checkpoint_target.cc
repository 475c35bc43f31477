// The input is a Role, a Form, a table's settings as TakeSettings() reads them, and a file. The
// product only reads, so the names in an index can do no harm.

#include <algorithm>
#include <array>
#include <optional>
#include <set>

#include "base/enum_names.h"
#include "base/units.h"
#include "engine/model/model_plan.h"
#include "tables/formats/delta_reader.h"
#include "tables/formats/npy.h"
#include "tables/id_map.h"
#include "tables/keys/slice_keys.h"
#include "tables/row_codec.h"
#include "tests/fuzz/target.h"
#include "tests/support/files.h"
#include "tests/support/matchers.h"

namespace hotrow::test {
namespace {

using namespace std::string_literals;

// What the file is used as.
enum Role : uint8_t { kAllTables, kOneTable, kIndex, kIdsFile, kDelta, kRoles };

// How the file is made. Blind changes seldom keep its lengths and offsets in agreement, so the
// later forms work those out, and let the fuzzer get past their checks.
enum Form : uint8_t {
  kAsIs,
  kJson,    // A safetensors header without its length, a NUL, and the data.
  kListed,  // A line "NAME DTYPE EXTENT..." for each tensor, a NUL, and data to repeat in each.
  kNpy,     // A .npy header, a NUL, and the data.
  kForms,
};

constexpr size_t kMaxListedBytes = 64 * kKiB;

absl::StatusOr<std::string> ListedFile(std::string_view list, std::string_view data) {
  std::vector<TestTensor> tensors;
  size_t total = 0;
  while (!list.empty()) {
    std::string_view line = TakeUntil(list, '\n');
    auto& [spec, bytes] = tensors.emplace_back();
    spec.name = Printable(TakeUntil(line, ' '));
    spec.dtype = TakeUntil(line, ' ');
    while (!line.empty())
      spec.shape.push_back(ParseNumber<uint64_t>(TakeUntil(line, ' ')).value_or(1));
    HOTROW_ASSIGN_OR_RETURN(const uint64_t size, spec.CountBytes());
    total += size;
    if (total > kMaxListedBytes) return ResourceExhausted("too slow to fuzz");
    while (!data.empty() && bytes.size() < size) bytes += bytes.empty() ? data : bytes;
    bytes.resize(size);
  }
  return Safetensors(tensors);
}

absl::StatusOr<std::string> FileIn(Form form, std::string_view input) {
  if (form == kAsIs) return std::string(input);
  const std::string_view header = TakeUntil(input, '\0');
  if (form == kListed) return ListedFile(header, input);
  const std::string length = BytesOf(std::vector<uint64_t>{header.size()});
  const std::string start =
      form == kJson ? length : std::string(kNpyMagic) + "\2\0"s + length.substr(0, 4);
  return fmt::format("{}{}{}", start, header, input);
}

// The choice 0 leaves it unset.
template <NamedEnum Enum>
std::optional<Enum> TakeSetting(std::string_view& input) {
  const size_t choice = TakeChoice(input, NamesOf(Enum{}).size() + 1);
  return choice == 0 ? std::nullopt : std::optional(static_cast<Enum>(choice - 1));
}

template <NamedEnum Enum>
uint8_t ChoiceOf(std::optional<Enum> setting) {
  return setting ? static_cast<uint8_t>(static_cast<int>(*setting) + 1) : 0;
}

TableOptions TakeSettings(std::string_view& input) {
  TableOptions table{.name = "t"};
  table.precision = TakeSetting<Precision>(input);
  table.settings.id_map = TakeSetting<IdMapping>(input);
  const auto layout = TakeSetting<ForeignLayout>(input);
  const Precision stored = TakeSetting<Precision>(input).value_or(Precision::kInt8);
  const size_t dim = TakeChoice(input, 256);
  if (layout) table.stored = {*layout, stored, dim};
  return table;
}

std::string FileSeed(Role role, Form form, std::string_view file, const TableOptions& table = {}) {
  const ForeignFormat stored = table.stored.value_or(ForeignFormat());
  return Seed({role, form, ChoiceOf(table.precision), ChoiceOf(table.settings.id_map),
               ChoiceOf(table.stored ? std::optional(stored.layout) : std::nullopt),
               ChoiceOf(std::optional(stored.precision)), static_cast<uint8_t>(stored.dim)},
              file);
}

// Holds the sound files that the fuzzed one may refer to, or be referred to by.
struct CheckpointFolder : TempDir {
  StoredTensor Tensor(std::string_view name) const {
    return *std::ranges::find(tensors, name, &StoredTensor::name);
  }

  const std::filesystem::path table =
      Write("a", Safetensors({CountingMatrix("t", 4, 3),
                              {{"ids", "I64", {4}}, BytesOf(std::vector<int64_t>{3, 2, 0, 1})}}));
  const std::vector<StoredTensor> tensors = Must(ReadSafetensors(table)).tensors;
  const std::filesystem::path other = Write("b/c", Safetensors({CountingMatrix("u")}));
};

absl::StatusOr<std::vector<std::byte>> AllRows(const TableSource& table) {
  std::vector<std::byte> rows(table.bytes());
  HOTROW_RETURN_IF_ERROR(table.Read({0, table.rows()}, rows.data()));
  if (const auto range = table.FileRange(); range.ok()) {
    Require(range->offset + range->bytes <= table.tensor().file->size(), "rows are in their file");
  }
  return rows;
}

// Reads it whole, and as a shard would.
absl::Status CheckRows(const TableSource& table) {
  HOTROW_ASSIGN_OR_RETURN(const std::vector<std::byte> whole, AllRows(table));
  const RowFormat format = table.format();
  Slice slice = table.slice();
  if (slice.rows > 1) slice = slice.RowPart(1, 2);
  if (slice.columns > 2) slice = slice.ColumnPart(1, 2);
  const TableSource part = table.Sliced(slice);
  const std::vector<std::byte> rows = Must(AllRows(part));
  const size_t stride = part.format().stride();
  std::vector<std::byte> expected(rows.size());
  for (uint64_t i = 0; i < slice.rows; ++i) {
    CopyColumns(format, &whole[slice.RowAt(i) * format.stride()], slice.first_column, slice.columns,
                &expected[i * stride]);
  }
  // Padding is the file's own where a slice is read straight from it.
  const bool is_whole = slice == table.slice();
  Require(is_whole || rows == expected, "a slice has the table's values");
  return absl::OkStatus();
}

absl::Status CheckIdMap(const TableSource& table) {
  HOTROW_ASSIGN_OR_RETURN(const IdMap map, IdMap::Load(table.found()));
  const auto rows = static_cast<int64_t>(table.rows());
  if (map.is_keyed()) {
    TableSource slice = table;
    HOTROW_ASSIGN_OR_RETURN(const auto keys, SliceKeys::Load(slice, map, false));
    keys->ForEach([&](int64_t key, int64_t row) {
      Require(row >= 0 && row < rows && keys->map().Find(key) == row, "a listed key has a row");
    });
    return absl::OkStatus();
  }
  map.ForEach([&](int64_t id, int64_t row) {
    Require(row >= 0 && row < rows && map.RowOf(id) == row, "a listed id has a row");
  });
  for (const int64_t row :
       map.RowsOf(std::array<int64_t, 5>{INT64_MIN, -2, 0, rows, INT64_MAX}, IdType::kSigned)) {
    Require(row >= IdMap::kUnknown && row < rows, "no id leads outside the table");
  }
  return absl::OkStatus();
}

absl::Status CheckModel(const ModelOptions& options) {
  HOTROW_ASSIGN_OR_RETURN(ModelPlan plan, PlanModel(options));
  HOTROW_RETURN_IF_ERROR(plan.Calibrate({}));
  for (const TableSource& table : plan.sources) {
    HOTROW_RETURN_IF_ERROR(CheckIdMap(table));
    HOTROW_RETURN_IF_ERROR(CheckRows(table));
  }
  return absl::OkStatus();
}

// The table "t" has 4 rows of 3 columns, and "u" is not served.
absl::Status CheckDelta(const CheckpointFolder& folder, const std::filesystem::path& path,
                        const TableOptions& table) {
  FoundTable found{
      "t", folder.Tensor("t"), {.id_map = table.settings.id_map.value_or(IdMapping::kNone)}};
  if (NeedsTensor(found.settings.id_map)) found.ids = folder.Tensor("ids");
  const IdMap map = Must(IdMap::Load(found));
  const RowFormat format{table.precision.value_or(Precision::kFp32), 3};
  const std::vector<DeltaTarget> targets = {{"t", format, &map}, {"u", format}};
  HOTROW_ASSIGN_OR_RETURN(const auto file, InputFile::Open(path));
  HOTROW_ASSIGN_OR_RETURN(const DeltaFile delta, DeltaFile::Check(1, file, {}));
  std::set<int64_t> changed;
  const auto counts = ReadDelta(delta, targets, [&](const DeltaPiece& piece) {
    Require(piece.target == 0 &&
                piece.data.size() == (piece.deletes ? 0 : piece.ids.size() * format.stride()),
            "a delta has whole rows");
    for (const int64_t row : piece.ids)
      Require(
          (map.is_keyed() ? row != kPadding : row >= 0 && row < 4) && changed.insert(row).second,
          "its rows are the table's, once each");
    return absl::OkStatus();
  });
  Require(counts.ok(), "a delta that is whole can be applied");
  return absl::OkStatus();
}

absl::Status FeedCheckpoint(std::string_view input) {
  static const CheckpointFolder folder;
  const auto role = static_cast<Role>(TakeChoice(input, kRoles));
  const auto form = static_cast<Form>(TakeChoice(input, kForms));
  TableOptions table = TakeSettings(input);
  HOTROW_ASSIGN_OR_RETURN(const std::string bytes, FileIn(form, input));
  const std::filesystem::path file = folder.Write(role == kIndex ? "t.json" : "t.npy", bytes);
  if (role == kDelta) return CheckDelta(folder, file, table);

  ModelOptions model{"m", role == kIdsFile ? folder.table : file};
  model.defaults = {.settings = {.pooling = Pooling::kSum}, .precision = table.precision};
  if (role == kIdsFile) model.ignored = {"ids"};
  if (table.settings.id_map && NeedsTensor(*table.settings.id_map))
    table.id_tensor = role == kIdsFile ? "t.npy" : "ids";
  if (role == kOneTable || role == kIdsFile) model.tables = {table};
  return CheckModel(model);
}

std::vector<std::string> CheckpointSeeds() {
  using enum ForeignLayout;
  using enum Precision;
  const std::string floats = "\0"s + BytesOf(std::vector{1.0F, -2.0F, 0.5F, 4.0F});
  const std::string ids = "\0"s + BytesOf(std::vector<int64_t>{2, 0, 3, 1});
  const auto npy = [](const char* descr, const char* order, const char* shape) {
    return fmt::format("{{'descr': '{}', 'fortran_order': {}, 'shape': ({}), }}\n", descr, order,
                       shape);
  };
  const std::string packed =
      R"({"__metadata__":{"hotrow.format":"1","hotrow.tables":"[{\"name\":\"t\",\"source\":\"w\",)"
      R"(\"precision\":\"int4\",\"dim\":6,\"features\":[\"a\",\"b\"],\"pooling\":\"mean\",)"
      R"(\"weights\":\"optional\",\"unknown_ids\":\"zero\",\"placement\":\"resident\",)"
      R"(\"sharding\":\"row\",\"expected_ids\":2.5,\"id_map\":\"remap\"}]"},)"
      R"("t.ids":{"dtype":"I64","shape":[2],"data_offsets":[16,32]},)"
      R"("t.rows":{"dtype":"U8","shape":[2,8],"data_offsets":[0,16]}})" +
      floats + BytesOf(std::vector<int64_t>{1, kPadding});
  return {
      FileSeed(kAllTables, kAsIs, Safetensors({CountingMatrix("t.weight", 2, 3)})),
      FileSeed(kAllTables, kJson, packed),
      FileSeed(kOneTable, kJson, packed, {.precision = kFp16}),
      FileSeed(
          kAllTables, kListed,
          "a.embedding_bags.t.weight F16 3 5\nb.embeddings.t.weight BF16 2 2\nc F32 1" + floats,
          {.precision = kInt4}),
      FileSeed(kAllTables, kListed, "t F64 2 9" + floats, {.precision = kFp8}),
      FileSeed(kAllTables, kNpy, npy("<f4", "False", "2, 2") + floats),
      FileSeed(kOneTable, kNpy, npy(">f2", "True", "2L, 4L") + floats,
               {.settings = {.id_map = IdMapping::kModulo}}),
      FileSeed(kOneTable, kListed, "t U8 2 16" + floats, {.stored = {{kTbe, kInt4, 9}}}),
      FileSeed(kOneTable, kListed, "t U8 2 16" + floats, {.stored = {{kTbe, kFp16, 7}}}),
      FileSeed(kOneTable, kListed, "t U8 2 8" + floats, {.stored = {{kFused, kInt2}}}),
      FileSeed(kOneTable, kListed, "t U8 2 12" + floats,
               {.precision = kBf16, .stored = {{kFusedFp32, kInt8}}}),
      FileSeed(kOneTable, kListed, "t U8 3 4\nt_qscale F16 3\nt_qbias F16 3 1" + floats,
               {.stored = {{kSplit, kInt8}}}),
      FileSeed(kOneTable, kListed, "t F32 4 1\nids I64 4" + ids,
               {.settings = {.id_map = IdMapping::kKeys}}),
      FileSeed(kOneTable, kListed, "t F32 4 1\nids I32 7" + ids,
               {.settings = {.id_map = IdMapping::kRemap}}),
      FileSeed(kIdsFile, kNpy, npy("<u8", "False", "4,") + ids,
               {.settings = {.id_map = IdMapping::kKeys}}),
      FileSeed(kIndex, kAsIs, R"({"metadata":{},"weight_map":{"t":"a","u":"./b/c"}})"),
      FileSeed(kDelta, kAsIs, Safetensors(SetRows("t", {1, 3, 1}, 3, 0.5F)), {.precision = kInt8}),
      FileSeed(kDelta, kListed, "t.ids I32 5\nt.rows F16 5 3\nu.ids I64 1" + ids,
               {.settings = {.id_map = IdMapping::kRemap}}),
      FileSeed(kDelta, kListed, "t.ids I32 2\nt.deletes I32 4\nt.rows F16 2 3" + ids,
               {.settings = {.id_map = IdMapping::kKeys}}),
  };
}

}  // namespace

FuzzTarget CheckpointTarget() { return {"checkpoint", FeedCheckpoint, CheckpointSeeds}; }

}  // namespace hotrow::test
