#include "tables/formats/packed.h"

#include <algorithm>
#include <array>
#include <bit>
#include <map>
#include <memory>
#include <numeric>
#include <string>
#include <string_view>
#include <utility>

#include "base/enum_names.h"
#include "base/status.h"
#include "base/text.h"
#include "nlohmann/json.hpp"
#include "tables/id_map.h"

namespace hotrow {
namespace {

using Json = nlohmann::json;

constexpr const char* kVersionKey = "hotrow.format";
constexpr const char* kTablesKey = "hotrow.tables";
constexpr const char* kServedKey = "served_precision";

constexpr std::string_view kVersion = "1";
static_assert(kRowFormatVersion == 1, "files of version 1 must still be read");

// The data is aligned so that rows span as few disk blocks as possible.
constexpr size_t kDataAlignment = 4096;

std::string KeyOf(std::string_view table) { return fmt::format("{}.rows", table); }
std::string IdsKeyOf(std::string_view table) { return fmt::format("{}.ids", table); }

Json Describe(const TableSource& table) {
  const TableSettings& settings = table.settings();
  Json entry = {{"name", table.name()},
                {"source", table.origin()},
                {"precision", Name(table.format().precision)},
                {"dim", table.format().dim},
                {"features", settings.features},
                {"pooling", Name(settings.pooling)},
                {"weights", Name(settings.weights)},
                {"unknown_ids", Name(settings.unknown_ids)},
                {"placement", Name(settings.placement)}};
  if (table.format().exponent != 0) entry["exponent"] = table.format().exponent;
  if (settings.sharding != Sharding::kAuto) entry["sharding"] = Name(settings.sharding);
  if (settings.expected_ids) entry["expected_ids"] = *settings.expected_ids;
  if (settings.id_map != IdMapping::kNone) entry["id_map"] = Name(settings.id_map);
  if (settings.padding_id) entry["padding_id"] = *settings.padding_id;
  return entry;
}

// Reads the keys of one table's JSON entry, and remembers the first error.
class EntryReader {
 public:
  explicit EntryReader(const Json& entry) : entry_(entry) {}

  std::string Text(const char* key) { return TextOf(Take(key), key); }

  std::vector<std::string> Texts(const char* key) {
    const Json& list = Take(key);
    if (!list.is_array()) Refuse(key);
    std::vector<std::string> texts;
    for (const Json& each : list) texts.push_back(TextOf(each, key));
    return texts;
  }

  template <NamedEnum Enum>
  Enum Word(const char* key) {
    const absl::StatusOr<Enum> word = WithContext(key, ParseEnum<Enum>(Text(key)));
    status_.Update(word.status());
    return word.value_or(Enum{});
  }

  // Returns the enum's first value if the key is absent.
  template <NamedEnum Enum>
  Enum OptionalWord(const char* key) {
    return entry_.contains(key) ? Word<Enum>(key) : Enum{};
  }

  std::optional<double> OptionalAmount(const char* key) {
    if (!entry_.contains(key)) return std::nullopt;
    const Json& value = Take(key);
    if (value.is_number() && value >= 0 && value <= kMaxExpectedIds) return value.get<double>();
    Refuse(key);
    return std::nullopt;
  }

  int64_t Integer(const char* key, int64_t least, int64_t most) {
    const Json& value = Take(key);
    const bool fits = value.is_number_unsigned() ? std::in_range<int64_t>(value.get<uint64_t>())
                                                 : value.is_number_integer();
    if (fits && value.get<int64_t>() >= least && value.get<int64_t>() <= most)
      return value.get<int64_t>();
    Refuse(key);
    return 0;
  }

  std::optional<int64_t> OptionalInteger(const char* key, int64_t least, int64_t most) {
    return entry_.contains(key) ? std::optional(Integer(key, least, most)) : std::nullopt;
  }

