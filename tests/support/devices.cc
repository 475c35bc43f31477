#include "tests/support/devices.h"

#include <future>
#include <utility>

#include "backends/cpu/cpu_backend.h"
#include "kernels/cpu/targets.h"

// After kernels/cpu/targets.h.
#include "hwy/targets.h"

namespace hotrow::test {

std::vector<TestDevice> InstructionSets() {
  std::vector<TestDevice> devices;
  for (const int64_t target : hwy::SupportedAndGeneratedTargets()) {
    devices.push_back({std::string("cpu_") + hwy::TargetName(target), target});
  }
  return devices;
}

std::vector<TestDevice> AllDevices() { return InstructionSets(); }

void DeviceTest::SetUp() {
  hwy::SetSupportedTargetsForTest(GetParam().instruction_set);
  // Tasks are small, so that the tests' batches are spread over the threads.
  backend_ = NewCpuBackend({.threads = 3, .task_cost = 8 * kKiB, .max_inline_cost = 256 * kKiB});
}

void DeviceTest::TearDown() {
  backend_.reset();
  hwy::SetSupportedTargetsForTest(0);
}

BatchResult RunAndWait(Backend& backend, const Batch& batch) {
  std::promise<BatchResult> promise;
  std::future<BatchResult> future = promise.get_future();
  backend.Run(batch, [promise = std::move(promise)](BatchResult result) mutable {
    promise.set_value(std::move(result));
  });
  return future.get();
}

}  // namespace hotrow::test
