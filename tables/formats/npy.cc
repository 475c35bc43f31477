#include "tables/formats/npy.h"

#include <memory>
#include <optional>
#include <string>
#include <utility>

#include "base/bits.h"
#include "base/status.h"
#include "base/text.h"
#include "base/units.h"

namespace hotrow {
namespace {

// NumPy itself refuses a header of over 10,000 bytes.
constexpr size_t kMaxNpyHeaderBytes = 64 * kKiB;

// Returns the rest of the header, starting at the value of `key`, or "" if there is no such key.
std::string_view ValueAfter(std::string_view header, std::string_view key) {
  const size_t colon = header.find(':', header.find(key));
  return colon == std::string_view::npos ? "" : Trim(header.substr(colon + 1));
}

// If `text` starts with `open`, returns what lies between that and the next `close`.
std::optional<std::string_view> Enclosed(std::string_view text, char open, char close) {
  const size_t end = text.find(close, 1);
  if (!text.starts_with(open) || end == std::string_view::npos) return std::nullopt;
  return text.substr(1, end - 1);
}

// Parses a dtype such as '<f4'.
absl::Status ParseDescr(std::string_view text, StoredTensor& tensor) {
  const char quote = text.starts_with('"') ? '"' : '\'';
  const std::string_view descr = Enclosed(text, quote, quote).value_or("");
  if (descr.size() == 3 && std::string_view("<>|").find(descr[0]) != std::string_view::npos) {
    const size_t kind = std::string_view("fiu").find(descr[1]);
    if (const auto bytes = ParseNumber<int>(descr.substr(2));
        bytes && kind != std::string_view::npos) {
      tensor.dtype = fmt::format("{}{}", "FIU"[kind], *bytes * 8);
      tensor.big_endian = descr[0] == '>' && *bytes > 1;
      return absl::OkStatus();
    }
  }
  return InvalidArgument(
      "it holds {}, not floats or integers of up to 64 bits; convert it with astype",
      descr.empty() ? "records" : Quote(descr));
}

// Parses a shape such as (10, 4).
absl::Status ParseShape(std::string_view text, StoredTensor& tensor) {
  const std::optional<std::string_view> extents = Enclosed(text, '(', ')');
  if (!extents) return DataLoss("its header has no shape");
  for (std::string_view word : Split(*extents, ',')) {
    if (word = Trim(word); word.empty()) continue;
    if (word.ends_with('L')) word.remove_suffix(1);  // From Python 2.
    const auto extent = ParseNumber<uint64_t>(word);
    if (!extent) return DataLoss("its shape is not a list of sizes");
    tensor.shape.push_back(*extent);
  }
  return absl::OkStatus();
}

absl::Status ReadNpyHeader(const InputFile& file, StoredTensor& tensor) {
  // The magic, a version of two bytes, and the header's length: two bytes in version 1, else four.
  std::string start(12, '\0');
  if (file.size() < start.size()) return DataLoss("truncated: it has no whole header");
  HOTROW_RETURN_IF_ERROR(file.Read(0, std::as_writable_bytes(std::span(start))));
  const int version = static_cast<uint8_t>(start[kNpyMagic.size()]);
  if (!start.starts_with(kNpyMagic) || version < 1 || version > 3) {
    return DataLoss("not a .npy file of version 1 to 3");
  }
  const std::byte* length_at = &std::as_bytes(std::span(start))[8];
  const size_t length =
      version == 1 ? LoadUnaligned<uint16_t>(length_at) : LoadUnaligned<uint32_t>(length_at);
  tensor.offset = (version == 1 ? 10 : 12) + length;
  if (length > kMaxNpyHeaderBytes || tensor.offset > file.size()) {
    return DataLoss("its header claims {} bytes, of the file's {}; the limit is {}", length,
                    file.size(), kMaxNpyHeaderBytes);
  }
  std::string header(length, '\0');
  HOTROW_RETURN_IF_ERROR(
      file.Read(tensor.offset - length, std::as_writable_bytes(std::span(header))));

  const std::string_view order = ValueAfter(header, "fortran_order");
  tensor.column_major = order.starts_with("True");
  if (!tensor.column_major && !order.starts_with("False"))
    return DataLoss("its header has no order");
  HOTROW_RETURN_IF_ERROR(ParseDescr(ValueAfter(header, "descr"), tensor));
  HOTROW_RETURN_IF_ERROR(ParseShape(ValueAfter(header, "shape"), tensor));
  HOTROW_ASSIGN_OR_RETURN(tensor.bytes, tensor.CountBytes());
  if (const uint64_t present = file.size() - tensor.offset; tensor.bytes != present) {
    return DataLoss("{}its shape needs {} bytes, but there are {}",
                    present < tensor.bytes ? "truncated: " : "", tensor.bytes, present);
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<StoredTensor> ReadNpy(const std::filesystem::path& path) {
  StoredTensor tensor{{Printable(path.stem().native())}};
  HOTROW_ASSIGN_OR_RETURN(tensor.file, InputFile::Open(path));
  HOTROW_RETURN_IF_ERROR(WithContext(path.native(), ReadNpyHeader(*tensor.file, tensor)));
  return tensor;
}

}  // namespace hotrow
