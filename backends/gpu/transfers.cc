#include "backends/gpu/transfers.h"

#include <algorithm>
#include <bit>
#include <utility>
#include <vector>

#include "backends/gpu/staging/arena.h"
#include "base/spans.h"
#include "base/status.h"

namespace hotrow::gpu {
namespace {

size_t ThreadsOf(const TableUpdate& update) {
  return update.rows.rows.size() * WordsInRow(update.item.stride);
}

// Upper bounds on the bytes that an upload has for each table, and for each of its rows.
constexpr size_t kBytesPerTable = sizeof(ScatterItem) + 80;
size_t BytesPerRow(const TableUpdate& update) {
  const size_t in_block_map =
      CeilDiv(WordsInRow(update.item.stride) * sizeof(uint32_t), kBlockThreads);
  const size_t address = update.slabs->has_grown() ? sizeof(uintptr_t) : 0;
  return sizeof(int64_t) + address + update.item.stride + in_block_map;
}

}  // namespace

absl::StatusOr<std::unique_ptr<Transfers>> Transfers::Create(Runtime& runtime, Watchdog& watchdog,
                                                             Memory pinned) {
  std::unique_ptr<Transfers> transfers(new Transfers(watchdog, std::move(pinned)));
  HOTROW_ASSIGN_OR_RETURN(transfers->device_,
                          runtime.Allocate(MemoryKind::kDevice, transfers->pinned_.bytes));
  HOTROW_ASSIGN_OR_RETURN(transfers->stream_, runtime.NewStream());
  HOTROW_ASSIGN_OR_RETURN(transfers->drained_, runtime.NewEvent(EventUse::kWakesHost));
  return transfers;
}

absl::Status Transfers::Upload(uintptr_t to, std::span<const std::byte> bytes) {
  const MutexLock lock(mutex_);
  while (!bytes.empty()) {
    HOTROW_RETURN_IF_ERROR(pinned_used_ < pinned_.bytes ? watchdog_.fault() : Drain());
    const auto part = TakeFront(bytes, std::min(bytes.size(), pinned_.bytes - pinned_used_));
    std::ranges::copy(part, pinned_.host + pinned_used_);
    HOTROW_RETURN_IF_ERROR(UploadNext(std::exchange(to, to + part.size()), part.size()));
  }
  return absl::OkStatus();
}

absl::Status Transfers::Clear(uintptr_t address, size_t bytes) {
  return Watched([=, this] { return stream_->Clear(address, bytes); });
}

absl::Status Transfers::Finish() {
  const MutexLock lock(mutex_);
  return Drain();
}

absl::Status Transfers::Download(uintptr_t from, std::span<std::byte> bytes) {
  const MutexLock lock(mutex_);
  while (!bytes.empty()) {
    const auto part = TakeFront(bytes, std::min(bytes.size(), pinned_.bytes));
    // The stream runs this after the uploads that read the buffer.
    const size_t size = part.size();
    HOTROW_RETURN_IF_ERROR(
        Watched([=, this] { return stream_->Download(pinned_.host, from, size); }));
    HOTROW_RETURN_IF_ERROR(Drain());
    std::copy_n(pinned_.host, part.size(), part.data());
    from += part.size();
  }
  return absl::OkStatus();
}

absl::Status Transfers::Scatter(std::span<TableUpdate> updates, Pause pause) {
  while (!updates.empty()) {
    const MutexLock lock(mutex_);
    HOTROW_RETURN_IF_ERROR(pinned_used_ == 0 ? watchdog_.fault() : Drain());
    HOTROW_ASSIGN_OR_RETURN(const ScatterLaunch launch, UploadFront(updates));
    const auto scatter = [this, launch] {
      HOTROW_RETURN_IF_ERROR(stream_->Launch(Kernel::kScatter, launch.blocks, &launch));
      return AwaitStream();
    };
    HOTROW_RETURN_IF_ERROR(pause([&] { return Watched(scatter); }));
    pinned_used_ = 0;
  }
  return absl::OkStatus();
}

absl::Status Transfers::AwaitStream() {
  HOTROW_RETURN_IF_ERROR(stream_->Record(*drained_));
  return drained_->Await();
}

absl::Status Transfers::Drain() {
  HOTROW_RETURN_IF_ERROR(Watched([this] { return AwaitStream(); }));
  pinned_used_ = 0;
  return absl::OkStatus();
}

absl::Status Transfers::UploadNext(uintptr_t to, size_t bytes) {
  const std::byte* from = pinned_.host + std::exchange(pinned_used_, pinned_used_ + bytes);
  return Watched([=, this] { return stream_->Upload(to, from, bytes); });
}

absl::StatusOr<ScatterLaunch> Transfers::UploadFront(std::span<TableUpdate>& updates) {
  std::vector<TableUpdate> front;
  BlockMapSize<ScatterItem> size;
  for (size_t used = 0; !updates.empty();) {
    TableUpdate& rest = updates[0];
    used += kBytesPerTable;
    const size_t room = (pinned_.bytes - std::min(used, pinned_.bytes)) / BytesPerRow(rest);
    const size_t count = std::min(rest.rows.rows.size(), room);
    if (count == 0) break;
    used += count * BytesPerRow(rest);
    front.push_back({rest.item, rest.rows.TakeFront(count), rest.slabs});
    size.Add(ThreadsOf(front.back()));
    if (rest.rows.rows.empty()) updates = updates.subspan(1);
  }

  Arena arena(pinned_.host, device_.device);
  BlockMapBuilder builder(arena, size);
  for (TableUpdate& update : front) {
    const Array<int64_t> rows = arena.Take<int64_t>(update.rows.rows.size());
    const Array<std::byte> values = arena.Take<std::byte>(update.rows.data.size());
    std::ranges::copy(update.rows.rows, rows.host);
    std::ranges::copy(update.rows.data, values.host);
    update.item.places = PlacesOf(update.rows.rows, *update.slabs, arena);
    update.item.rows = rows.device;
    update.item.values = std::bit_cast<uintptr_t>(values.device);
    update.item.count = static_cast<uint32_t>(update.rows.rows.size());
    builder.Add(update.item, ThreadsOf(update));
  }
  HOTROW_RETURN_IF_ERROR(UploadNext(device_.device, arena.used()));
  return builder.map();
}

}  // namespace hotrow::gpu
