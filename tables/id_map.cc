#include "tables/id_map.h"

#include <algorithm>
#include <cassert>
#include <utility>

#include "base/checksum.h"
#include "base/enum_names.h"
#include "base/status.h"
#include "base/text.h"
#include "fmt/ranges.h"

namespace hotrow {
namespace {

// Snapshots store DigestOfIds(), which depends on this.
constexpr uint64_t kIdsPerRead = 65'536;

}  // namespace

absl::Status IdMap::Check(const FoundTable& table) {
  const IdMapping mapping = table.settings.id_map;
  if (NeedsTensor(mapping) != table.ids.has_value()) {
    return InvalidArgument("id_map: {} {} id_tensor", Name(mapping),
                           table.ids ? "takes no" : "needs an");
  }
  if (table.ids) HOTROW_RETURN_IF_ERROR(CheckIds(*table.ids));
  const bool takes_any_id = mapping == IdMapping::kModulo || mapping == IdMapping::kKeys;
  if (const std::optional<int64_t> padding = table.settings.padding_id;
      padding && !takes_any_id && std::cmp_greater_equal(*padding, CountIds(table))) {
    return InvalidArgument("padding_id is {}, but table {} has {}", *padding, Quote(table.name),
                           Plural(CountIds(table), "id"));
  }
  if (!table.ids) return absl::OkStatus();
  const StoredTensor& ids = *table.ids;
  if (ids.shape[0] == 0) return InvalidArgument("tensor {} is empty", Quote(ids.name));
  if (mapping == IdMapping::kKeys && ids.shape[0] != table.tensor.shape[0]) {
    return InvalidArgument("tensor {} has {}, but the table has {}", Quote(ids.name),
                           Plural(ids.shape[0], "key"), Plural(table.tensor.shape[0], "row"));
  }
  return absl::OkStatus();
}

absl::Status IdMap::CheckIds(const StoredTensor& ids) {
  const bool integers = ids.dtype == "I64" || ids.dtype == "U64" || ids.dtype == "I32";
  if (ids.shape.size() == 1 && integers && !ids.big_endian) return absl::OkStatus();
  return InvalidArgument("tensor {} is {} [{}], not a list of little-endian I64, U64 or I32",
                         Quote(ids.name), ids.dtype, fmt::join(ids.shape, ", "));
}

size_t IdMap::Estimate(const FoundTable& table) {
  return table.settings.id_map == IdMapping::kRemap ? CountIds(table) * sizeof(int64_t) : 0;
}

uint64_t IdMap::CountIds(const FoundTable& table) {
  return (table.ids ? *table.ids : table.tensor).shape[0];
}

absl::StatusOr<std::vector<int64_t>> IdMap::ReadIds(const StoredTensor& ids, uint64_t first,
                                                    uint64_t count) {
  const size_t width = ids.dtype == "I32" ? sizeof(int32_t) : sizeof(int64_t);
  std::vector<std::byte> bytes(count * width);
  HOTROW_RETURN_IF_ERROR(ids.file->Read(ids.offset + first * width, bytes));
  std::vector<int64_t> run(count);
  for (size_t i = 0; i < count; ++i) {
    const std::byte* at = &bytes[i * width];
    run[i] = width == sizeof(int32_t) ? LoadUnaligned<int32_t>(at) : LoadUnaligned<int64_t>(at);
  }
  return run;
}

absl::Status IdMap::ReadIds(
    const StoredTensor& ids,
    absl::FunctionRef<absl::Status(uint64_t first, std::span<const int64_t>)> use) {
  for (uint64_t first = 0; first < ids.shape[0]; first += kIdsPerRead) {
    HOTROW_ASSIGN_OR_RETURN(const std::vector<int64_t> run,
                            ReadIds(ids, first, std::min(kIdsPerRead, ids.shape[0] - first)));
    HOTROW_RETURN_IF_ERROR(use(first, run));
  }
  return ids.file->CheckUnchanged();
}

absl::StatusOr<uint64_t> IdMap::DigestOfIds(const StoredTensor& ids) {
  uint64_t digest = 0;
  HOTROW_RETURN_IF_ERROR(ReadIds(ids, [&](uint64_t, std::span<const int64_t> run) {
    digest = Xxh3(std::as_bytes(run), digest);
    return absl::OkStatus();
  }));
  return digest;
}

absl::StatusOr<IdMap> IdMap::Load(const FoundTable& table) {
  HOTROW_RETURN_IF_ERROR(Check(table));
  IdMap map;
  map.mapping_ = table.settings.id_map;
  map.rows_ = static_cast<int64_t>(table.tensor.shape[0]);
  if (table.settings.pooling != Pooling::kNone) map.padding_id_ = table.settings.padding_id;
  if (!table.ids) return map;

  if (map.is_keyed()) {
    HOTROW_ASSIGN_OR_RETURN(const auto first, ReadIds(*table.ids, 0, 1));
    HOTROW_ASSIGN_OR_RETURN(const auto last, ReadIds(*table.ids, CountIds(table) - 1, 1));
    map.first_key_ = first[0];
    map.last_key_ = last[0];
    return map;
  }
  map.row_of_id_.reserve(CountIds(table));
  const auto add = [&](uint64_t first, std::span<const int64_t> run) {
    auto position = static_cast<int64_t>(first);
    for (const int64_t row : run) HOTROW_RETURN_IF_ERROR(map.AddRow(position++, row));
    return absl::OkStatus();
  };
  HOTROW_RETURN_IF_ERROR(WithContext("tensor " + Quote(table.ids->name), ReadIds(*table.ids, add)));
  return map;
}

absl::Status IdMap::AddRow(int64_t id, int64_t row) {
  if (row < kPadding || row >= rows_) {
    return InvalidArgument("id {} is mapped to row {}, but the table has {}", id, row, rows_);
  }
  row_of_id_.push_back(row);
  return absl::OkStatus();
}

int64_t IdMap::RowOf(int64_t id, IdType type) const {
  assert(!is_keyed());
  if (id == kPadding && type == IdType::kSigned) return kPadding;
  switch (mapping_) {
    case IdMapping::kModulo:
      if (type == IdType::kUnsigned)
        return static_cast<int64_t>(static_cast<uint64_t>(id) % static_cast<uint64_t>(rows_));
      return id % rows_ + (id % rows_ < 0 ? rows_ : 0);
    case IdMapping::kRemap:
      return id >= 0 && id < std::ssize(row_of_id_) ? row_of_id_[id] : kUnknown;
    default:
      return id >= 0 && id < rows_ ? id : kUnknown;
  }
}

std::vector<int64_t> IdMap::RowsOf(std::span<const int64_t> ids, IdType type) const {
  std::vector<int64_t> rows(ids.size());
  for (size_t i = 0; i < ids.size(); ++i) {
    const int64_t mapped = is_keyed() ? KeyOf(ids[i], type) : RowOf(ids[i], type);
    rows[i] = ids[i] == padding_id_ ? kPadding : mapped;
  }
  return rows;
}

void IdMap::ForEach(absl::FunctionRef<void(int64_t id, int64_t row)> visit) const {
  for (int64_t id = 0; id < std::ssize(row_of_id_); ++id) {
    if (row_of_id_[id] != kPadding) visit(id, row_of_id_[id]);
  }
}

std::string FormatId(int64_t id, IdType type) {
  return type == IdType::kUnsigned ? std::to_string(static_cast<uint64_t>(id)) : std::to_string(id);
}

}  // namespace hotrow
