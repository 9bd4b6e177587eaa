// Cgroups on trees as the kernel lays them out, and sums over processes.
#include <filesystem>
#include <fstream>

#include "base/process/proc.h"
#include "tests/support/manual_run.h"
#include "trainer/resources/cgroup.h"

namespace steptare::internal {
namespace {

struct Cgroups : testing::Test {
  void Write(const std::string& name, const std::string& text) const {
    std::filesystem::create_directories(std::filesystem::path(root + name).parent_path());
    std::ofstream(root + name) << text;
  }
  const std::string root =
      testing::TempDir() + testing::UnitTest::GetInstance()->current_test_info()->name();
};

TEST_F(Cgroups, OfVersionTwoTheTightestAboveTheProcessHolds) {
  Write("/cgroup", "0::/slurm/job/step\n");
  Write("/mountinfo", "30 24 0:26 / " + root + "/fs rw,nosuid shared:4 - cgroup2 cgroup2 rw\n");
  Write("/fs/slurm/job/step/memory.max", "max\n");
  Write("/fs/slurm/job/step/cpu.max", "max 100000\n");
  Write("/fs/slurm/job/memory.max", "8000\n");
  Write("/fs/slurm/job/memory.current", "7000\n");
  Write("/fs/slurm/job/memory.stat", "anon 4000\ninactive_file 2000\nactive_file 1000\n");
  Write("/fs/slurm/job/cpu.max", "150000 100000\n");
  Write("/fs/slurm/job/cpu.stat", "nr_throttled 7\nthrottled_usec 2500000\n");
  Write("/fs/slurm/memory.max", "90000\n");
  Write("/fs/slurm/memory.current", "10000\n");
  const Cgroup group(root);
  const Cgroup::Memory memory = group.TightestMemory().value_or(Cgroup::Memory());
  const Cgroup::Quota quota = group.TightestQuota().value_or(Cgroup::Quota());
  EXPECT_EQ(std::tuple(memory.limit, memory.used, quota.cores, quota.throttled_seconds),
            std::tuple(8000, 4000, 1.5, 2.5));
}

TEST_F(Cgroups, OfVersionOneAContainerSeesItsOwnPart) {
  Write("/cgroup", "5:cpuset:/\n4:cpu,cpuacct:/docker/abc\n3:memory:/docker/abc\n0::/\n");
  Write("/mountinfo", "1 0 0:1 /docker/abc " + root +
                          "/set rw - cgroup cgroup rw,cpuset\n2 0 0:2 /docker/abc " + root +
                          "/cpu rw - cgroup cgroup rw,cpu,cpuacct\n3 0 0:3 /docker/abc " + root +
                          "/memory rw - cgroup cgroup rw,memory\n");
  Write("/memory/memory.limit_in_bytes", "8000\n");
  Write("/memory/memory.usage_in_bytes", "7000\n");
  Write("/memory/memory.stat", "inactive_file 1\ntotal_inactive_file 500\n");
  Write("/cpu/cpu.cfs_quota_us", "50000\n");
  Write("/cpu/cpu.cfs_period_us", "100000\n");
  Write("/cpu/cpu.stat", "throttled_time 3000000000\n");
  const Cgroup group(root);
  const Cgroup::Memory memory = group.TightestMemory().value_or(Cgroup::Memory());
  const Cgroup::Quota quota = group.TightestQuota().value_or(Cgroup::Quota());
  EXPECT_EQ(std::tuple(memory.limit, memory.used, quota.cores, quota.throttled_seconds),
            std::tuple(8000, 6500, 0.5, 3));
  Write("/memory/memory.limit_in_bytes", "9223372036854771712\n");
  Write("/cpu/cpu.cfs_quota_us", "-1\n");
  EXPECT_FALSE(group.TightestMemory() || group.TightestQuota());
}

TEST_F(Cgroups, WhatCannotBeReadIsAbsent) {
  EXPECT_FALSE(Cgroup(root).TightestMemory() || Cgroup(root).TightestQuota());
}

TEST(Tally, KeepsWhatMembersDidBeforeTheyWent) {
  Tally tally;
  tally.Note(1, 100);
  EXPECT_EQ(tally.Close(), 0);
  tally.Note(1, 103);
  tally.Note(2, 4);
  EXPECT_EQ(tally.Close(), 7);
  tally.Note(1, 104);
  EXPECT_EQ(tally.Close(), 8);
}

}  // namespace
}  // namespace steptare::internal
