#include "tables/keys/folded_keys.h"

#include <algorithm>
#include <utility>

#include "base/status.h"
#include "base/system/exhaustion.h"

namespace hotrow {

void FoldedKeys::Note(const DeltaPiece& piece) {
  MakeRoom(changed_, piece.ids.size());
  for (const int64_t key : piece.ids) changed_[key] = piece.deletes ? kDeleted : kUnplaced;
}

int64_t FoldedKeys::KeyOfEnd(int64_t end_key, int64_t key_before) const {
  const auto change = changed_.find(end_key);
  if (change == changed_.end()) return key_before;
  return change->second == kDeleted ? kNoKey : end_key;
}

absl::StatusOr<TableSource> FoldedKeys::Arrange(const TableSource& table) {
  const uint64_t last_row = table.rows() - 1;
  int64_t last_before = kNoKey;
  std::vector<uint64_t> picked;
  picked.reserve(table.rows() + changed_.size() + 1);
  keys_.reserve(picked.capacity());
  const auto add = [&](int64_t key, uint64_t from_row) {
    keys_.push_back(key);
    picked.push_back(from_row);
  };
  const auto keep = [&](uint64_t first, std::span<const int64_t> run) {
    for (uint64_t row = first; row < first + run.size(); ++row) {
      const int64_t key = run[row - first];
      last_before = key;
      if (row == 0) add(KeyOfEnd(first_key_, key), 0);
      if (row == 0 || row == last_row || key == kNoKey) continue;
      if (const auto change = changed_.find(key); change != changed_.end()) {
        if (change->second == kDeleted) continue;
        change->second = std::ssize(keys_);
      }
      add(key, row);
    }
    return absl::OkStatus();
  };
  HOTROW_RETURN_IF_ERROR(IdMap::ReadIds(*table.found().ids, keep));

  const auto first_new = std::ssize(keys_);
  for (const auto& [key, row] : changed_) {
    if (row == kUnplaced && key != first_key_ && key != last_key_) add(key, last_row);
  }
  std::sort(keys_.begin() + first_new, keys_.end());
  for (int64_t row = first_new; row < std::ssize(keys_); ++row) changed_[keys_[row]] = row;

  // If the table had one row, both ends follow its key, but only the first has it.
  add(last_key_ == first_key_ ? kNoKey : KeyOfEnd(last_key_, last_before), last_row);
  zeros_.resize(table.format().stride());
  return table.WithRows(std::move(picked));
}

absl::Status FoldedKeys::Write(const DeltaPiece& piece, RowWriter write) const {
  for (size_t i = 0; i < piece.ids.size(); ++i) {
    const int64_t key = piece.ids[i];
    const std::span<const std::byte> data = piece.deletes ? zeros_ : piece.DataOf(i);
    if (key == first_key_) HOTROW_RETURN_IF_ERROR(write(0, data));
    if (key == last_key_) HOTROW_RETURN_IF_ERROR(write(std::ssize(keys_) - 1, data));
    if (const auto change = changed_.find(key); change != changed_.end() && change->second >= 0)
      HOTROW_RETURN_IF_ERROR(write(change->second, data));
  }
  return absl::OkStatus();
}

}  // namespace hotrow
