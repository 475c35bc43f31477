#include "server/protocols/reply_writer.h"

#include <atomic>
#include <utility>

#include "grpcpp/support/slice.h"

namespace hotrow {
namespace {

// All that a message's slices point to.
struct Backing {
  static void Release(void* self) {
    auto* backing = static_cast<Backing*>(self);
    if (--backing->owners == 0) delete backing;
  }

  Lease output;
  MemoryBudget::Reservation reservation;
  std::string framing;
  std::atomic<size_t> owners = 1;
};

}  // namespace

void ReplyWriter::AppendBorrowed(std::span<const std::byte> bytes) {
  Borrowed* last = borrowed_.empty() ? nullptr : &borrowed_.back();
  if (last != nullptr && last->position == framing_.size() &&
      std::to_address(last->bytes.end()) == bytes.data()) {
    last->bytes = {last->bytes.data(), last->bytes.size() + bytes.size()};
  } else {
    borrowed_.push_back({framing_.size(), bytes});
  }
}

grpc::ByteBuffer ReplyWriter::Finish(Reply reply) && {
  // Not the version, which a slow reader would keep from being freed.
  auto* backing =
      new Backing{std::move(reply.output), std::move(reply.reservation), std::move(framing_)};
  absl::InlinedVector<grpc::Slice, 5> slices;
  slices.reserve(2 * borrowed_.size() + 1);
  const auto add = [&](std::span<const std::byte> bytes) {
    if (bytes.empty()) return;
    ++backing->owners;
    slices.emplace_back(const_cast<std::byte*>(bytes.data()), bytes.size(), Backing::Release,
                        backing);
  };

  const auto framing = std::as_bytes(std::span(backing->framing));
  size_t position = 0;
  for (const Borrowed& borrowed : borrowed_) {
    add(framing.subspan(position, borrowed.position - position));
    add(borrowed.bytes);
    position = borrowed.position;
  }
  add(framing.subspan(position));
  Backing::Release(backing);
  return {slices.data(), slices.size()};
}

}  // namespace hotrow
