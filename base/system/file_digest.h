// Digests whole files, and checks that they still have their bytes. Thread-safe.

#pragma once

#include <cstddef>
#include <cstdint>
#include <stop_token>

#include "absl/status/statusor.h"
#include "base/system/file.h"

namespace hotrow {

struct DigestOptions {
  size_t threads = 1;
  std::stop_token stop;        // Ends the reading early, with CANCELLED.
  bool in_background = false;  // Reads at the priority of a load, on threads of its own.
};

// Returns the digest (block_digests.h) of the bytes that the file has given so far, after reading
// any that it has not. No other thread may be reading the file for the first time.
absl::StatusOr<uint64_t> DigestOf(const InputFile& file, const DigestOptions& options = {});

// If the file's stamp has changed, reads it all again. If its bytes are the same, and no write
// can still be under way, the new stamp is trusted. If they differ, it fails with DATA_LOSS.
// DigestOf() must have been called.
absl::Status Reverify(const InputFile& file, const DigestOptions& options = {});

}  // namespace hotrow
