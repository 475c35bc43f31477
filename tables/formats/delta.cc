#include "tables/formats/delta.h"

#include <algorithm>
#include <span>
#include <string_view>

#include "base/checksum.h"
#include "base/status.h"
#include "base/system/file_digest.h"
#include "base/text.h"
#include "tables/formats/safetensors.h"

namespace hotrow {
namespace {

constexpr const char* kDigestKey = "hotrow.digest";

// A sealed delta's digest is that of its file with zeros for the digest's own digits, which
// are in its first block.
absl::StatusOr<uint64_t> WithoutOwnDigits(uint64_t digest, const InputFile& file,
                                          std::string_view digits) {
  std::string block(std::min(file.size(), BlockDigests::kBlockBytes), '\0');
  const std::span bytes = std::as_writable_bytes(std::span(block));
  HOTROW_RETURN_IF_ERROR(file.ReadVerified(0, bytes));
  digest -= Xxh3(bytes);
  if (const size_t at = block.find(digits); at != std::string::npos)
    block.replace(at, digits.size(), digits.size(), '0');
  return digest + Xxh3(bytes);
}

// A key that `seal` lacks reads as empty.
absl::Status ReadSeal(Metadata seal, const InputFile& file, DeltaFile& delta) {
  const auto number = ParseNumber<uint64_t>(seal["hotrow.number"]);
  const auto follows = ParseNumber<uint64_t>(seal["hotrow.follows"]);
  const auto history = ParseDigest(seal["hotrow.history"]);
  HOTROW_ASSIGN_OR_RETURN(delta.digest, WithoutOwnDigits(delta.digest, file, seal[kDigestKey]));
  if (ParseDigest(seal[kDigestKey]) != delta.digest || !number || !follows || !history) {
    return DataLoss(
        "{}: its bytes are not those that were published, so it is still being copied "
        "or is damaged",
        file.path());
  }
  if (number != delta.number || follows >= number)
    return DataLoss("{}: it was published as delta {}", file.path(), *number);
  delta.parent = {*follows, *history};
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<DeltaFile> DeltaFile::Check(uint64_t number,
                                           const std::shared_ptr<const InputFile>& file,
                                           const std::stop_token& stop) {
  HOTROW_ASSIGN_OR_RETURN(const TensorFile contents, ReadSafetensors(file));
  HOTROW_ASSIGN_OR_RETURN(const uint64_t digest, DigestOf(*file, {.stop = stop}));
  DeltaFile delta{number, {number - 1}, digest, file->path(), file->opened().stamp};
  for (const StoredTensor& tensor : contents.tensors)
    delta.ids += tensor.shape.size() == 1 ? tensor.shape[0] : 0;
  if (contents.metadata.contains(kDigestKey))
    HOTROW_RETURN_IF_ERROR(ReadSeal(contents.metadata, *file, delta));
  return delta;
}

}  // namespace hotrow
