#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include <algorithm>
#include <bit>
#include <numeric>
#include <random>
#include <thread>
#include <vector>

#include "base/process/replace_file.h"
#include "tests/support/full_disk.h"
#include "tests/toolkit/state/scratch.h"
#include "toolkit/state/background_write.h"
#include "toolkit/state/checksum.h"
#include "toolkit/state/host_copy.h"
#include "toolkit/state/slabs.h"

namespace steptare {
namespace {

using testing::HasSubstr;
using testing::ThrowsMessage;
namespace fs = std::filesystem;

void Replace(
    const fs::path& path, const std::string& text, const std::function<void()>& meanwhile = [] {}) {
  internal::ReplaceFile(path, [&](std::ostream& out) { out << text, meanwhile(); },
                        {.durable = true});
}

using ReplacingAFile = ScratchTest;

TEST_F(ReplacingAFile, ShowsTheOldContentsUntilTheEnd) {
  Replace(path_, "old");
  Replace(path_, "newer", [&] { EXPECT_EQ(Contents(path_), "old"); });
  EXPECT_EQ(Contents(path_), "newer");
  EXPECT_EQ(Files(), 1);
}

TEST_F(ReplacingAFile, AnExceptionOfTheWriterPassesThroughAndLeavesNothing) {
  Replace(path_, "old");
  const auto fail = [](std::ostream& out) { out << "new", throw std::out_of_range("mine"); };
  EXPECT_THROW(internal::ReplaceFile(path_, fail), std::out_of_range);
  EXPECT_EQ(Contents(path_), "old");
  EXPECT_EQ(Files(), 1);
}

TEST_F(ReplacingAFile, ExitWaitsForAWriteInTheBackground) {
  const auto write_and_exit = [&] {
    const internal::BackgroundWrite write([&] { Replace(path_, "whole", [] { usleep(50'000); }); });
    std::exit(3);
  };
  EXPECT_EXIT(write_and_exit(), testing::ExitedWithCode(3), "");
  EXPECT_EQ(Contents(path_), "whole");
}

TEST_F(ReplacingAFile, AChildForkedDuringAWriteDoesNotWaitForIt) {
  std::promise<void> begun;
  std::promise<void> forked;
  internal::BackgroundWrite write(
      [&] { Replace(path_, "parent's", [&] { begun.set_value(), forked.get_future().wait(); }); });
  begun.get_future().wait();
  const pid_t child = fork();
  if (child == 0) {
    write.Wait();
    _exit(write.running() ? 1 : 0);
  }
  int status = -1;
  waitpid(child, &status, 0);
  EXPECT_EQ(status, 0);
  EXPECT_TRUE(write.running());
  forked.set_value();
  write.Wait();
  EXPECT_EQ(Contents(path_), "parent's");
}

TEST_F(ReplacingAFile, AFullDiskKeepsTheOldFileAndLeavesNothing) {
  Replace(path_, "old");
  EXPECT_THAT(
      [&] {
        const test::FullDisk full(10);
        Replace(path_, std::string(100, 'x'));
      },
      ThrowsMessage<std::runtime_error>(HasSubstr("File too large")));
  EXPECT_EQ(Contents(path_), "old");
  EXPECT_EQ(Files(), 1);
}

TEST_F(ReplacingAFile, AKilledWriterKeepsTheOldFileAndTheNextOneClearsUp) {
  Replace(path_, "old");
  EXPECT_EXIT(
      { Replace(path_, std::string(2 << 20, 'x'), [] { raise(SIGKILL); }); },
      testing::KilledBySignal(SIGKILL), "");
  EXPECT_EQ(Contents(path_), "old");
  EXPECT_EQ(Files(), 2);
  Replace(path_, "new");
  EXPECT_EQ(Contents(path_), "new");
  EXPECT_EQ(Files(), 1);
}

TEST_F(ReplacingAFile, ASecondWriterIsRefusedAndHarmsNothing) {
  Replace(path_, "first", [&] {
    EXPECT_THAT([&] { Replace(path_, "second"); },
                ThrowsMessage<std::runtime_error>(HasSubstr("give each rank its own path")));
  });
  EXPECT_EQ(Contents(path_), "first");
}

TEST_F(ReplacingAFile, KeepsALinkAndThePermissions) {
  Replace(path_, "old");
  fs::permissions(path_, fs::perms(0600));
  fs::create_symlink(path_, folder_ / "latest");
  Replace(folder_ / "latest", "new");
  EXPECT_TRUE(fs::is_symlink(folder_ / "latest"));
  EXPECT_EQ(Contents(path_), "new");
  EXPECT_EQ(fs::status(path_).permissions(), fs::perms(0600));
}

TEST_F(ReplacingAFile, MakesFoldersButReplacesOnlyFiles) {
  Replace(folder_ / "a/b/state.pt", "new");
  EXPECT_EQ(Contents(folder_ / "a/b/state.pt"), "new");
  ASSERT_EQ(mkfifo((folder_ / "pipe").c_str(), 0600), 0);
  for (const char* name : {"a", "pipe", "missing/"}) {
    EXPECT_THAT([&] { Replace(folder_ / name, "x"); },
                ThrowsMessage<std::runtime_error>(HasSubstr("name a file")));
  }
}

TEST(HostCopyTest, CopiesAnySizeAndAlignmentHoweverThreadsSplitIt) {
  std::mt19937 random(1);
  for (int round = 0; round < 100; ++round) {
    std::vector<char> from(8000);
    std::ranges::generate(from, [&] { return static_cast<char>(random() | 1U); });
    std::vector<char> to(from.size());
    std::vector<char> expected(from.size());
    HostCopy copy;
    for (size_t at = 0; at < 7000;) {
      const size_t size = random() % 4 == 0 ? 0 : random() % 700;
      const size_t source = random() % 7000;
      copy.Add(&to[at], &from[source], size);
      std::copy_n(&from[source], size, &expected[at]);
      at += size + random() % 9;
    }
    const size_t middle = random() % copy.bytes();
    std::thread other([&] { copy.Run(middle, copy.bytes()); });
    copy.Run(0, middle);
    other.join();
    ASSERT_EQ(to, expected);
  }
}

TEST(SlabsTest, BuffersLieApartInPowersOfTwoWithinTheLimit) {
  std::mt19937 random(2);
  for (int round = 0; round < 200; ++round) {
    std::vector<size_t> sizes(random() % 30);
    std::ranges::generate(sizes, [&] { return 1 + random() % (8U << (random() % 10)); });
    const size_t limit = round % 2 ? random() % 20'000 : 1 << 20;
    const SlabPlan plan = PlanSlabs(sizes, limit);
    ASSERT_LE(std::reduce(plan.slabs.begin(), plan.slabs.end()), limit);
    std::vector<std::vector<bool>> used;
    for (const size_t slab : plan.slabs) {
      ASSERT_TRUE(std::has_single_bit(slab));
      used.emplace_back(slab);
    }
    for (size_t i = 0; i < sizes.size(); ++i) {
      ASSERT_TRUE(plan.places[i] || round % 2);
      if (!plan.places[i]) continue;
      const auto [slab, offset] = *plan.places[i];
      ASSERT_EQ(offset % 64, 0);
      for (size_t byte = offset; byte < offset + sizes[i]; ++byte) {
        ASSERT_FALSE(used[slab].at(byte));
        used[slab][byte] = true;
      }
    }
  }
}

TEST(SlabsTest, TensorsJustOverAPowerOfTwoWasteLittle) {
  const std::vector<size_t> sizes(150, (size_t{16} << 20) + 64);
  const SlabPlan plan = PlanSlabs(sizes, size_t{8} << 30);
  EXPECT_LT(std::reduce(plan.slabs.begin(), plan.slabs.end()), 1.1 * 150 * sizes[0]);
}

TEST(ChecksumTest, SeesEveryFlippedBitAndALostZero) {
  std::vector<unsigned char> bytes(29);
  const uint64_t sum = Checksum(bytes.data(), bytes.size());
  EXPECT_NE(Checksum(bytes.data(), 28), sum);
  for (size_t bit = 0; bit < 8 * bytes.size(); ++bit) {
    bytes[bit / 8] = 1U << (bit % 8);
    EXPECT_NE(Checksum(bytes.data(), bytes.size()), sum);
    bytes[bit / 8] = 0;
  }
}

}  // namespace
}  // namespace steptare
