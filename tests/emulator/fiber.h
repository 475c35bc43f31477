// A stack of its own for a lane, so that it can stop at a collective. For one thread only.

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

  // From outside: runs until the task ends, which gives true, or suspends.
  bool Resume();

  // From inside.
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
