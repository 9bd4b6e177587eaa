// libtorch's own device interface, over four simulated devices that make contexts as CUDA 12 does.
#include "steptare/torch_device.h"

#include <ATen/detail/PrivateUse1HooksInterface.h>
#include <c10/core/impl/DeviceGuardImplInterface.h>

#include <set>

#include "tests/support/manual_run.h"

namespace steptare {
namespace {

using namespace std::chrono_literals;
using c10::DeviceIndex;
constexpr c10::DeviceType kType = c10::DeviceType::PrivateUse1;

struct Machine {
  std::shared_ptr<ManualClock> clock;
  DeviceIndex current = 0;
  std::set<int> contexts;
  std::array<Duration, 4> free_at{};
  int capturing = -1;
  int events = 0;

  void Set(DeviceIndex device) { contexts.insert(current = device); }
  // What some of libtorch's calls do around their work.
  void Visit(DeviceIndex device) {
    const DeviceIndex before = current;
    Set(device);
    Set(before);
  }
  void Launch(int device, Duration work) {
    contexts.insert(device);
    free_at.at(device) = std::max(free_at.at(device), clock->Now()) + work;
  }
} machine;

struct Backend final : c10::impl::DeviceGuardImplInterface {
  c10::DeviceType type() const override { return kType; }
  c10::Device exchangeDevice(c10::Device to) const override {
    const c10::Device before = getDevice();
    machine.Set(to.index());
    return before;
  }
  c10::Device getDevice() const override { return {kType, machine.current}; }
  void setDevice(c10::Device to) const override { machine.Set(to.index()); }
  void uncheckedSetDevice(c10::Device to) const noexcept override { machine.current = to.index(); }
  c10::Stream getStream(c10::Device of) const override {
    return c10::Stream(c10::Stream::DEFAULT, of);
  }
  c10::Stream exchangeStream(c10::Stream stream) const override { return stream; }
  DeviceIndex deviceCount() const noexcept override { return 4; }
  bool isStreamCapturing(const c10::Stream& stream) const override {
    return stream.device_index() == machine.capturing;
  }

  static Duration& At(void* event) { return *static_cast<Duration*>(event); }
  void record(void** event, const c10::Stream& stream, DeviceIndex /*device*/,
              c10::EventFlag /*flag*/) const override {
    EXPECT_EQ(machine.capturing, -1);
    machine.Visit(stream.device_index());
    if (*event == nullptr) {
      *event = new Duration;
      ++machine.events;
    }
    At(*event) = std::max(machine.free_at.at(stream.device_index()), machine.clock->Now());
  }
  bool queryEvent(void* event) const override { return At(event) <= machine.clock->Now(); }
  double elapsedTime(void* first, void* second, DeviceIndex device) const override {
    machine.Visit(device);
    return Seconds(At(second) - At(first)) * 1000;
  }
  void destroyEvent(void* event, DeviceIndex device) const noexcept override {
    machine.Visit(device);
    delete &At(event);
    --machine.events;
  }
  void synchronizeDevice(DeviceIndex device) const override {
    EXPECT_EQ(machine.capturing, -1);
    machine.Visit(device);
    machine.clock->Advance(std::max(machine.free_at.at(device) - machine.clock->Now(), Duration{}));
  }
};

struct Hooks final : at::PrivateUse1HooksInterface {
  bool hasPrimaryContext(DeviceIndex device) const override {
    return machine.contexts.contains(device);
  }
};

class OnSeveralDevices : public testing::Test {
 protected:
  static void SetUpTestSuite() {
    static const Backend backend;
    static const c10::impl::DeviceGuardImplRegistrar registrar(kType, &backend);
    static Hooks hooks;
    c10::register_privateuse1_backend("simulated");
    at::RegisterPrivateUse1HooksInterface(&hooks);
  }
  OnSeveralDevices() { machine = {.clock = job->clock}; }
  ~OnSeveralDevices() override {
    const std::set<int> contexts = machine.contexts;
    job.reset();
    EXPECT_EQ(machine.contexts, contexts);
    EXPECT_EQ(machine.events, 0);
    EXPECT_EQ(machine.current, 0);
  }

  std::unique_ptr<test::ManualRun> job = std::make_unique<test::ManualRun>();
  steptare::Run& run = job->run;
};

TEST_F(OnSeveralDevices, NoneIsStartedByARunOnTheCpu) {
  for ([[maybe_unused]] const int i : run.Loop("train", job->Fetches(3))) job->Pass(1);
  EXPECT_EQ(run.Finish()["train_runtime"], 3);
  EXPECT_THAT(machine.contexts, testing::IsEmpty());
}

TEST_F(OnSeveralDevices, TheOneThatTrainsIsFencedAndTimedThoughAnotherIsCurrent) {
  machine.Launch(2, 0s);
  for (const int i : run.Loop("train", job->Fetches(10))) {
    machine.Launch(2, 1s);
    if (i == 4) job->Spend(Category::kCheckpoint, 20);
  }
  const Summary summary = run.Finish();
  EXPECT_EQ(summary["train_runtime"], 10);
  EXPECT_EQ(summary["train_device_busy_time"], 9);  // But for the step with the save.
  EXPECT_EQ(machine.contexts, std::set{2});
}

TEST_F(OnSeveralDevices, AllAreFencedAndTheJobIsAsIdleAsTheBusiest) {
  machine.Launch(1, 0s);
  machine.Launch(3, 0s);
  for ([[maybe_unused]] const int i : run.Loop("train", job->Fetches(5, 4))) {
    machine.Launch(1, 1s);
    machine.Launch(3, 3s);
  }
  const Summary summary = run.Finish();
  EXPECT_EQ(summary["train_runtime"], 5 * 4 + 3);
  EXPECT_EQ(summary["train_device_busy_time"], 5 * 3);
  EXPECT_EQ(summary["train_device_idle_time"], 4 * 1);
  EXPECT_EQ(machine.contexts, (std::set{1, 3}));
}

TEST_F(OnSeveralDevices, ACaptureOnOneLeavesAllAlone) {
  machine.Launch(1, 5s);
  machine.Launch(3, 0s);
  machine.capturing = 3;
  for ([[maybe_unused]] const int i : run.Loop("capture", job->Fetches(2))) job->Compile(1);
  machine.capturing = -1;
  EXPECT_EQ(run.Summary()["wall_time"], 2);
}

}  // namespace
}  // namespace steptare
