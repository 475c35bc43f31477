// Chooses the backend when the process starts.

#pragma once

#include <array>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "backends/backend.h"
#include "backends/gpu/runtime.h"

namespace hotrow {

// The emulators are in the build tree only, with the tests.
enum class DeviceKind : uint8_t { kAuto, kCpu, kCuda, kHip, kEmulator32, kEmulator64 };
constexpr auto NamesOf(DeviceKind) {
  return std::array{"auto", "cpu", "cuda", "hip", "emulator32", "emulator64"};
}

// The host memory that holds a GPU's mapped tables.
enum class Uvm : uint8_t { kRegistered, kManaged };
constexpr auto NamesOf(Uvm) { return std::array{"registered", "managed"}; }

struct Device {
  bool operator==(const Device&) const = default;

  size_t count() const { return ordinals.empty() ? 1 : ordinals.size(); }

  DeviceKind kind = DeviceKind::kAuto;
  std::vector<int> ordinals;  // Which GPUs; empty for the first.
};

// "auto", "cpu", "cuda", "hip:0,1".
absl::StatusOr<Device> ParseDevice(std::string_view text);

struct BackendOptions {
  Device device;
  Uvm uvm = Uvm::kRegistered;
  size_t threads = 1;
  std::filesystem::path plugin_folder;  // Empty: the program's own.
};

// Loads the plug-in for `options.device`, which must be one GPU. NOT_FOUND if there is no such GPU.
absl::StatusOr<std::unique_ptr<gpu::Runtime>> OpenGpuRuntime(const BackendOptions& options);

// kAuto gives the first GPU that works, or else logs why not and gives the CPU. A device that is
// named never falls back to another.
absl::StatusOr<std::unique_ptr<Backend>> OpenBackend(const BackendOptions& options);

// The same for each GPU that the options name.
absl::StatusOr<std::vector<std::unique_ptr<Backend>>> OpenBackends(const BackendOptions& options);

}  // namespace hotrow
