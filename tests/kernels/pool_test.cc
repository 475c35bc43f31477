// What is particular to the CPU kernel. Its answers are checked by backends/conformance_test.cc.

#include "kernels/cpu/pool.h"

#include <sys/mman.h>

#include <atomic>
#include <cstring>
#include <thread>
#include <vector>

#include "base/system/pages.h"
#include "tests/support/devices.h"
#include "tests/support/files.h"
#include "tests/support/matchers.h"
#include "tests/support/reference.h"

namespace hotrow::test {
namespace {

OutputColumns Into(float* row) { return {.buffer = reinterpret_cast<std::byte*>(row)}; }

class Pool : public DeviceTest {};

TEST_P(Pool, RunsTheInstructionSetThatWasChosen) {
  const std::string name = GetParam().name == "cpu_AVX3" ? "cpu_AVX-512" : GetParam().name;
  EXPECT_EQ("cpu_" + std::string(cpu::InstructionSet()), name);
}

TEST_P(Pool, ReadsNoFurtherThanAllowedAndWritesOnlyItsColumns) {
  constexpr size_t kHalf = 64 * 1024;
  const Pages pages = Must(AllocatePages(2 * kHalf));
  ASSERT_EQ(mprotect(&pages[kHalf], kHalf, PROT_NONE), 0);
  Random random(1);
  const std::vector<int64_t> rows = {0};
  for (uint32_t dim = 1; dim <= 300; dim += dim < 70 ? 1 : 23) {
    const TestTensor tensor = RandomMatrix("t", 1, dim, random);
    for (size_t p = 0; p < NamesOf(Precision{}).size(); ++p) {
      const TableSource table = SourceOf(tensor, static_cast<Precision>(p));
      std::memset(pages.get(), 0xFF, kHalf);  // NaN, in every float format that has one.
      std::byte* row = &pages[kHalf - kRowOverread - table.format().stride()];
      Must(table.Read({0, 1}, row));
      const TableView view{table.format(), reinterpret_cast<uintptr_t>(row),
                           table.format().stride()};
      WorkItem item{.operation = Operation::kGather,
                    .output_type = random.Any<OutputType>(),
                    .rows = rows,
                    .output = {.offset = 64}};
      const size_t bytes = dim * SizeOf(item.output_type);
      std::vector output(bytes + 128, std::byte{0xAA});
      item.output.buffer = output.data();
      cpu::Pool({&view, 1}, {&item, 1});
      ASSERT_TRUE(Matches(output.data(), item, DecodedRows(table))) << p << " x " << dim;
      output.erase(output.begin() + 64, output.end() - 64);
      ASSERT_EQ(output, std::vector(128, std::byte{0xAA})) << p << " x " << dim;
    }
  }
}

// A cache may fill the slots beside a row while that row is pooled. The flag is relaxed, so that
// ThreadSanitizer sees no order between the two, and reports any load that reaches past the row.
TEST_P(Pool, IgnoresNeighboursThatAnotherThreadWrites) {
  Random random(1);
  const std::vector<int64_t> rows = {1};
  for (uint32_t dim = 1; dim <= 70; ++dim) {
    const TestTensor tensor = RandomMatrix("t", 2, dim, random);
    for (size_t p = 0; p < NamesOf(Precision{}).size(); ++p) {
      const TableSource table = SourceOf(tensor, static_cast<Precision>(p));
      const size_t stride = table.format().stride();
      std::vector<std::byte> slots(2 * stride + kRowOverread);
      Must(table.Read({0, 2}, slots.data()));
      std::atomic<bool> written = false;
      const std::jthread writer([&] {
        std::memset(slots.data(), 0xFF, stride);
        std::memset(&slots[2 * stride], 0xFF, kRowOverread);
        written.store(true, std::memory_order_relaxed);
      });
      while (!written.load(std::memory_order_relaxed)) std::this_thread::yield();

      const TableView view{table.format(), reinterpret_cast<uintptr_t>(slots.data()), stride};
      std::vector<float> output(dim);
      const WorkItem item{
          .operation = Operation::kGather, .rows = rows, .output = Into(output.data())};
      cpu::Pool({&view, 1}, {&item, 1});
      ASSERT_TRUE(Matches(item.output.buffer, item, DecodedRows(table))) << p << " x " << dim;
    }
  }
}

TEST_P(Pool, FindsRowsByAddress) {
  const std::vector<float> first = {1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16};
  const std::vector<float> second(16, 100);
  const TableView anywhere{.format = {Precision::kFp32, 2}, .base = 0, .stride = 1};
  const std::vector<int64_t> rows = {reinterpret_cast<intptr_t>(first.data()), kPadding,
                                     reinterpret_cast<intptr_t>(second.data())};
  const std::vector<uint32_t> lengths = {3};
  std::vector<float> output(2);
  const WorkItem item{.rows = rows, .lengths = lengths, .output = Into(output.data())};
  cpu::Pool({&anywhere, 1}, {&item, 1});
  EXPECT_THAT(output, testing::ElementsAre(101, 102));
}

TEST_P(Pool, ReachesPast4GiBAnd2To32Rows) {
  // Only the row that is read has to exist, so the table's base is put that far before it.
  const std::vector<float> row(17, 7);
  const std::vector<int64_t> rows = {(int64_t{1} << 32) + 5};
  const TableView view{
      {Precision::kFp32, 1}, reinterpret_cast<uintptr_t>(row.data()) - 4 * rows[0], 4};
  float output = 0;
  const WorkItem item{.operation = Operation::kGather, .rows = rows, .output = Into(&output)};
  cpu::Pool({&view, 1}, {&item, 1});
  EXPECT_EQ(output, 7);
}

INSTANTIATE_TEST_SUITE_P(, Pool, testing::ValuesIn(InstructionSets()), DeviceTest::NameOf);

}  // namespace
}  // namespace hotrow::test
