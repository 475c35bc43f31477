// Files, pages and the real clock.

#include <sys/stat.h>

#include <atomic>
#include <filesystem>
#include <future>
#include <thread>

#include "base/clock.h"
#include "base/rate_limiter.h"
#include "base/system/file.h"
#include "base/system/pages.h"
#include "tests/support/files.h"
#include "tests/support/matchers.h"

namespace hotrow::test {
namespace {

TEST(OutputFile, AppearsWholeOrNotAtAll) {
  const TempDir dir;
  const auto path = dir.Write("file", "old");
  {
    OutputFile abandoned = Must(OutputFile::Create(path));
    Must(abandoned.Append("half"));
  }
  EXPECT_EQ(Must(ReadFile(path, 100)), "old");
  EXPECT_EQ(std::distance(std::filesystem::directory_iterator(dir.path()), {}), 1);

  OutputFile file = Must(OutputFile::Create(path));
  Must(file.Append("new"));
  Must(file.Commit());
  EXPECT_EQ(Must(ReadFile(path, 100)), "new");
}

TEST(OutputFile, TwoWritersOfOneFileKeepApart) {
  const TempDir dir;
  const auto path = dir.path() / "file";
  OutputFile first = Must(OutputFile::Create(path));
  OutputFile second = Must(OutputFile::Create(path));
  Must(first.Append("first"));
  Must(second.Append("2nd"));
  Must(first.Commit(OutputFile::IfPresent::kFail));
  EXPECT_THAT(second.Commit(OutputFile::IfPresent::kFail), IsError(Code::kAlreadyExists));
  EXPECT_EQ(Must(ReadFile(path, 100)), "first");
}

TEST(InputFile, RefusesAPipeWithoutWaitingForAWriter) {
  const TempDir dir;
  ASSERT_EQ(mkfifo((dir.path() / "pipe").c_str(), 0600), 0);
  EXPECT_THAT(InputFile::Open(dir.path() / "pipe").status(),
              IsError(Code::kInvalidArgument, "pipe: not a regular file"));
}

TEST(ReadFile, StopsAtItsLimit) {
  EXPECT_THAT(ReadFile("/dev/zero", kMiB).status(), IsError(Code::kInvalidArgument, "1.00 MiB"));
}

TEST(Pages, KeepTheirContentsAsTheyGrowAndWhenTheyCannot) {
  Pages pages;
  for (size_t bytes = 1; bytes <= 64 * kMiB; bytes *= 4) {
    Must(GrowPages(pages, bytes));
    EXPECT_EQ(std::exchange(pages[bytes - 1], std::byte{7}), std::byte{0});
  }
  EXPECT_THAT(GrowPages(pages, size_t{1} << 60), IsError(Code::kResourceExhausted));
  EXPECT_EQ(reinterpret_cast<uintptr_t>(pages.get()) % (2 * kMiB), 0);
  for (size_t bytes = 1; bytes <= 64 * kMiB; bytes *= 4) EXPECT_EQ(pages[bytes - 1], std::byte{7});
}

TEST(Pages, LargeOnesAreAlignedForHugePages) {
  const Pages pages = Must(AllocatePages(3 * kMiB));
  EXPECT_EQ(reinterpret_cast<uintptr_t>(pages.get()) % (2 * kMiB), 0);
  EXPECT_EQ(pages[3 * kMiB - 1], std::byte{0});
  EXPECT_THAT(AllocatePages(size_t{1} << 60).status(), IsError(Code::kResourceExhausted));
}

TEST(SystemClock, AnAlarmRingsAtTheSoonestTimeAskedFor) {
  std::promise<TimePoint> rang;
  const auto alarm = SystemClock().NewAlarm([&] {
    rang.set_value(SystemClock().Now());
    return kNever;
  });
  const TimePoint soon = SystemClock().Now() + std::chrono::milliseconds(5);
  alarm->RingBy(soon + std::chrono::hours(2));
  alarm->RingBy(soon);
  alarm->RingBy(soon + std::chrono::hours(1));
  EXPECT_GE(rang.get_future().get(), soon);
}

TEST(SystemClock, AnAlarmThatKeepsRingingCanBeDestroyedAtAnyMoment) {
  for (int round = 0; round < 100; ++round) {
    std::atomic<int> rings = 0;
    auto alarm = SystemClock().NewAlarm([&] {
      ++rings;
      return SystemClock().Now();
    });
    alarm->RingBy(SystemClock().Now());
    while (rings < 2) std::this_thread::yield();
    alarm.reset();
    const int last = rings;
    std::this_thread::yield();
    EXPECT_EQ(rings, last);
  }
}

TEST(RateLimiter, AdmitsOneEventPerIntervalAndCountsTheRest) {
  RateLimiter limiter(std::chrono::seconds(1));
  const TimePoint start;
  EXPECT_EQ(limiter.Admit(start), 0);
  EXPECT_EQ(limiter.Admit(start), std::nullopt);
  EXPECT_EQ(limiter.Admit(start + std::chrono::milliseconds(999)), std::nullopt);
  EXPECT_EQ(limiter.Admit(start + std::chrono::seconds(1)), 2);
  EXPECT_EQ(limiter.Admit(start + std::chrono::seconds(2)), 0);
}

}  // namespace
}  // namespace hotrow::test