  // Returns the first error. An unknown setting is an error, because it could change the answers.
  absl::Status Finish() {
    for (const auto& [key, value] : entry_.items()) {
      if (std::ranges::count(taken_, key) == 0) {
        status_.Update(DataLoss("unknown setting {}", Quote(key)));
      }
    }
    return status_;
  }

 private:
  const Json& Take(const char* key) {
    static const Json missing;
    taken_.emplace_back(key);
    return entry_.contains(key) ? entry_[key] : missing;
  }

  std::string TextOf(const Json& value, const char* key) {
    std::string text = value.is_string() ? value.get<std::string>() : "";
    if (text.empty()) Refuse(key);
    return text;
  }

  void Refuse(const char* key) { status_.Update(DataLoss("its '{}' is missing or invalid", key)); }

  const Json& entry_;
  std::vector<std::string_view> taken_;
  absl::Status status_;
};

RowFormat ParseFormat(EntryReader& reader) {
  return {reader.Word<Precision>("precision"),
          static_cast<uint32_t>(reader.Integer("dim", 1, kMaxDim)),
          static_cast<int>(
              reader.OptionalInteger("exponent", -kMaxExponent, kMaxExponent).value_or(0))};
}

absl::StatusOr<FoundTable> ParseTable(const Json& entry,
                                      const std::map<std::string, const StoredTensor*>& tensors) {
  EntryReader reader(entry);
  FoundTable table{.name = reader.Text("name"),
                   .settings = {.features = reader.Texts("features"),
                                .pooling = reader.Word<Pooling>("pooling"),
                                .weights = reader.Word<Weights>("weights"),
                                .unknown_ids = reader.Word<UnknownIds>("unknown_ids"),
                                .placement = reader.Word<Placement>("placement"),
                                .sharding = reader.OptionalWord<Sharding>("sharding"),
                                .expected_ids = reader.OptionalAmount("expected_ids"),
                                .id_map = reader.OptionalWord<IdMapping>("id_map"),
                                .padding_id = reader.OptionalInteger("padding_id", 0, INT64_MAX)},
                   .packed = ParseFormat(reader),
                   .source = reader.Text("source")};
  if (entry.contains(kServedKey)) table.served_precision = reader.Word<Precision>(kServedKey);
  HOTROW_RETURN_IF_ERROR(reader.Finish());

  const auto found = tensors.find(KeyOf(table.name));
  if (found == tensors.end()) return DataLoss("there is no tensor {}", Quote(KeyOf(table.name)));
  table.tensor = *found->second;
  const std::vector<uint64_t>& shape = table.tensor.shape;
  if (table.tensor.dtype != "U8" || shape.size() != 2 || shape[0] == 0 ||
      shape[1] != table.packed->stride()) {
    return DataLoss("tensor {} is not rows of {} bytes", Quote(table.tensor.name),
                    table.packed->stride());
  }
  if (const auto ids = tensors.find(IdsKeyOf(table.name));
      ids != tensors.end() && NeedsTensor(table.settings.id_map))
    table.ids = *ids->second;
  HOTROW_RETURN_IF_ERROR(IdMap::Check(table));
  return table;
}

// Returns the order in which to write the tables. Safetensors allows no gaps between tensors, and
// in this order each table still starts at a multiple of the largest power of two that divides its
// stride.
std::vector<size_t> FileOrder(std::span<const TableSource> tables) {
  std::vector<size_t> order(tables.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::greater(),
                           [&](size_t i) { return std::countr_zero(tables[i].format().stride()); });
  return order;
}

}  // namespace

bool IsPacked(const TensorFile& file) { return file.metadata.contains(kVersionKey); }

bool IsPackedMetadataKey(std::string_view key) { return key == kVersionKey || key == kTablesKey; }

absl::StatusOr<std::vector<FoundTable>> ReadPackedTables(const TensorFile& file) {
  if (const std::string& version = file.metadata.at(kVersionKey); version != kVersion) {
    return FailedPrecondition("it is packed in format version {}; this release reads version {}",
                              Quote(version), kVersion);
  }
  const auto text = file.metadata.find(kTablesKey);
  const Json entries = text == file.metadata.end() ? Json() : Json::parse(text->second, {}, false);
  if (!entries.is_array() || entries.empty()) {
    return DataLoss("its metadata's {} is not a list of tables", kTablesKey);
  }
  std::map<std::string, const StoredTensor*> tensors;
  for (const StoredTensor& tensor : file.tensors) tensors[tensor.name] = &tensor;

  std::vector<FoundTable> tables;
  for (const Json& entry : entries) {
    HOTROW_ASSIGN_OR_RETURN(
        FoundTable table,
        WithContext(fmt::format("{}[{}]", kTablesKey, tables.size()), ParseTable(entry, tensors)));
    tables.push_back(std::move(table));
  }
  return tables;
}

absl::Status WritePacked(const std::filesystem::path& path, std::span<const TableSource> tables,
                         const LoadOptions& options, OutputFile::IfPresent if_present,
                         const RowUpdater& update_rows, Metadata metadata,
                         const std::map<size_t, std::span<const int64_t>>& keys) {
  Json entries = Json::array();
  for (const TableSource& table : tables) entries.push_back(Describe(table));
  std::vector<TensorSpec> tensors;
  std::vector<uint64_t> offsets(tables.size());
  uint64_t bytes = 0;
  for (const size_t i : FileOrder(tables)) {
    tensors.push_back(
        {KeyOf(tables[i].name()), "U8", {tables[i].rows(), tables[i].format().stride()}});
    offsets[i] = std::exchange(bytes, bytes + tables[i].bytes());
  }
  std::map<size_t, uint64_t> id_offsets;
  for (size_t i = 0; i < tables.size(); ++i) {
    const std::optional<StoredTensor>& ids = tables[i].found().ids;
    if (!ids) continue;
    const uint64_t count = keys.contains(i) ? keys.at(i).size() : ids->shape[0];
    tensors.push_back({IdsKeyOf(tables[i].name()), "I64", {count}});
    id_offsets[i] = std::exchange(bytes, bytes + count * sizeof(int64_t));
  }
  metadata[kVersionKey] = kVersion;
  metadata[kTablesKey] = entries.dump();
  HOTROW_ASSIGN_OR_RETURN(const std::string header,
                          SafetensorsHeader(tensors, metadata, kDataAlignment));

  HOTROW_RETURN_IF_ERROR(CheckDiskSpace(path, header.size() + bytes));
  HOTROW_ASSIGN_OR_RETURN(OutputFile file, OutputFile::Create(path));
  HOTROW_RETURN_IF_ERROR(file.Append(header));
  const auto write = [&](size_t i, uint64_t first_row, std::span<const std::byte> rows) {
    return file.WriteAt(header.size() + offsets[i] + first_row * tables[i].format().stride(), rows);
  };
  const auto convert = [&](size_t i, RowRange range) {
    const size_t size = range.count * tables[i].format().stride();
    const auto rows = std::make_unique_for_overwrite<std::byte[]>(size);
    HOTROW_RETURN_IF_ERROR(tables[i].Read(range, rows.get()));
    return write(i, range.first, {rows.get(), size});
  };
  HOTROW_RETURN_IF_ERROR(LoadInParallel(tables, options, convert));
  if (update_rows) HOTROW_RETURN_IF_ERROR(update_rows(write));
  for (const auto& [i, offset] : id_offsets) {
    const auto write_ids = [&](uint64_t first, std::span<const int64_t> ids) {
      return file.WriteAt(header.size() + offset + first * sizeof(int64_t), std::as_bytes(ids));
    };
    HOTROW_RETURN_IF_ERROR(keys.contains(i) ? write_ids(0, keys.at(i))
                                            : IdMap::ReadIds(*tables[i].found().ids, write_ids));
  }
  return file.Commit(if_present);
}

}  // namespace hotrow
