// Runs the hotrow program that was built beside the tests.

#pragma once

#include <sys/types.h>

#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

#include "base/units.h"
#include "tests/support/files.h"

namespace hotrow::test {

class Process {
 public:
  explicit Process(std::vector<std::string> arguments);
  ~Process();  // Kills it if it still runs.

  void Signal(int signal) const;
  bool HasPendingSignal() const { return Status("ShdPnd", /*base=*/16) != 0; }
  void LimitDescriptors(size_t count) const;

  // The exit code, or 128 plus the signal that ended it.
  int Wait();

  // So far.
  std::string out() const;
  std::string err() const;

  // Waits for a server's log to say that it is ready, and returns the port after `key`=.
  uint16_t Port(const std::string& key = "address") const;

  size_t PeakMemory() const { return Status("VmHWM") * kKiB; }
  size_t AnonymousMemory() const { return Status("RssAnon") * kKiB; }

  // Leaves out gRPC's threads, whose number it changes as it sees fit.
  size_t Threads() const;

 private:
  // A number from /proc/PID/status.
  size_t Status(const std::string& key, int base = 10) const;

  TempDir dir_;
  pid_t pid_ = 0;
};

struct Finished {
  int code;
  std::string out;
  std::string err;
};

Finished Hotrow(std::vector<std::string> arguments);

}  // namespace hotrow::test
