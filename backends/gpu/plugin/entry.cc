#include <cstring>

#include "backends/gpu/runtime.h"

namespace hotrow::gpu {

extern "C" __attribute__((visibility("default"))) PluginEntry HotrowOpenRuntime;

bool HotrowOpenRuntime(const char* build_id, const RuntimeRequest* request,
                       absl::StatusOr<std::unique_ptr<Runtime>>* runtime) {
  if (std::strcmp(build_id, HOTROW_BUILD_ID) != 0) return false;
  *runtime = OpenRuntime(*request);
  return true;
}

}  // namespace hotrow::gpu
