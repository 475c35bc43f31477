#include "scoring/onnx/division_guard.h"

#include <ucontext.h>

#include <csignal>

#include "base/status.h"

namespace hotrow::ort {
namespace {

thread_local volatile std::sig_atomic_t is_guarded = 0;
thread_local volatile std::sig_atomic_t has_overflowed = 0;

// The instruction runs again when this returns.
void OnArithmeticFault(int signal, [[maybe_unused]] siginfo_t* info,
                       [[maybe_unused]] void* context) {
#ifdef __x86_64__
  // The dividend is in these two registers. If it is 0 already, the fault was not an overflow.
  greg_t* registers = static_cast<ucontext_t*>(context)->uc_mcontext.gregs;
  if (is_guarded != 0 && info->si_code == FPE_INTDIV &&
      (registers[REG_RAX] | registers[REG_RDX]) != 0) {
    registers[REG_RAX] = registers[REG_RDX] = 0;
    has_overflowed = 1;
    return;
  }
#endif
  std::signal(signal, SIG_DFL);
  std::raise(signal);
}

}  // namespace

DivisionGuard::DivisionGuard() {
  [[maybe_unused]] static const int installed = [] {
    struct sigaction action{};
    action.sa_sigaction = OnArithmeticFault;
    action.sa_flags = SA_SIGINFO;
    return sigaction(SIGFPE, &action, nullptr);
  }();
  has_overflowed = 0;
  is_guarded = 1;
}

DivisionGuard::~DivisionGuard() { is_guarded = 0; }

absl::Status DivisionGuard::Check() {
  return has_overflowed == 0 ? absl::OkStatus() : InvalidArgument("an integer division overflowed");
}

}  // namespace hotrow::ort
