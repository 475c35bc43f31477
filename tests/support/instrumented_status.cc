// Lets ThreadSanitizer see a Status drop a reference. The packaged Abseil does that in code that is
// not instrumented, so the last owner's delete would seem to race with the other owners' reads. A
// program's own definition of a function takes the place of a shared library's. Plug-ins use it
// too, because it is exported.
//
// A suppression would not do: the report often has no frame that names Abseil.

#ifdef __SANITIZE_THREAD__

#include "absl/status/status.h"

#if ABSL_LTS_RELEASE_VERSION >= 20240116  // Abseil moved the function in this release.

[[gnu::visibility("default")]] void absl::status_internal::StatusRep::Unref() const {
  if (--ref_ == 0) delete this;
}

#else

[[gnu::visibility("default")]] void absl::Status::UnrefNonInlined(uintptr_t rep) {
  if (--RepToPointer(rep)->ref == 0) delete RepToPointer(rep);
}

#endif
#endif
