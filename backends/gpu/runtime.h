// The few calls that hotrow makes of a GPU's runtime. A plug-in implements them over CUDA or HIP,
// and the tests over an emulator; the backend above them is the same code for all. Thread-safe.

#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "backends/gpu/kernel.h"

namespace hotrow::gpu {

// Marks a point in a stream.
class Event {
 public:
  virtual ~Event() = default;

  // Sleeps until the work before the last Record() of this event is done.
  virtual absl::Status Await() = 0;
};

// A queue of work that the GPU does in order, some time after each call has returned. Different
// streams are ordered only by Wait(). An error may be that of any earlier work.
class Stream {
 public:
  virtual ~Stream() = default;

  // The host's side must be pinned, and be left alone until the copy is done.
  virtual absl::Status Upload(uintptr_t to, const std::byte* from, size_t bytes) = 0;
  virtual absl::Status Download(std::byte* to, uintptr_t from, size_t bytes) = 0;

  // `argument` points to the kernel's one argument, which is copied at once.
  virtual absl::Status Launch(Kernel kernel, uint32_t blocks, const void* argument) = 0;

  virtual absl::Status Record(Event& event) = 0;

  // Later work waits for the event's last Record() before this call.
  virtual absl::Status Wait(Event& event) = 0;
};

enum class MemoryKind : uint8_t {
  kDevice,      // For the GPU alone.
  kPinned,      // Host memory for copies.
  kRegistered,  // Host memory on huge pages, which kernels read over the bus.
  kManaged,     // Managed memory that is advised to stay on the host.
};

// Freed with the last copy of `owner`, which may outlive the runtime. No work may still use it.
struct Memory {
  std::shared_ptr<void> owner;
  std::byte* host = nullptr;  // Null for kDevice.
  uintptr_t device = 0;       // For kernels; 0 for kPinned.
  size_t bytes = 0;
};

// One GPU.
class Runtime {
 public:
  virtual ~Runtime() = default;

  virtual std::string name() const = 0;
  virtual uint32_t warp_width() const = 0;
  virtual absl::StatusOr<size_t> FreeMemory() = 0;

  // RESOURCE_EXHAUSTED if there is not enough, which leaves the GPU usable.
  virtual absl::StatusOr<Memory> Allocate(MemoryKind kind, size_t bytes) = 0;

  virtual absl::StatusOr<std::unique_ptr<Stream>> NewStream() = 0;
  virtual absl::StatusOr<std::unique_ptr<Event>> NewEvent() = 0;
};

struct RuntimeRequest {
  int ordinal = 0;
  uint32_t emulated_warp_width = 0;
};

// Defined by each plug-in, and reached through plugin/entry.cc.
absl::StatusOr<std::unique_ptr<Runtime>> OpenRuntime(const RuntimeRequest& request);

// A plug-in's only exported symbol. If `build_id` is not its own, it returns false and touches
// nothing, since even the layout of the other arguments may differ.
using PluginEntry = bool(const char* build_id, const RuntimeRequest* request,
                         absl::StatusOr<std::unique_ptr<Runtime>>* runtime);
inline constexpr const char* kPluginEntryName = "HotrowOpenRuntime";

}  // namespace hotrow::gpu
