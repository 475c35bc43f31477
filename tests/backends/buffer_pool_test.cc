#include "backends/buffer_pool.h"

#include <optional>

#include "base/units.h"
#include "tests/support/matchers.h"

namespace hotrow::test {
namespace {

class BufferPoolTest : public testing::Test {
 protected:
  BufferPool::Buffer Borrow(size_t bytes) { return Must(pool_->Borrow(bytes)); }

  size_t allocations_ = 0;
  size_t live_bytes_ = 0;
  std::optional<BufferPool> pool_{std::in_place, kMiB, [this](size_t bytes) {
                                    ++allocations_;
                                    live_bytes_ += bytes;
                                    return BufferPool::Buffer(new std::byte[bytes],
                                                              [this, bytes](const std::byte* data) {
                                                                live_bytes_ -= bytes;
                                                                delete[] data;
                                                              });
                                  }};
};

TEST_F(BufferPoolTest, ReusesABufferOnlyOnceItIsReturned) {
  auto first = Borrow(100 * kKiB);
  const std::byte* address = first.get();
  EXPECT_NE(Borrow(100 * kKiB).get(), address);
  first.reset();
  EXPECT_EQ(Borrow(70 * kKiB).get(), address);
  EXPECT_EQ(allocations_, 2);
}

TEST_F(BufferPoolTest, IsScarceWhileMoreThanItsSizeIsLent) {
  const auto whole = Borrow(kMiB);
  EXPECT_FALSE(pool_->scarce());
  auto more = Borrow(1);
  EXPECT_TRUE(pool_->scarce());
  more.reset();
  EXPECT_FALSE(pool_->scarce());
}

TEST_F(BufferPoolTest, ALargeIdleBufferIsFreedToKeepASmallerOne) {
  Borrow(4 * kMiB);
  EXPECT_EQ(live_bytes_, 0);
  Borrow(kMiB);
  for (int i = 0; i < 10; ++i) Borrow(64 * kKiB);
  EXPECT_EQ(allocations_, 3);
  EXPECT_EQ(live_bytes_, 64 * kKiB);
}

TEST_F(BufferPoolTest, ABufferMayOutliveThePool) {
  auto buffer = Borrow(64 * kKiB);
  pool_.reset();
  EXPECT_EQ(live_bytes_, 64 * kKiB);
  buffer.reset();
  EXPECT_EQ(live_bytes_, 0);
}

}  // namespace
}  // namespace hotrow::test
