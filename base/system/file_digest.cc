#include "base/system/file_digest.h"

#include <algorithm>
#include <atomic>
#include <thread>
#include <vector>

#include "absl/functional/function_ref.h"
#include "base/bits.h"
#include "base/status.h"
#include "base/system/exhaustion.h"
#include "base/threads/priority.h"

namespace hotrow {
namespace {

constexpr size_t kBlocksPerPiece = 16;
constexpr size_t kPieceBytes = kBlocksPerPiece * BlockDigests::kBlockBytes;

// Calls `read`, on several threads, with the offset of each piece of the file and a buffer for it.
absl::Status ForEachPiece(const InputFile& file, const DigestOptions& options,
                          absl::FunctionRef<absl::Status(uint64_t, std::span<std::byte>)> read) {
  std::atomic<uint64_t> next = 0;
  const auto work = [&]() -> absl::Status {
    std::vector<Block> buffer(CeilDiv(std::min(kPieceBytes, file.size()), Block::kBytes));
    for (uint64_t offset = 0; (offset = next.fetch_add(kPieceBytes)) < file.size();) {
      if (options.stop.stop_requested()) return Cancelled("it was stopped");
      GiveWay();
      HOTROW_RETURN_IF_ERROR(read(offset, std::as_writable_bytes(std::span(buffer))
                                              .first(std::min(kPieceBytes, file.size() - offset))));
    }
    return absl::OkStatus();
  };
  std::vector<absl::Status> statuses(std::min(options.threads, file.size() / kPieceBytes + 1));
  const auto run = [&](size_t thread) {
    if (options.in_background) LowerPriority(Priority::kLoading);
    statuses[thread] = CatchExhaustion(work);
    if (!statuses[thread].ok()) next = file.size();
  };
  const auto run_all = [&] {
    std::vector<std::jthread> helpers;
    for (size_t i = options.in_background ? 0 : 1; i < statuses.size(); ++i)
      helpers.emplace_back(run, i);
    if (!options.in_background) run(0);
    return absl::OkStatus();
  };
  HOTROW_RETURN_IF_ERROR(CatchExhaustion(run_all));
  for (const absl::Status& status : statuses) HOTROW_RETURN_IF_ERROR(status);
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<uint64_t> DigestOf(const InputFile& file, const DigestOptions& options) {
  const BlockDigests& digests = file.digests();
  const auto read_if_new = [&](uint64_t offset, std::span<std::byte> piece) {
    const uint64_t first = offset / BlockDigests::kBlockBytes;
    for (uint64_t i = first; i < std::min(first + kBlocksPerPiece, digests.blocks()); ++i) {
      if (!digests.Has(i)) return file.Read(offset, piece);
    }
    return absl::OkStatus();
  };
  HOTROW_RETURN_IF_ERROR(ForEachPiece(file, options, read_if_new));
  return digests.sum();
}

absl::Status Reverify(const InputFile& file, const DigestOptions& options) {
  if (file.IsTrusted()) return absl::OkStatus();
  const CheckedStamp check = CheckedStamp::Now(file.Stamp());
  if (check.stamp.size != file.size()) return file.CheckUnchanged();
  HOTROW_RETURN_IF_ERROR(
      ForEachPiece(file, options, [&](uint64_t offset, std::span<std::byte> piece) {
        return file.ReadVerified(offset, piece);
      }));
  if (check.is_final()) file.Trust(check.stamp);
  return absl::OkStatus();
}

}  // namespace hotrow
