#include "tests/emulator/fiber.h"

#include <sys/mman.h>

#include <utility>

#include "base/units.h"

#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/asan_interface.h>
#endif

namespace hotrow::emulator {
namespace {

constexpr size_t kStackBytes = 256 * kKiB;
constexpr size_t kGuardBytes = 64 * kKiB;

// AddressSanitizer must be told of every stack switch. ThreadSanitizer need not be, since all the
// fibers run on one thread.
#ifdef __SANITIZE_ADDRESS__
constexpr auto StartSwitch = __sanitizer_start_switch_fiber;
constexpr auto FinishSwitch = __sanitizer_finish_switch_fiber;
constexpr auto Unpoison = __asan_unpoison_memory_region;
#else
void StartSwitch(void**, const void*, size_t) {}
void FinishSwitch(void*, const void**, size_t*) {}
void Unpoison(const void*, size_t) {}
#endif

}  // namespace

Fiber::Fiber(std::function<void()> task)
    : task_(std::move(task)),
      stack_(AllocatePages(kStackBytes).value()),
      inside_(boost::context::detail::make_fcontext(&stack_[kStackBytes], kStackBytes, Main)) {
  mprotect(stack_.get(), kGuardBytes, PROT_NONE);
}

Fiber::~Fiber() { Unpoison(stack_.get(), kStackBytes); }

bool Fiber::Resume() {
  void* fake_stack = nullptr;
  StartSwitch(&fake_stack, stack_.get(), kStackBytes);
  inside_ = boost::context::detail::jump_fcontext(inside_, this).fctx;
  FinishSwitch(fake_stack, nullptr, nullptr);
  return std::exchange(ended_, false);
}

void Fiber::Suspend() {
  void* fake_stack = nullptr;
  StartSwitch(&fake_stack, outside_stack_, outside_stack_bytes_);
  const Transfer from = boost::context::detail::jump_fcontext(outside_, nullptr);
  Arrive(from, fake_stack);
}

void Fiber::Main(Transfer from) {
  Fiber& self = *static_cast<Fiber*>(from.data);
  self.Arrive(from, nullptr);
  while (true) {
    self.task_();
    self.ended_ = true;
    self.Suspend();
  }
}

void Fiber::Arrive(Transfer from, void* fake_stack) {
  FinishSwitch(fake_stack, &outside_stack_, &outside_stack_bytes_);
  outside_ = from.fctx;
}

}  // namespace hotrow::emulator
