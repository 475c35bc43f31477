#include "engine/batching/sub_request.h"

#include <algorithm>
#include <span>

#include "base/bits.h"

namespace hotrow {
namespace {

using Section = Work::Section;
using Source = Work::Source;

// Chunks start at multiples of this, so that 16-byte stores can be used where the columns allow.
constexpr size_t kChunkAlignment = 16;

// The rows of a section that no piece has taken yet.
class Remainder {
 public:
  Remainder(const Work& work, const Section& section)
      : work_(work), section_(section), rows_(section.rows) {
    items_.reserve(section.sources.size());
    for (const Source& source : section.sources) items_.push_back(source.item);
    for (const uint32_t tensor : section.tensors) row_bytes_ += work.row_bytes[tensor];
  }

  size_t rows() const { return rows_; }

  size_t RowsThatFit(Workload used, const Workload& cap) const {
    used.output_bytes += section_.tensors.size() * kChunkAlignment;
    Workload all{.bags = rows_ * items_.size(), .output_bytes = rows_ * row_bytes_};
    for (const WorkItem& item : items_) all.ids += item.rows.size();
    if ((used + all).FitsIn(cap)) return rows_;

    size_t count = 0;
    for (; count < rows_; ++count) {
      used = used + Workload{.bags = items_.size(), .output_bytes = row_bytes_};
      for (const WorkItem& item : items_) used.ids += item.length(count);
      if (!used.FitsIn(cap)) break;
    }
    return count;
  }

  // `chunk_offsets` is scratch space with an entry per tensor of the work.
  void MoveRows(size_t count, Piece& piece, std::span<size_t> chunk_offsets) {
    for (const uint32_t tensor : section_.tensors) {
      const size_t bytes = count * work_.row_bytes[tensor];
      chunk_offsets[tensor] = piece.workload.output_bytes;
      piece.chunks.push_back({tensor, chunk_offsets[tensor], bytes});
      piece.workload.output_bytes += RoundUp(bytes, kChunkAlignment);
    }
    const auto columns_of = [&](Work::Slot slot) {
      return OutputColumns{chunk_offsets[slot.tensor] + slot.column_offset,
                           work_.row_bytes[slot.tensor]};
    };

    if (piece.items.empty()) piece.items.reserve(items_.size());
    for (size_t i = 0; i < items_.size(); ++i) {
      const Source& source = section_.sources[i];
      WorkItem& item =
          piece.items.emplace_back(items_[i].TakeFront(count, IdsIn(items_[i], count)));
      item.output = columns_of(source.slots[0]);
      for (size_t slot = 1; slot < source.slots.size(); ++slot) {
        piece.copies.push_back(
            {item.output, columns_of(source.slots[slot]), count, source.row_bytes});
      }
      piece.workload.ids += item.rows.size();
      piece.workload.bags += count;
    }
    rows_ -= count;
  }

 private:
  size_t IdsIn(const WorkItem& item, size_t count) const {
    if (count == rows_) return item.rows.size();
    size_t ids = 0;
    for (size_t row = 0; row < count; ++row) ids += item.length(row);
    return ids;
  }

  const Work& work_;
  const Section& section_;
  size_t rows_;
  size_t row_bytes_ = 0;         // Over all of the section's tensors.
  std::vector<WorkItem> items_;  // Per source.
};

}  // namespace

std::vector<Piece> CutIntoPieces(const Work& work, const Workload& cap) {
  std::vector<Piece> pieces;
  absl::InlinedVector<size_t, 8> chunk_offsets(work.row_bytes.size());
  for (const Section& section : work.sections) {
    for (Remainder rest(work, section); rest.rows() > 0;) {
      size_t count = pieces.empty() ? 0 : rest.RowsThatFit(pieces.back().workload, cap);
      if (count == 0) {
        pieces.emplace_back();
        count = std::max<size_t>(rest.RowsThatFit({}, cap), 1);
      }
      rest.MoveRows(count, pieces.back(), chunk_offsets);
    }
  }
  return pieces;
}

}  // namespace hotrow
