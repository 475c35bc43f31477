#include "scoring/onnx/allocator.h"

#include <algorithm>
#include <memory>
#include <new>
#include <utility>

#include "backends/buffer_pool.h"
#include "base/status.h"
#include "base/system/pages.h"
#include "base/units.h"

namespace hotrow::ort {
namespace {

// The runtime's kernels expect this alignment, and may read as much past a tensor's end.
constexpr size_t kAlignment = 64;

// Smaller tensors, such as shapes, are many, and are neither counted nor pooled.
constexpr size_t kLargeTensor = 64 * kKiB;

// It comes just before each allocation, and is empty for one that is not a run's large tensor.
struct alignas(kAlignment) Header {
  BufferPool::Buffer buffer;
  MemoryBudget::Reservation reservation;
};

thread_local RunMemory* current_run = nullptr;

// New pages would cost a fault each, in every run.
BufferPool& TensorPool() {
  static BufferPool pool(256 * kMiB, AllocatePages);
  return pool;
}

absl::StatusOr<Header> Borrow(size_t bytes, MemoryBudget& budget, size_t reserved) {
  Header header;
  absl::StatusOr<MemoryBudget::Reservation> reservation = budget.Reserve(bytes, reserved);
  if (absl::IsResourceExhausted(reservation.status())) {
    return ResourceExhausted(
        "the dense half's tensors would take {}, which is more than limits.max_in_flight_size",
        FormatSize(reserved + bytes));
  }
  HOTROW_ASSIGN_OR_RETURN(header.reservation, std::move(reservation));
  HOTROW_ASSIGN_OR_RETURN(header.buffer, TensorPool().Borrow(bytes));
  return header;
}

// Stores the header at `start`, and returns the address that follows it.
void* After(Header header, void* start) {
  return std::construct_at(static_cast<Header*>(start), std::move(header)) + 1;
}

}  // namespace

RunMemory::RunMemory(MemoryBudget& budget) : budget_(budget) { current_run = this; }
RunMemory::~RunMemory() { current_run = nullptr; }

// It fails by throwing, as the runtime's own allocators do. The runtime turns that into a status.
void* RunMemory::Allocate(Allocator* /*allocator*/, size_t bytes) {
  bytes = std::min(bytes, SIZE_MAX / 4) + sizeof(Header) + kAlignment;
  RunMemory* run = current_run;
  if (run == nullptr || bytes < kLargeTensor)
    return After({}, operator new(bytes, std::align_val_t{kAlignment}));

  absl::StatusOr<Header> header = Borrow(bytes, run->budget_, run->reserved_);
  if (!header.ok()) {
    run->refusal_ = header.status();
    throw std::bad_alloc();
  }
  run->reserved_ += bytes;
  std::byte* start = header->buffer.get();
  return After(*std::move(header), start);
}

void RunMemory::Free(Allocator* /*allocator*/, void* data) {
  if (data == nullptr) return;
  Header* stored = static_cast<Header*>(data) - 1;
  const Header header = std::move(*stored);
  std::destroy_at(stored);
  if (!header.buffer) operator delete(stored, std::align_val_t{kAlignment});
  if (RunMemory* run = current_run)
    run->reserved_ -= std::min(run->reserved_, header.reservation.bytes());
}

Allocator* HostAllocator(const OrtMemoryInfo* info) {
  static const OrtMemoryInfo* const kind = info;
  static Allocator allocator{.Alloc = RunMemory::Allocate,
                             .Free = RunMemory::Free,
                             .Info = [](const Allocator*) { return kind; }};
  return &allocator;
}

}  // namespace hotrow::ort
