#include <ATen/ATen.h>
#include <ATen/Parallel.h>
#include <dlfcn.h>
#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <torch/csrc/jit/api/module.h>
#include <torch/nn/module.h>

#include <functional>
#include <memory>

#include "steptare/checkpoint.h"
#include "steptare/cpu_state.h"
#include "steptare/run.h"
#include "steptare/training_state.h"
#include "tests/support/full_disk.h"
#include "tests/toolkit/state/scratch.h"

namespace steptare {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
namespace fs = std::filesystem;
namespace optim = torch::optim;

auto Refuses(const std::string& words) {
  return testing::ThrowsMessage<std::invalid_argument>(HasSubstr(words));
}
auto Fails(const std::string& words) {
  return testing::ThrowsMessage<CheckpointError>(HasSubstr(words));
}

bool SameBits(const at::Tensor& a, const at::Tensor& b) {
  const auto bits = [](const at::Tensor& tensor) {
    return at::empty({tensor.numel()}, tensor.options()).copy_(tensor.flatten()).view(at::kByte);
  };
  return a.dtype() == b.dtype() && a.sizes() == b.sizes() && bits(a).equal(bits(b));
}

// Random bits, NaNs among them, in each type; and each kind of stride.
std::vector<at::Tensor> AwkwardTensors() {
  at::manual_seed(1);
  std::vector<at::Tensor> tensors;
  for (const auto type : {at::kByte, at::kChar, at::kShort, at::kInt, at::kLong, at::kHalf,
                          at::kBFloat16, at::kFloat, at::kDouble, at::kComplexFloat,
                          at::kComplexDouble, at::kFloat8_e4m3fn, at::kUInt16, at::kUInt64}) {
    tensors.push_back(at::randint(256, {5, 48}, at::kByte).view(type));
  }
  const at::Tensor grid = at::randn({4, 6});
  const at::Tensor complex = at::randn({3}, at::kComplexFloat);
  tensors.insert(tensors.end(),
                 {grid > 0, grid.t(), grid.slice(1, 0, 6, 2), grid.slice(1, 0, 3), grid[0], grid[2],
                  grid[0].expand({4, 6}), grid.view(at::kInt), grid[1][1], at::empty({0, 3}),
                  complex, complex.conj(), at::randn({700'001}), at::randn({2}).requires_grad_(),
                  at::randn({2, 3, 4, 5}).contiguous(at::MemoryFormat::ChannelsLast)});
  return tensors;
}

TEST(StagingTest, CopiesAnyTypeAndStrideBitForBit) {
  const std::vector<at::Tensor> tensors = AwkwardTensors();
  Staging staging;
  for (const int threads : {1, 3}) {
    at::set_num_threads(threads);
    const std::vector<at::Tensor> copies = staging.Copy(tensors);
    ASSERT_EQ(copies.size(), tensors.size());
    for (size_t i = 0; i < tensors.size(); ++i) {
      EXPECT_TRUE(SameBits(copies[i], tensors[i])) << i;
      EXPECT_FALSE(copies[i].is_alias_of(tensors[i])) << i;
      EXPECT_FALSE(copies[i].requires_grad()) << i;
    }
    EXPECT_EQ(copies.back().strides(), tensors.back().strides());
    for (const at::Tensor& copy : copies) copy.zero_();
  }
  at::set_num_threads(1);
  EXPECT_THAT(staging.Copy({}), testing::IsEmpty());
}

TEST(StagingTest, TiedWeightsStayTiedAndAreCopiedOnce) {
  const at::Tensor weight = at::randn({4, 6});
  Staging staging;
  const auto copies = staging.Copy({weight, weight.detach(), weight.t()});
  EXPECT_TRUE(copies[1].is_alias_of(copies[0]));
  EXPECT_TRUE(copies[2].is_alias_of(copies[0]));
  EXPECT_TRUE(copies[2].equal(weight.t()));
  EXPECT_EQ(staging.bytes(), 96);
}

TEST(StagingTest, ReusesABufferOnlyOnceItsCopyIsGone) {
  const at::Tensor weight = at::zeros({100});
  Staging staging;
  at::Tensor held = staging.Copy({weight})[0].slice(0, 10, 20);
  const void* first = held.storage().data();
  const void* second = staging.Copy({weight.fill_(1)})[0].data_ptr();
  EXPECT_EQ(staging.Copy({weight.fill_(2)})[0].data_ptr(), second);
  EXPECT_EQ(held.sum().item<float>(), 0);
  EXPECT_EQ(staging.bytes(), 800);
  held.reset();
  EXPECT_THAT(staging.Copy({weight})[0].data_ptr(), testing::AnyOf(first, second));
  EXPECT_EQ(staging.bytes(), 400);
}

TEST(StagingTest, FollowsAStateThatChangesAndItsCopiesOutliveIt) {
  std::vector<at::Tensor> copies;
  {
    Staging staging;
    staging.Copy({at::ones({1}), at::ones({2}), at::ones({3})})[1].resize_({50});
    copies = staging.Copy({at::full({3}, 3.0), at::full({2}, 2.0)});
    EXPECT_EQ(staging.bytes(), 20);
  }
  EXPECT_EQ(copies[0].sum().item<float>(), 9);
  EXPECT_EQ(copies[1].sum().item<float>(), 4);
}

TEST(StateDictTest, KeepsTheOrderOfManyNamesAndReplacesInPlace) {
  StateDict state;
  EXPECT_FALSE(state.contains("0"));
  for (int i = 0; i < 3000; ++i) state.Set(std::to_string(i % 1000), i);
  ASSERT_EQ(state.size(), 1000);
  for (int i = 0; i < 1000; ++i) {
    EXPECT_EQ(state.entries()[i].name, std::to_string(i));
    EXPECT_EQ(state.Get<int64_t>(std::to_string(i)), 2000 + i);
  }
  EXPECT_FALSE(state.contains("1000"));
}

TEST(StateDictTest, ErrorsNameTheEntry) {
  const StateDict state{{"step", 3}, {"weight", at::empty({2}, at::kMeta)}};
  EXPECT_THAT([&] { state.Get<int64_t>("steps"); }, Refuses("'steps'; it has step, weight"));
  EXPECT_THAT([&] { state.Get<double>("step"); }, Refuses("'step' is an int64_t"));
  EXPECT_THAT([&] { ShardedCpuStateDict(state); }, Refuses("'weight' has no data"));
}

TEST(ShardTest, AMeshGivesOffsetsAndReplicas) {
  const auto places = ShardReplicaAndIndices({
      at::zeros({2, 3}),
      {at::zeros({2, 4}), {5, 4}, {{.ranks = 3, .index = 2}, {.ranks = 2, .index = 1, .split = 0}}},
      {at::zeros({5, 0}), {5, 2}, {{.ranks = 4, .index = 3, .split = -1}}},
      {at::zeros({2}), {10}, {{2, 1, 0}, {2, 1, 0}}},
      {at::zeros({1}), {1}, {{2, 1}, {3, 2}}},
  });
  EXPECT_THAT(places, ElementsAre(ReplicaAndIndices{0, {0, 0}, {2, 3}},
                                  ReplicaAndIndices{2, {3, 0}, {2, 4}},
                                  ReplicaAndIndices{0, {0, 2}, {5, 0}},
                                  ReplicaAndIndices{0, {8}, {2}}, ReplicaAndIndices{5, {0}, {1}}));
}

TEST(ShardTest, AMeshThatDoesNotFitIsRefused) {
  const auto locating = [](MeshAxis axis) {
    return [=] { LocalShards({{at::zeros({3}), {5}, {axis}}}); };
  };
  EXPECT_THAT(locating({2, 1, 0}), Refuses("shape [3], but its mesh gives this rank [2] of [5]"));
  EXPECT_THAT(locating({2, 2, 0}), Refuses("2 ranks has no index 2"));
  EXPECT_THAT(locating({2, 0, 1}), Refuses("has no dimension 1"));
}

TEST(ShardTest, LocalShardsAreCopiesThatKnowTheirPlace) {
  const at::Tensor local = at::ones({2});
  const std::vector<Shard> shards = LocalShards({{local, {5}, {{2, 1}, {2, 1, 0}}}});
  local.zero_();
  ASSERT_EQ(shards.size(), 1);
  EXPECT_TRUE(shards[0].data.equal(at::ones({2})));
  EXPECT_THAT(shards[0].offsets, ElementsAre(3));
  EXPECT_THAT(shards[0].global_shape, ElementsAre(5));
  EXPECT_EQ(shards[0].replica, 1);
}

using CheckpointTest = ScratchTest;

TEST_F(CheckpointTest, TwoRanksShardsAreReassembled) {
  const at::Tensor table = at::randn({5, 3});
  const at::Tensor row = at::randn({1, 4});
  std::vector<StateDict> ranks;
  for (const int64_t rank : {0, 1}) {
    const DistributedTensor rows(table.chunk(2)[rank], {5, 3}, {{2, rank, 0}});
    const StateDict model{
        {"rows", rows},
        {"tied", rows},
        {"columns", DistributedTensor(table.chunk(2, 1)[rank], {5, 3}, {{2, rank, 1}})},
        {"short", DistributedTensor(row.slice(0, rank), {1, 4}, {{2, rank, 0}})},
        {"replicated", DistributedTensor(row, {1, 4}, {{2, rank}})}};
    Checkpointer().Save({{"model", model}, {"step", 7}}, path_);
    ranks.push_back(LoadCheckpoint(path_));
  }
  const StateDict whole = Assemble(ranks);
  const auto tensor = [&](const char* name) {
    return whole.Get<StateDict>("model").Get<at::Tensor>(name);
  };
  EXPECT_TRUE(SameBits(tensor("rows"), table));
  EXPECT_TRUE(SameBits(tensor("columns"), table));
  EXPECT_TRUE(SameBits(tensor("short"), row));
  EXPECT_TRUE(SameBits(tensor("replicated"), row));
  EXPECT_TRUE(tensor("tied").is_alias_of(tensor("rows")));
  EXPECT_EQ(whole.Get<int64_t>("step"), 7);
  EXPECT_THAT([&] { Assemble({ranks[0], ranks[0]}); }, Refuses("'rows' hold 9 of its 15 elements"));
}

TEST(ShardTest, ShardsThatOverlapOrStickOutAreRefused) {
  const auto joining = [](int64_t offset) {
    const StateDict first{{"x", Shard{at::zeros({2}), {0}, {4}}}};
    const StateDict second{{"x", Shard{at::zeros({2}), {offset}, {4}}}};
    return [=] { Assemble({first, second}); };
  };
  EXPECT_THAT(joining(1), Refuses("overlap"));
  EXPECT_THAT(joining(3), Refuses("outside"));
}

TEST_F(CheckpointTest, TheRoundTripIsBitExact) {
  const std::vector<at::Tensor> tensors = AwkwardTensors();
  StateDict state{{"sparse", at::eye(3).to_sparse()}};
  for (size_t i = 0; i < tensors.size(); ++i) state.Set(std::to_string(i), tensors[i]);
  Checkpointer().Save(state, path_);
  const StateDict loaded = LoadCheckpoint(path_);
  for (size_t i = 0; i < tensors.size(); ++i) {
    EXPECT_TRUE(SameBits(loaded.Get<at::Tensor>(std::to_string(i)), tensors[i])) << i;
  }
  EXPECT_TRUE(loaded.Get<at::Tensor>("sparse").to_dense().equal(at::eye(3)));
}

TEST_F(CheckpointTest, TorchLoadReadsIt) {
  Dl_info library{};
  ASSERT_NE(dladdr(reinterpret_cast<void*>(&at::get_num_threads), &library), 0);
  const fs::path python = fs::path(library.dli_fname).parent_path() / "../bin/python";
  if (!fs::exists(python)) GTEST_SKIP() << "this libtorch has no Python beside it";
  const at::Tensor weight = at::arange(6.0, at::kFloat).view({2, 3});
  const StateDict model{
      {"weight", weight}, {"tied", weight.t()}, {"half", weight[0].to(at::kBFloat16)}};
  Checkpointer().Save({{"model", model},
                       {"step", int64_t{1} << 40},
                       {"loss", 0.1},
                       {"best", true},
                       {"name", "naïve"},
                       {"shard", DistributedTensor(at::arange(2), {5}, {{2, 1, 0}})},
                       {"eight", weight[0].to(at::kFloat8_e4m3fn)},
                       {"empty", at::empty({0, 3})}},
                      path_);
  const std::string command =
      c10::str(python, " -I tests/toolkit/state/read_with_torch.py ", path_);
  EXPECT_EQ(std::system(command.c_str()), 0);  // NOLINT(bugprone-command-processor)
}

TEST(StoredCheckpoints, OneOfTheFirstReleaseStillOpens) {
  const StateDict saved = LoadCheckpoint("tests/toolkit/state/version1/cpp.pt");
  const at::Tensor weight = at::arange(6.0, at::kFloat).view({2, 3});
  EXPECT_TRUE(SameBits(saved.Get<StateDict>("model").Get<at::Tensor>("tied"), weight.t()));
  EXPECT_TRUE(SameBits(saved.Get<at::Tensor>("eight"), weight[0].to(at::kFloat8_e4m3fn)));
  EXPECT_THAT(saved.Get<Shard>("shard").offsets, ElementsAre(3));
  EXPECT_EQ(saved.Get<int64_t>("step"), int64_t{1} << 40);
  EXPECT_EQ(saved.Get<std::string>("name"), "naïve");
  EXPECT_EQ(saved.size(), 8);
}

TEST_F(CheckpointTest, EachSaveHoldsTheStateOfItsMomentInOneSetOfBuffers) {
  const at::Tensor weight = at::zeros({1 << 20});
  Checkpointer checkpointer;
  for (int step = 0; step < 3; ++step) {
    checkpointer.Save({{"weight", weight}}, folder_ / std::to_string(step));
    weight.add_(1);
    EXPECT_TRUE(step == 0 || fs::exists(folder_ / std::to_string(step - 1)));
    EXPECT_EQ(checkpointer.staging().bytes(), weight.nbytes());
  }
  checkpointer.Wait();
  EXPECT_FALSE(checkpointer.writing());
  for (int step = 0; step < 3; ++step) {
    const StateDict loaded = LoadCheckpoint(folder_ / std::to_string(step));
    EXPECT_TRUE(loaded.Get<at::Tensor>("weight").eq(step).all().item<bool>());
  }
}

TEST_F(CheckpointTest, AFullDiskReachesTheCallerAndKeepsThePreviousCheckpoint) {
  const auto state = [](int step) { return StateDict{{"step", step}, {"x", at::ones({100'000})}}; };
  Checkpointer checkpointer;
  checkpointer.Save(state(1), path_);
  checkpointer.Wait();
  {
    const test::FullDisk full(200'000);
    checkpointer.Save(state(2), path_);
    EXPECT_THAT([&] { checkpointer.Wait(); }, Fails("File too large"));
    checkpointer.Save(state(3), path_);
    EXPECT_THAT([&] { checkpointer.Save(state(4), path_); }, Fails(path_.string()));
  }
  EXPECT_EQ(LoadCheckpoint(path_).Get<int64_t>("step"), 1);
  EXPECT_EQ(Files(), 1);
  checkpointer.Save(state(5), path_);
  checkpointer.Wait();
  EXPECT_EQ(LoadCheckpoint(path_).Get<int64_t>("step"), 5);
}

TEST_F(CheckpointTest, AFailureThatNobodyWaitedForIsPrinted) {
  testing::internal::CaptureStderr();
  Checkpointer().Save({{"step", 1}}, folder_);
  EXPECT_THAT(testing::internal::GetCapturedStderr(), HasSubstr("cannot write the checkpoint"));
}

TEST_F(CheckpointTest, AMissingOrDamagedFileIsAClearError) {
  const auto load = [&] { LoadCheckpoint(path_); };
  EXPECT_THAT(load, Fails("state.pt: No such file"));
  Checkpointer().Save({{"weight", at::ones({10'000})}}, path_);
  const std::string whole = Contents(path_);
  std::string flipped = whole;
  flipped[whole.size() / 2] ^= 1;
  for (const std::string& damaged :
       {flipped, whole.substr(0, whole.size() / 2), std::string("text"), std::string()}) {
    std::ofstream(path_) << damaged;
    EXPECT_THAT(load, Fails("damaged"));
  }
}

TEST_F(CheckpointTest, OnlyTheCopyIsBookedAsCheckpoint) {
  using std::chrono::seconds;
  const auto clock = std::make_shared<ManualClock>();
  steptare::Run run({.clock = clock});
  Checkpointer checkpointer({.run = &run});
  {
    const auto phase = run.Phase("train");
    // The copy lets go of this tensor as it ends, and that takes 2 s.
    float number = 1;
    StateDict state;
    state.Set("x", at::from_blob(&number, {1}, [&](void*) { clock->Advance(seconds(2)); }));
    checkpointer.Save(std::move(state), path_);
    clock->Advance(seconds(5));
    checkpointer.Wait();
  }
  const auto summary = run.Finish();
  EXPECT_EQ(summary.at("train_checkpoint_time"), 2);
  EXPECT_EQ(summary.at("train_runtime"), 5);
}

struct Net : torch::nn::Module {
  explicit Net(int64_t width = 3) {
    weight = register_module("layer", std::make_shared<Module>())
                 ->register_parameter("weight", at::randn({width}));
    unused = register_parameter("unused", at::randn({2}));
    seen = register_buffer("seen", at::zeros({}, at::kLong));
  }
  void Train(optim::Optimizer& optimizer) {
    for (int step = 0; step < 3; ++step) {
      optimizer.step([&] {
        optimizer.zero_grad();
        at::Tensor loss = (weight - 2).pow(4).sum();
        loss.backward();
        return loss;
      });
      seen.add_(1);
    }
  }
  at::Tensor weight, unused, seen;
};

struct OwnOptimizer : optim::Adam {
  using Adam::Adam;
};

using MakeOptimizer = std::function<std::unique_ptr<optim::Optimizer>(Net&)>;

template <typename Optimizer, typename Options>
MakeOptimizer Making(const Options& options) {
  return [=](Net& net) { return std::make_unique<Optimizer>(net.parameters(), options); };
}

TEST_F(CheckpointTest, EveryOptimiserResumesExactly) {
  at::manual_seed(2);
  for (const MakeOptimizer& make :
       {Making<optim::Adam>(optim::AdamOptions().amsgrad(true)),
        Making<optim::AdamW>(optim::AdamWOptions()),
        Making<optim::SGD>(optim::SGDOptions(1e-3).momentum(0.9)),
        Making<optim::RMSprop>(optim::RMSpropOptions().momentum(0.5).centered(true)),
        Making<optim::Adagrad>(optim::AdagradOptions().lr_decay(0.1)),
        Making<optim::LBFGS>(optim::LBFGSOptions(0.1).max_iter(2)),
        Making<OwnOptimizer>(optim::AdamOptions())}) {
    Net net;
    const auto optimizer = make(net);
    SCOPED_TRACE(StateOf(*optimizer).Get<std::string>("kind"));
    net.Train(*optimizer);
    optimizer->param_groups()[0].options().set_lr(2e-3);
    Checkpointer checkpointer;
    checkpointer.Save({{"model", StateOf(net)}, {"optimizer", StateOf(*optimizer)}}, path_);
    net.Train(*optimizer);
    checkpointer.Wait();

    Net resumed;
    const auto resumed_optimizer = make(resumed);
    const StateDict saved = LoadCheckpoint(path_);
    Restore(resumed, saved.Get<StateDict>("model"));
    Restore(*resumed_optimizer, saved.Get<StateDict>("optimizer"));
    EXPECT_FALSE(resumed.weight.equal(net.weight));
    resumed.Train(*resumed_optimizer);
    EXPECT_TRUE(resumed.weight.equal(net.weight));
    EXPECT_EQ(resumed.seen.item<int64_t>(), 6);
  }
}

TEST(RestoreTest, AScriptModuleTakesTheStateOfItsTwin) {
  torch::jit::Module layer("Layer");
  layer.register_parameter("weight", at::zeros({3}).requires_grad_(), false);
  torch::jit::Module script("Net");
  script.register_module("layer", layer);
  script.register_parameter("unused", at::zeros({2}), false);
  script.register_buffer("seen", at::ones({}, at::kLong));
  const Net net;
  Restore(script, StateOf(net));
  EXPECT_TRUE(layer.attr("weight").toTensor().equal(net.weight));
  EXPECT_EQ(script.attr("seen").toTensor().item<int64_t>(), 0);
}

TEST(RestoreTest, AStateThatDoesNotFitChangesNothing) {
  Net net;
  Net wider(4);
  const at::Tensor before = net.unused.clone();
  StateDict extra = StateOf(Net());
  extra.Set("bias", at::zeros({1}));
  EXPECT_THAT([&] { Restore(net, StateOf(wider)); },
              Refuses("'layer.weight' was saved with the shape [4], but the model has [3]"));
  EXPECT_THAT([&] { Restore(net, extra); }, Refuses("'bias' was saved, but the model lacks it"));
  EXPECT_THAT([&] { Restore(net, StateDict()); }, Refuses("no entry 'unused'"));
  EXPECT_TRUE(net.unused.equal(before));

  optim::Adam adam(net.parameters());
  optim::Adam wider_adam(wider.parameters());
  wider.Train(wider_adam);
  EXPECT_THAT([&] { Restore(adam, StateOf(wider_adam)); }, Refuses("'1.exp_avg' was saved with"));
  EXPECT_THAT([&] { Restore(adam, StateOf(optim::AdamW(net.parameters()))); },
              Refuses("is AdamW over 2 parameters, but this one is Adam over 2"));
  EXPECT_TRUE(adam.state().empty());
}

}  // namespace
}  // namespace steptare
