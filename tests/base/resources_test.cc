#include "base/system/resources.h"

#include "gtest/gtest.h"
#include "tests/support/files.h"

namespace hotrow::test {
namespace {

TEST(Resources, Version2TakesTheTightestAncestor) {
  const TempDir root;
  root.Write("proc/self/cgroup", "0::/pods/a:b/app\n");
  root.Write("sys/fs/cgroup/pods/cpu.max", "800000 100000\n");
  root.Write("sys/fs/cgroup/pods/a:b/cpu.max", "150000 100000\n");
  root.Write("sys/fs/cgroup/pods/a:b/app/cpu.max", "max 100000\n");
  root.Write("sys/fs/cgroup/pods/a:b/app/memory.max", "1048576\n");
  const CgroupLimits limits = ReadCgroupLimits(root.path());
  EXPECT_EQ(limits.cpus, 1.5);
  EXPECT_EQ(limits.memory_bytes, 1048576);
}

TEST(Resources, Version1IsReadWhereAContainerMountsIt) {
  const TempDir root;
  root.Write("proc/self/cgroup", "5:memory:/docker/x\n4:cpu,cpuacct:/docker/x\n");
  root.Write("sys/fs/cgroup/cpu,cpuacct/cpu.cfs_quota_us", "50000\n");
  root.Write("sys/fs/cgroup/cpu,cpuacct/cpu.cfs_period_us", "100000\n");
  root.Write("sys/fs/cgroup/memory/memory.limit_in_bytes", "4096\n");
  const CgroupLimits limits = ReadCgroupLimits(root.path());
  EXPECT_EQ(limits.cpus, 0.5);
  EXPECT_EQ(limits.memory_bytes, 4096);
}

TEST(Resources, WhatIsSpareIsWithinTheLimitAndTheMachineLessATenthAndWhatIsPromised) {
  const TempDir root;
  root.Write("proc/self/cgroup", "0::/\n");
  root.Write("sys/fs/cgroup/memory.max", "1024000\n");
  root.Write("proc/self/status", "RssAnon:\t     300 kB\nRssFile:\t 999 kB\nRssShmem:\t 50 kB\n");
  root.Write("proc/meminfo", "MemFree: 1 kB\nMemAvailable:    9000 kB\n");
  EXPECT_EQ(SpareMemory(root.path()), 550 * kKiB);
  root.Write("proc/meminfo", "MemAvailable:    400 kB\n");
  {
    const PromisedMemory load(kMiB);
    EXPECT_EQ(SpareMemory(root.path()), 0);
  }
  EXPECT_EQ(SpareMemory(root.path()), 300 * kKiB);
}

TEST(Resources, NoQuotaIsNoLimit) {
  const TempDir root;
  root.Write("proc/self/cgroup", "4:cpu:/\n");
  root.Write("sys/fs/cgroup/cpu/cpu.cfs_quota_us", "-1\n");
  root.Write("sys/fs/cgroup/cpu/cpu.cfs_period_us", "100000\n");
  EXPECT_EQ(ReadCgroupLimits(root.path()).cpus, std::nullopt);
}

TEST(Resources, LimitsOnlyEverLowerWhatTheMachineHas) {
  EXPECT_EQ(UsableCpus({.cpus = 0.1}), 1);
  EXPECT_EQ(UsableCpus({.cpus = 1.5}), std::min<size_t>(2, UsableCpus({})));
  EXPECT_EQ(UsableCpus({.cpus = 1e6}), UsableCpus({}));
  EXPECT_EQ(UsableMemory({.memory_bytes = 4096}), 4096);
  EXPECT_EQ(UsableMemory({.memory_bytes = SIZE_MAX}), UsableMemory({}));
}

}  // namespace
}  // namespace hotrow::test
