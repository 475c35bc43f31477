// Chooses the backend when the process starts.

#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "backends/backend.h"

namespace hotrow {

enum class DeviceKind : uint8_t { kAuto, kCpu, kCuda, kHip };
constexpr auto NamesOf(DeviceKind) { return std::array{"auto", "cpu", "cuda", "hip"}; }

struct Device {
  DeviceKind kind = DeviceKind::kAuto;
  std::vector<int> ordinals;  // Which GPUs; empty for the first.
};

// "auto", "cpu", "cuda", "hip:0,1".
absl::StatusOr<Device> ParseDevice(std::string_view text);

struct BackendOptions {
  Device device;
  size_t threads = 1;
};

// kAuto gives the best backend that works. A device that is named never falls back to another.
absl::StatusOr<std::unique_ptr<Backend>> OpenBackend(const BackendOptions& options);

}  // namespace hotrow
