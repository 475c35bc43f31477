#include "backends/cpu/cpu_backend.h"

#include <future>
#include <thread>

#include "backends/cpu/task_split.h"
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
  const WorkItem item{.operation = Operation::kGather, .rows = rows, .output = {0, 64}};
  std::promise<std::thread::id> finisher;
  auto future = finisher.get_future();
  backend->Run({tables.get(), {&item, 1}, {}, count * 64, may_run_inline},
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
