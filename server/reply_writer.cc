#include "server/reply_writer.h"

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

  Reply reply;
  std::string framing;
  std::atomic<size_t> owners = 1;
};

}  // namespace

void AppendVarint(std::string& out, uint64_t value) {
  for (; value >= 0x80; value >>= 7) out += static_cast<char>(value | 0x80);
  out += static_cast<char>(value);
}

void AppendNumberField(std::string& out, int field, uint64_t value) {
  AppendVarint(out, field << 3 | kVarint);
  AppendVarint(out, value);
}

void AppendFieldHeader(std::string& out, int field, size_t bytes) {
  AppendVarint(out, field << 3 | kDelimited);
  AppendVarint(out, bytes);
}

void AppendStringField(std::string& out, int field, std::string_view value) {
  AppendFieldHeader(out, field, value.size());
  out += value;
}

grpc::ByteBuffer ReplyWriter::Finish(Reply reply) && {
  auto* backing = new Backing{std::move(reply), std::move(framing_)};
  std::vector<grpc::Slice> slices;
  slices.reserve(2 * loans_.size() + 1);
  const auto add = [&](std::span<const std::byte> bytes) {
    if (bytes.empty()) return;
    ++backing->owners;
    slices.emplace_back(const_cast<std::byte*>(bytes.data()), bytes.size(), Backing::Release,
                        backing);
  };

  const auto framing = std::as_bytes(std::span(backing->framing));
  size_t position = 0;
  for (const Loan& loan : loans_) {
    add(framing.subspan(position, loan.position - position));
    add(loan.bytes);
    position = loan.position;
  }
  add(framing.subspan(position));
  Backing::Release(backing);
  return {slices.data(), slices.size()};
}

}  // namespace hotrow
