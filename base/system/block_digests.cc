#include "base/system/block_digests.h"

#include <algorithm>
#include <new>

#include "base/bits.h"
#include "base/checksum.h"
#include "base/spans.h"

namespace hotrow {
namespace {

uint32_t CheckFor(uint64_t hash) { return static_cast<uint32_t>(hash) | 1; }

std::span<const std::byte> TakeBlock(std::span<const std::byte>& bytes) {
  return TakeFront(bytes, std::min(bytes.size(), BlockDigests::kBlockBytes));
}

}  // namespace

// With calloc(), a large file of which only the header is read costs no memory.
BlockDigests::BlockDigests(uint64_t file_bytes)
    : blocks_(CeilDiv(file_bytes, kBlockBytes)),
      checks_(static_cast<uint32_t*>(std::calloc(blocks_ + 1, sizeof(uint32_t))), &std::free) {
  if (!checks_) throw std::bad_alloc();
}

void BlockDigests::Add(uint64_t first_block, std::span<const std::byte> bytes) {
  uint64_t added = 0;
  for (uint64_t block = first_block; !bytes.empty(); ++block) {
    const std::span<const std::byte> contents = TakeBlock(bytes);
    if (Has(block)) continue;
    const uint64_t hash = Xxh3(contents, block);
    if (uint32_t none = 0; CheckOf(block).compare_exchange_strong(none, CheckFor(hash)))
      added += hash;
  }
  sum_ += added;
}

bool BlockDigests::Match(uint64_t first_block, std::span<const std::byte> bytes) const {
  for (uint64_t block = first_block; !bytes.empty(); ++block) {
    if (CheckOf(block) != CheckFor(Xxh3(TakeBlock(bytes), block))) return false;
  }
  return true;
}

}  // namespace hotrow
