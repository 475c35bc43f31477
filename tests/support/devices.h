// Runs a test suite on each way that this machine has of computing.

#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "backends/backend.h"
#include "gtest/gtest.h"

namespace hotrow::test {

struct TestDevice {
  std::string name;
  int64_t instruction_set = 0;  // A Highway target, or 0 for the GPU that `name` names.
};

// The CPU, once for each instruction set that is built and that it runs.
std::vector<TestDevice> InstructionSets();

// Those, the emulators, and real GPUs, whose tests skip where there is none.
std::vector<TestDevice> AllDevices();

class DeviceTest : public testing::TestWithParam<TestDevice> {
 public:
  static std::string NameOf(const testing::TestParamInfo<TestDevice>& info) {
    return info.param.name;
  }

 protected:
  void SetUp() override;
  void TearDown() override;

  Backend& backend() { return *backend_; }
  static bool on_gpu() { return GetParam().instruction_set == 0; }

 private:
  std::unique_ptr<Backend> backend_;
};

}  // namespace hotrow::test
