#include "loadtest/workload/parsing/gzip.h"

#include <zlib.h>

#include <string>

#include "base/system/file.h"
#include "base/units.h"
#include "tests/support/files.h"
#include "tests/support/matchers.h"

namespace hotrow::test {
namespace {

class Gzip : public testing::Test {
 protected:
  std::string Compress(const std::string& text) const {
    const std::filesystem::path path = dir_.path() / "member";
    gzFile file = gzopen(path.c_str(), "wb");
    EXPECT_EQ(gzputs(file, text.c_str()), std::ssize(text));
    EXPECT_EQ(gzclose(file), Z_OK);
    return Must(ReadFile(path, kMiB));
  }

  absl::StatusOr<std::string> Read(const std::string& bytes, size_t limit = kMiB) const {
    return loadtest::ReadInflated(dir_.Write("t.gz", bytes), limit);
  }

  TempDir dir_;
};

TEST_F(Gzip, PlainTextAndEveryMemberAreRead) {
  const std::string large(200'000, '7');
  EXPECT_EQ(Must(Read(large)), large);
  EXPECT_EQ(Must(Read(Compress(large) + Compress("\n1,2\n"))), large + "\n1,2\n");
}

TEST_F(Gzip, AFileThatIsCutShortOrDamagedIsRefused) {
  std::string bytes = Compress("1,2\n3,4\n");
  for (size_t size = 2; size < bytes.size(); ++size) {
    EXPECT_THAT(Read(bytes + bytes.substr(0, size)).status(),
                IsError(Code::kDataLoss, "t.gz", "unexpected end"));
  }
  bytes[bytes.size() - 6] ^= 1;  // In the checksum.
  EXPECT_THAT(Read(bytes).status(), IsError(Code::kDataLoss, "t.gz"));
  EXPECT_THAT(loadtest::ReadInflated(dir_.path() / "none", kMiB).status(),
              IsError(Code::kNotFound, "none"));
}

TEST_F(Gzip, TheLimitIsOnTheInflatedText) {
  const std::string bytes = Compress(std::string(1000, '7'));
  EXPECT_EQ(Must(Read(bytes, 1000)).size(), 1000);
  EXPECT_THAT(Read(bytes, 999).status(), IsError(Code::kInvalidArgument, "t.gz", "over 999 B"));
}

}  // namespace
}  // namespace hotrow::test
