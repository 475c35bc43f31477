#include "loadtest/workload/parsing/gzip.h"

#include <zlib.h>

#include <array>
#include <memory>

#include "base/status.h"
#include "base/system/file.h"
#include "base/units.h"

namespace hotrow::loadtest {

absl::StatusOr<std::string> ReadInflated(const std::filesystem::path& path, size_t max_bytes) {
  const auto too_large = [&] {
    return InvalidArgument("{}: it holds over {} of text; take its first lines, as with head",
                           path.native(), FormatSize(max_bytes));
  };
  if (FileStamp::Of(path).size > max_bytes) return too_large();
  const std::unique_ptr<gzFile_s, int (*)(gzFile)> file(gzopen(path.c_str(), "rbe"), gzclose);
  if (!file) return ErrnoStatus(path.native());

  std::string text;
  std::array<char, 64 * kKiB> buffer;
  for (int got = 0; (got = gzread(file.get(), buffer.data(), buffer.size())) > 0;) {
    if (text.size() + got > max_bytes) return too_large();
    text.append(buffer.data(), got);
  }
  // A file that is cut short ends the loop as a whole one does. zlib's message names the file.
  int code = Z_OK;
  const char* message = gzerror(file.get(), &code);
  if (code != Z_OK) return DataLoss("{}", message);
  return text;
}

}  // namespace hotrow::loadtest
