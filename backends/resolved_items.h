// Turns the keys in work items into row numbers. It is done inside a batch, so no delta can change
// a key between this and the reading of its row. A plain value, which borrows from the items.

#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "kernels/work_item.h"
#include "tables/keys/slice_keys.h"

namespace hotrow {

// The keys of an item, or of a piece of one, that its table does not have.
struct UnknownKeys {
  uint32_t tag;  // The item's.
  uint64_t count;
  int64_t first;
};

class ResolvedItems {
 public:
  ResolvedItems(std::span<const WorkItem> items, KeysOfSlices keys);

  // An unknown key has its slice's fallback row, or else is padding.
  std::span<const WorkItem> items() const { return items_; }

  const std::vector<UnknownKeys>& unknown_keys() const { return unknown_keys_; }

 private:
  void ReplaceUnknown(const WorkItem& item, const SliceKeys& keys, std::span<int64_t> rows);

  std::vector<WorkItem> items_;
  std::unique_ptr<int64_t[]> rows_;
  std::vector<UnknownKeys> unknown_keys_;
};

}  // namespace hotrow
