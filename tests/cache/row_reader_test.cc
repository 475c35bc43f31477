#include "cache/cpu/row_reader.h"

#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

#include <algorithm>
#include <deque>

#include "base/enum_names.h"
#include "tests/support/files.h"
#include "tests/support/matchers.h"

namespace hotrow::test {
namespace {

using cache::Reader;

absl::StatusOr<std::unique_ptr<cache::RowReader>> NewReader(Reader kind) {
  return cache::RowReader::Create(kind,
                                  std::make_shared<ThreadPool>(cache::RowReader::kPreadThreads,
                                                               ThreadPool::Start::kOnFirstTask));
}

class RowReader : public testing::TestWithParam<std::tuple<Reader, bool>> {};

TEST_P(RowReader, ReadsAnyRangesAndFailsThoseThatPassTheEnd) {
  const auto [kind, direct] = GetParam();
  Random random(1);
  std::string bytes(100'003, '\0');
  for (char& byte : bytes) byte = static_cast<char>(random.Below(256));
  const TempDir dir;
  const auto file = Must(InputFile::Open(dir.Write("f", bytes)))->ForRandomReads(direct);
  const auto reader = NewReader(kind);
  if (!file.ok() && direct) GTEST_SKIP() << Message(file.status());
  if (!reader.ok() && kind == Reader::kIoUring) GTEST_SKIP() << Message(reader.status());

  for (const size_t count : {1, 9, 700}) {
    std::deque<std::string> rows;
    std::vector<cache::RowRead> reads;
    while (reads.size() < count) {
      std::string& row = rows.emplace_back(random.Pick<size_t>({1, 80, 512, 9000}), '\0');
      const size_t near_end = bytes.size() - row.size() + random.Pick<size_t>({0, 1, 5000});
      reads.push_back({file->get(), random.OneIn(5) ? near_end : random.Below(90'000),
                       std::as_writable_bytes(std::span(row))});
    }
    (*reader)->Read(reads);
    for (size_t i = 0; i < count; ++i) {
      if (reads[i].offset + rows[i].size() > bytes.size()) {
        ASSERT_THAT(reads[i].status, IsError(Code::kDataLoss, "f: truncated"));
      } else {
        Must(reads[i].status);
        ASSERT_EQ(rows[i], bytes.substr(reads[i].offset, rows[i].size()));
      }
    }
  }
}

INSTANTIATE_TEST_SUITE_P(, RowReader,
                         testing::Combine(testing::Values(Reader::kIoUring, Reader::kPread),
                                          testing::Bool()),
                         [](const auto& test) {
                           return fmt::format("{}_{}", Name(std::get<0>(test.param)),
                                              std::get<1>(test.param) ? "direct" : "buffered");
                         });

// Forbids a system call in this process with seccomp, as a container runtime does.
void Forbid(uint32_t system_call) {
  std::array<sock_filter, 4> filter = {
      {BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, nr)),
       BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, system_call, 0, 1),
       BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EPERM),
       BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW)}};
  const sock_fprog program{filter.size(), filter.data()};
  prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0);
  prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program);
}

TEST(RowReaderDeathTest, PreadStandsInWhereIoUringIsForbidden) {
  const TempDir dir;
  const auto file = Must(Must(InputFile::Open(dir.Write("f", "abc")))->ForRandomReads(false));
  const auto read_without = [&](uint32_t system_call) {
    Forbid(system_call);
    std::byte byte{};
    cache::RowRead read{file.get(), 1, {&byte, 1}};
    Must(NewReader(Reader::kAuto))->Read({&read, 1});
    fmt::print(stderr, "{}\n", Message(NewReader(Reader::kIoUring).status()));
    _exit(static_cast<int>(byte));
  };
  EXPECT_EXIT(read_without(SYS_io_uring_setup), testing::ExitedWithCode('b'),
              "read with pread.*cache.reader: io_uring: Operation not permitted");
  EXPECT_EXIT(read_without(SYS_io_uring_enter), testing::ExitedWithCode('b'), "");
}

}  // namespace
}  // namespace hotrow::test
