// What keeps our descriptors, threads and messages from harming the process that they are in.
#include <gtest/gtest.h>
#include <sys/wait.h>

#include <latch>
#include <mutex>

#include "base/process/descriptor.h"
#include "base/process/fork_guard.h"
#include "base/process/own_thread.h"
#include "base/process/proc.h"
#include "base/process/thread_id.h"
#include "steptare/logging.h"

namespace steptare::internal {
namespace {

template <typename Child>
int StatusOfFork(Child child) {
  const pid_t process = fork();
  if (process == 0) _exit(child());
  int status = 0;
  waitpid(process, &status, 0);
  return status;
}

TEST(Descriptor, LeavesItsNumberAloneOnceTheJobHasIt) {
  Descriptor ours(open("/dev/null", O_RDONLY));
  const int number = ours.Number();
  close(number);
  ASSERT_EQ(open("/dev/zero", O_RDONLY), number);
  EXPECT_EQ(ours.Number(), -1);
  ours.Close();
  EXPECT_EQ(close(number), 0);
}

TEST(Descriptor, NeverTakesTheNumberOfAStandardStream) {
  EXPECT_EQ(StatusOfFork([] {
              close(STDOUT_FILENO);
              const Descriptor ours(open("/dev/null", O_RDONLY));
              return ours.Number() > STDERR_FILENO && fcntl(STDOUT_FILENO, F_GETFD) < 0 ? 0 : 1;
            }),
            0);
}

TEST(ForkGuard, NoChildInheritsALockThatIsTakenUnderIt) {
  std::atomic<bool> held{false};
  const std::jthread ours([&](const std::stop_token& stop) {
    while (!stop.stop_requested()) {
      const ForkGuard guard;
      held = true;
      std::this_thread::sleep_for(std::chrono::microseconds(200));
      held = false;
    }
  });
  for (int i = 0; i < 100; ++i) ASSERT_EQ(StatusOfFork([&] { return held ? 1 : 0; }), 0);
}

TEST(ForkGuard, OneThatNeverEndsLetsForksGoOn) {
  const ForkGuard guard;
  EXPECT_EQ(StatusOfFork([] { return 0; }), 0);
}

TEST(Errands, ACallThatHangsIsNotMadeAgain) {
  Errands errands;
  const auto calls = std::make_shared<std::atomic<int>>(0);
  const auto released = std::make_shared<std::latch>(1);
  const auto call = [=] {
    ++*calls;
    released->wait();
  };
  for (int i = 0; i < 20; ++i) EXPECT_FALSE(errands.Run(std::chrono::milliseconds(1), call));
  released->count_down();
  while (!errands.Run(std::chrono::minutes(1), call)) std::this_thread::yield();
  EXPECT_EQ(*calls, 2);
}

TEST(StartThread, TakesNoSignalOfTheJobsAndIsKnownByItsName) {
  std::latch named(1);
  std::thread thread = StartThread([&] {
    named.wait();
    sigset_t blocked;
    pthread_sigmask(SIG_BLOCK, nullptr, &blocked);
    EXPECT_TRUE(sigismember(&blocked, SIGTERM));
    EXPECT_TRUE(sigismember(&blocked, SIGABRT));
    EXPECT_FALSE(sigismember(&blocked, SIGSEGV));
    EXPECT_EQ(NameOfThread(getpid(), ThreadId()), "steptare");
  });
  named.count_down();
  thread.join();
}

TEST(Log, AMessageToAPipeThatNobodyReadsDoesNotEndTheJob) {
  EXPECT_EQ(StatusOfFork([] {
              std::array<int, 2> ends{};
              if (pipe(ends.data()) != 0) return 1;
              dup2(ends[1], STDERR_FILENO);
              close(ends[0]);
              std::signal(SIGPIPE, SIG_DFL);
              Log(LogLevel::kError, "unheard");
              return 0;
            }),
            0);
}

TEST(Log, AMessageStaysOutOfAFileThatGotTheNumberOfStandardError) {
  const std::string path = testing::TempDir() + "the_jobs_data";
  StatusOfFork([&] {
    close(STDERR_FILENO);
    open(path.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
    Log(LogLevel::kError, "ours");
    return write(STDERR_FILENO, "data", 4) == 4 ? 0 : 1;
  });
  EXPECT_EQ(TextOfFile(path), "data");
}

}  // namespace
}  // namespace steptare::internal
