#include "backends/device.h"

#include "backends/cpu/cpu_backend.h"
#include "base/enum_names.h"
#include "base/status.h"
#include "base/text.h"
#include "base/units.h"

namespace hotrow {
namespace {

bool IsGpu(DeviceKind kind) { return kind != DeviceKind::kAuto && kind != DeviceKind::kCpu; }

}  // namespace

absl::StatusOr<Device> ParseDevice(std::string_view text) {
  const size_t colon = text.find(':');
  Device device;
  HOTROW_ASSIGN_OR_RETURN(device.kind, ParseEnum<DeviceKind>(text.substr(0, colon)));
  if (colon == std::string_view::npos) return device;
  for (const std::string_view word : Split(text.substr(colon + 1), ',')) {
    const auto ordinal = ParseNumber<uint8_t>(Trim(word));
    if (!ordinal || !IsGpu(device.kind)) {
      return InvalidArgument("{} is not a device, such as cpu, cuda or hip:1", Quote(text));
    }
    device.ordinals.push_back(*ordinal);
  }
  return device;
}

absl::StatusOr<std::unique_ptr<Backend>> OpenBackend(const BackendOptions& options) {
  if (IsGpu(options.device.kind)) {
    return FailedPrecondition("device {}: this build has no such backend; use --device cpu",
                              Name(options.device.kind));
  }
  return NewCpuBackend({.threads = options.threads});
}

}  // namespace hotrow
