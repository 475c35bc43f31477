// A coroutine with its own stack, which lets an emulated GPU thread suspend at a barrier. It must
// be used from only one thread.

#pragma once

#include <cstddef>
#include <functional>

#include "base/system/pages.h"
#include "boost/context/detail/fcontext.hpp"

namespace hotrow::emulator {

class Fiber {
 public:
  // Each Resume() continues `task` if it is suspended, and otherwise starts it anew.
  explicit Fiber(std::function<void()> task);
  Fiber(const Fiber&) = delete;

  // A task that is suspended is dropped as it is, without running destructors.
  ~Fiber();

  // Runs the task until it ends or suspends, and returns true if it ended.
  bool Resume();

  // The task calls this to return control to the caller of Resume().
  void Suspend();

 private:
  using Context = boost::context::detail::fcontext_t;
  using Transfer = boost::context::detail::transfer_t;

  static void Main(Transfer from);
  void Arrive(Transfer from, void* fake_stack);

  const std::function<void()> task_;
  const Pages stack_;
  Context inside_;
  Context outside_ = nullptr;
  const void* outside_stack_ = nullptr;
  size_t outside_stack_bytes_ = 0;
  bool ended_ = false;
};

}  // namespace hotrow::emulator
