#include "base/system/mapping.h"

#include <sys/mman.h>
#include <unistd.h>

#include <csetjmp>
#include <csignal>
#include <utility>

#include "base/bits.h"

namespace hotrow {
namespace {

thread_local sigjmp_buf* volatile way_out = nullptr;
struct sigaction earlier_action;

void OnBusError(int signal, siginfo_t* info, void* context) {
  const bool is_fault = info->si_code > 0;  // Rather than sent by a process.
  if (is_fault && way_out != nullptr) {
    // Here, since having sigsetjmp save the mask would take a system call for every batch.
    pthread_sigmask(SIG_SETMASK, &static_cast<ucontext_t*>(context)->uc_sigmask, nullptr);
    siglongjmp(*way_out, 1);
  }
  sigaction(signal, &earlier_action, nullptr);
  if (!is_fault) raise(signal);  // A fault happens again by itself.
}

void CatchBusErrors() {
  struct sigaction action{};
  action.sa_sigaction = OnBusError;
  action.sa_flags = SA_SIGINFO;
  [[maybe_unused]] static const int once = sigaction(SIGBUS, &action, &earlier_action);
}

}  // namespace

absl::StatusOr<Mapping> Mapping::Create(std::shared_ptr<const InputFile> file, ByteRange range) {
  CatchBusErrors();
  const auto page = static_cast<size_t>(getpagesize());
  const size_t skipped = range.offset % page;
  const size_t size = RoundUp(skipped + range.bytes, page);

  // Zeros first, with the file over all but their last page.
  void* zeros = mmap(nullptr, size + page, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (zeros == MAP_FAILED) return ErrnoStatus(file->path() + ": mapping it");
  Mapping mapping;
  mapping.pages_ = Pages(static_cast<std::byte*>(zeros), Unmap{size + page});
  if (mmap(zeros, size, PROT_READ, MAP_SHARED | MAP_FIXED, file->descriptor(),
           static_cast<off_t>(range.offset - skipped)) == MAP_FAILED) {
    return ErrnoStatus(file->path() + ": mapping it");
  }
  madvise(zeros, size, MADV_RANDOM);
  mapping.file_ = std::move(file);
  mapping.begin_ = reinterpret_cast<uintptr_t>(zeros) + skipped;
  return mapping;
}

bool ReadMappings(absl::FunctionRef<void()> read) {
  sigjmp_buf here;
  if (sigsetjmp(here, /*save_mask=*/0) != 0) {
    way_out = nullptr;
    return false;
  }
  way_out = &here;
  read();
  way_out = nullptr;
  return true;
}

}  // namespace hotrow
