#include "backends/cpu/cpu_backend.h"

#include <sys/resource.h>
#include <unistd.h>

#include <filesystem>
#include <fstream>
#include <future>
#include <set>
#include <string>
#include <thread>

#include "backends/cpu/task_split.h"
#include "cache/cpu/row_reader.h"
#include "cache/stats/monitor.h"
#include "tests/backends/scenario.h"
#include "tests/support/files.h"
#include "tests/support/matchers.h"

namespace hotrow::test {
namespace {

using testing::ElementsAre;

// Whether a gather of that many 64-byte rows is finished by the thread that asked for it.
bool RunsInline(size_t count, bool may_run_inline) {
  const auto backend = NewCpuBackend({.threads = 1, .max_inline_cost = 128 * kKiB});
  const auto tables =
      Must(backend->Load(std::vector{SourceOf(CountingMatrix("a", 1, 16), {})}, {}, {}));
  const std::vector<int64_t> rows(count);
  std::vector<std::byte> output(count * 64);
  const WorkItem item{
      .operation = Operation::kGather, .rows = rows, .output = {0, 64, output.data()}};
  std::promise<std::thread::id> finisher;
  auto future = finisher.get_future();
  backend->Run({tables.get(), {&item, 1}, {}, may_run_inline},
               [finisher = std::move(finisher)](const BatchResult&) mutable {
                 finisher.set_value(std::this_thread::get_id());
               });
  return future.get() == std::this_thread::get_id();
}

TEST(CpuBackend, OnlyAShortBatchRunsOnAnIdleCallersThread) {
  EXPECT_TRUE(RunsInline(1024, true));
  EXPECT_FALSE(RunsInline(1025, true));
  EXPECT_FALSE(RunsInline(1, false));
}

// A CPU backend, and models that are loaded on a thread of low priority, as later versions are.
class CacheThreads : public testing::Test {
 protected:
  static constexpr size_t kPreadThreads = cache::RowReader::kPreadThreads;

  struct Model {
    // Looks up enough rows that miss for a pread reader to use all of its threads.
    void Miss() const { EXPECT_GT(scenario.Gather(RowsFrom(0, 1000)).misses, 900); }

    Scenario scenario;
    std::unique_ptr<cache::Monitor> monitor;
  };

  Model Load(cache::Reader reader, Placement placement = Placement::kCached) const {
    const auto load = [&] {
      EXPECT_EQ(setpriority(PRIO_PROCESS, gettid(), nice_ + 10), 0);
      const std::vector tables = {SourceOf(CountingMatrix("t", 1000), {}, placement)};
      const cache::Options options{.size = {.share = 0.02}, .reader = reader};
      return Model{
          Scenario(*backend_, tables, options),
          std::make_unique<cache::Monitor>(cache::Layout::For(tables, options), options.policy)};
    };
    return std::async(std::launch::async, load).get();
  }

  // The ids of the process's threads, except for io_uring's kernel workers.
  static std::set<int> ThreadIds() {
    std::set<int> ids;
    for (const auto& task : std::filesystem::directory_iterator("/proc/self/task")) {
      std::string name;
      if (std::getline(std::ifstream(task.path() / "comm"), name) && !name.starts_with("iou-")) {
        ids.insert(std::stoi(task.path().filename()));
      }
    }
    return ids;
  }

  // Expects that the test has added `count` threads, and that no thread has a lower priority.
  void ExpectNewThreads(size_t count) const {
    const auto added = [&] {
      return static_cast<size_t>(std::ranges::count_if(
          ThreadIds(), [&](int id) { return !threads_at_start_.contains(id); }));
    };
    // A thread stays in /proc for a moment after it has been joined.
    for (int i = 0; i < 5000 && added() > count; ++i) {
      std::this_thread::sleep_for(std::chrono::milliseconds(1));
    }
    EXPECT_EQ(added(), count);
    for (const int id : ThreadIds()) EXPECT_LE(getpriority(PRIO_PROCESS, id), nice_);
  }

  const int nice_ = getpriority(PRIO_PROCESS, gettid());
  const std::unique_ptr<Backend> backend_ = NewCpuBackend({.threads = 2});
  const std::set<int> threads_at_start_ = ThreadIds();
};

TEST_F(CacheThreads, DoNotInheritTheLoadersPriority) {
  const Model model = Load(cache::Reader::kPread);
  model.Miss();
  model.monitor->Read(SystemClock().Now());
  ExpectNewThreads(kPreadThreads + 1);
}

TEST_F(CacheThreads, AreSharedByModelsAndEndWithTheLastOne) {
  for (int i = 0; i < 3; ++i) {
    ExpectNewThreads(0);
    const std::array models = {Load(cache::Reader::kPread), Load(cache::Reader::kPread)};
    for (const Model& model : models) model.Miss();
    ExpectNewThreads(kPreadThreads);
  }
}

TEST_F(CacheThreads, AreNotStartedUnlessPreadIsUsed) {
  const Model resident = Load(cache::Reader::kPread, Placement::kResident);
  resident.scenario.Gather(RowsFrom(0, 1000));
  ExpectNewThreads(0);

  if (!cache::RowReader::Create(cache::Reader::kIoUring, nullptr).ok())
    GTEST_SKIP() << "no io_uring";
  const Model cached = Load(cache::Reader::kIoUring);
  cached.Miss();
  ExpectNewThreads(0);
}

TEST(TaskSplit, CutsBetweenBagsIntoEvenTasks) {
  const TableView table{{Precision::kFp32, 16}};  // A row, read or written, costs 64.
  const std::vector<int64_t> rows(19);
  const std::vector<uint32_t> lengths = {1, 1, 1, 1, 15, 0, 0};
  const WorkItem item{.rows = rows, .lengths = lengths, .output = {0, 64}};
  std::vector<std::array<size_t, 3>> parts;
  for (const cpu::Task& task : cpu::SplitIntoTasks({&table, 1}, {&item, 1}, size_t{4} * 64)) {
    ASSERT_EQ(task.size(), 1);
    parts.push_back({task[0].output.offset / 64, task[0].lengths.size(), task[0].rows.size()});
  }
  EXPECT_THAT(parts, ElementsAre(ElementsAre(0, 2, 2), ElementsAre(2, 2, 2), ElementsAre(4, 1, 15),
                                 ElementsAre(5, 2, 0)));
}

}  // namespace
}  // namespace hotrow::test
