// Turns a lack of memory or threads, which the standard library reports by throwing, into a status.

#pragma once

#include <new>
#include <system_error>

#include "base/status.h"

namespace hotrow {

// Returns what `work` does, which is a Status or a StatusOr. If memory or threads run out in it,
// that is UNAVAILABLE, since trying again may succeed.
auto CatchExhaustion(const auto& work) -> decltype(work()) {
  try {
    return work();
  } catch (const std::bad_alloc&) {
    return Unavailable("memory ran out");
  } catch (const std::system_error& error) {
    return Unavailable("the system refused a thread or another resource: {}", error.what());
  }
}

}  // namespace hotrow
