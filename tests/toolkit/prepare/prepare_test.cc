#include "steptare/prepare.h"

#include <ATen/ops/ones.h>
#include <ATen/ops/zeros.h>
#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <torch/csrc/jit/ir/ir.h>
#include <torch/csrc/jit/passes/inliner.h>
#include <torch/nn/modules/linear.h>

#include <map>
#include <memory>
#include <set>
#include <sstream>

#include "steptare/run.h"

namespace steptare {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::Pair;
namespace jit = torch::jit;
namespace nn = torch::nn;

auto Refuses(const std::string& words) {
  return testing::ThrowsMessage<std::invalid_argument>(HasSubstr(words));
}

// `block` is in both the encoder and the decoder, and `tied` holds the embedding again.
struct EagerNet : nn::Module {
  EagerNet() {
    const auto block = std::make_shared<Module>();
    up = block->register_module("up", nn::Linear(2, 3));
    mean = block->register_buffer("mean", at::zeros({3}));
    count = block->register_buffer("count", at::zeros({}, at::kLong));
    embedding = register_parameter("embedding", at::ones({5, 2}));
    register_module("encoder", std::make_shared<Module>())->register_module("block", block);
    register_module("decoder", std::make_shared<Module>())->register_module("block", block);
    head = register_module("head", nn::Linear(nn::LinearOptions(2, 5).bias(false)));
    register_module("tied", std::make_shared<Module>())->register_parameter("weight", embedding);
    register_module("activation", std::make_shared<Module>());
  }
  nn::Linear up = nullptr, head = nullptr;
  at::Tensor embedding, mean, count;
};

jit::Module ScriptLinear() {
  jit::Module linear("__torch__.Linear");
  linear.register_parameter("weight", at::ones({2, 2}).requires_grad_(), false);
  linear.define("def forward(self, x):\n  return torch.matmul(x, self.weight)\n");
  return linear;
}

// The block runs twice, under two names, and calls `up` in a branch.
jit::Module ScriptNet() {
  const auto unit = std::make_shared<jit::CompilationUnit>();
  jit::Module block("__torch__.Block", unit);
  block.register_module("up", ScriptLinear());
  block.register_buffer("mean", at::zeros({2}));
  block.define(R"(
def squash(self, x):
  return torch.tanh(x)
def forward(self, x):
  if x.dim() > 1:
    x = self.up.forward(x)
  return self.squash(x) - self.mean
)");
  jit::Module net("__torch__.Net", unit);
  net.register_module("first", block);
  net.register_module("second", block);
  net.register_module("head", ScriptLinear());
  net.define(R"(
def forward(self, x):
  x = self.second.forward(self.first.forward(x))
  for _ in range(3):
    x = torch.relu(x)
  return self.head.forward(x) + self.first.up.forward(x)
def predict(self, x):
  return self.head.forward(x)
)");
  return net;
}

std::vector<std::string> Names(const auto& items) {
  std::vector<std::string> names;
  names.reserve(items.size());
  for (const auto& item : items) names.push_back(item.name);
  return names;
}

TEST(ModuleIndexTest, ASharedModuleIsOneModuleUnderAllOfTorchsNames) {
  const EagerNet net;
  const ModuleIndex index(net);
  std::vector<std::string> torch_names = net.named_modules("", /*include_self=*/false).keys();
  torch_names.insert(torch_names.begin(), "");
  EXPECT_EQ(Names(index.paths()), torch_names);
  EXPECT_THAT(Names(index.modules()),
              ElementsAre("", "encoder", "encoder.block", "encoder.block.up", "decoder", "head",
                          "tied", "activation"));
  const IndexedModule& up = index.At("decoder.block.up");
  EXPECT_EQ(&up, index.Find("encoder.block.up"));
  EXPECT_EQ(up.eager, net.up.get());
  EXPECT_EQ(up.type, "Linear");
  EXPECT_THAT(Names(index.At("head").parameters), ElementsAre("weight"));
  EXPECT_EQ(index.Find("haed"), nullptr);
  EXPECT_THAT([&] { index.At("haed"); }, Refuses("no module 'haed'; near matches: 'head'"));
}

TEST(ModuleIndexTest, AScriptModuleIsIndexedAlike) {
  const ModuleIndex index(ScriptNet());
  EXPECT_THAT(Names(index.paths()),
              ElementsAre("", "first", "first.up", "second", "second.up", "head"));
  EXPECT_THAT(Names(index.modules()), ElementsAre("", "first", "first.up", "head"));
  EXPECT_EQ(index.At("second").type, "Block");
  EXPECT_THAT(Names(index.At("second").buffers), ElementsAre("mean"));
  EXPECT_THAT(Names(index.At("second.up").parameters), ElementsAre("weight"));
}

TEST(ModuleIndexTest, AModuleThatHoldsItsParentEndsTheTraversal) {
  const auto parent = std::make_shared<nn::Module>();
  parent->register_module("child", std::make_shared<nn::Module>())->register_module("up", parent);
  const ModuleIndex index(*parent);
  EXPECT_EQ(index.modules().size(), 2);
  EXPECT_EQ(index.At("child.up").id, 0);
  parent->unregister_module("child");
}

TEST(PrepareTest, OneTraversalServesEveryPassAndEveryNode) {
  jit::Module net = ScriptNet();
  std::set<const ModuleIndex*> given;
  int nodes = 0;
  const Pass spy{.check =
                     [&](const ModuleIndex& index) {
                       given.insert(&index);
                       // Any later listing of the model would find this one.
                       net.register_module("late", ScriptLinear());
                     },
                 .visit =
                     [&](const ModuleIndex& index, const GraphNode&) {
                       given.insert(&index);
                       ++nodes;
                     },
                 .apply = [&](const ModuleIndex& index) { given.insert(&index); }};
  Census census;
  const int64_t before = ModuleIndex::traversals();
  Prepare(net, {spy, Freeze("*"), Cast("*", at::kDouble), TakeCensus(census)});
  EXPECT_EQ(ModuleIndex::traversals() - before, 1);
  EXPECT_EQ(given.size(), 1);
  EXPECT_GT(nodes, 20);
  EXPECT_EQ(census.Total().nodes, nodes);
  EXPECT_EQ(census.rows.size(), 4);
  const at::Tensor late = net.attr("late").toModule().attr("weight").toTensor();
  EXPECT_TRUE(late.requires_grad());
  EXPECT_EQ(late.scalar_type(), at::kFloat);
}

TEST(PrepareTest, IsBookedAsPrepare) {
  const auto clock = std::make_shared<ManualClock>();
  steptare::Run run({.clock = clock});
  EagerNet net;
  {
    const auto phase = run.Phase("train");
    const Pass slow{.apply = [&](const ModuleIndex&) { clock->Advance(std::chrono::seconds(3)); }};
    Prepare(net, {slow}, {.run = &run});
    clock->Advance(std::chrono::seconds(1));
  }
  const auto summary = run.Finish();
  EXPECT_EQ(summary.at("train_model_preparation_time"), 3);
  EXPECT_EQ(summary.at("train_runtime"), 1);
}

TEST(FreezeTest, AModulesNameFreezesAllInItAndDropsItsGradients) {
  EagerNet net;
  net.up->forward(at::ones({2})).sum().backward();
  Prepare(net, {Freeze("decoder")});
  EXPECT_FALSE(net.up->weight.requires_grad());
  EXPECT_FALSE(net.up->bias.requires_grad());
  EXPECT_FALSE(net.up->weight.grad().defined());
  EXPECT_TRUE(net.head->weight.requires_grad());
  EXPECT_TRUE(net.embedding.requires_grad());
}

TEST(FreezeTest, TheParametersOfADeepCopyAreFrozenAndCastWithoutAWarning) {
  torch::jit::Module original("Layer");
  original.register_parameter("weight", at::ones({2}).requires_grad_(), false);
  original.register_parameter("bias", at::ones({2}).requires_grad_(), false);
  torch::jit::Module copy = original.deepcopy();
  testing::internal::CaptureStderr();
  Prepare(copy, {Freeze("weight"), Cast("bias", at::kDouble)});
  EXPECT_EQ(testing::internal::GetCapturedStderr(), "");
  EXPECT_FALSE(copy.attr("weight").toTensor().requires_grad());
  EXPECT_EQ(copy.attr("bias").toTensor().scalar_type(), at::kDouble);
  EXPECT_TRUE(original.attr("weight").toTensor().requires_grad());
}

TEST(FreezeTest, AParametersNameFreezesItAndWhatIsTiedToIt) {
  EagerNet net;
  Prepare(net, {Freeze("*.bias"), Freeze("tied.weigh?")});
  EXPECT_FALSE(net.up->bias.requires_grad());
  EXPECT_FALSE(net.embedding.requires_grad());
  EXPECT_TRUE(net.up->weight.requires_grad());
}

TEST(FreezeTest, APatternThatSelectsNothingNamesNearMatchesAndChangesNothing) {
  EagerNet net;
  const auto preparing = [&](const Pass& pass) {
    return [&net, pass] { Prepare(net, {Freeze("head"), pass}); };
  };
  EXPECT_THAT(preparing(Freeze("encodr.*")),
              Refuses("Freeze: the pattern 'encodr.*' selects no parameter; near matches: "
                      "'encoder.block', 'encoder.block.up'"));
  EXPECT_THAT(preparing(Freeze("activation")), Refuses("selects no parameter"));
  EXPECT_THAT(preparing(Freeze("")), Refuses("selects no parameter"));
  EXPECT_THAT(preparing(Cast("*.count", at::kHalf)), Refuses("selects no floating-point tensor"));
  EXPECT_THAT([] { Cast("*", at::kInt); }, Refuses("Int is not a floating-point type"));
  EXPECT_TRUE(net.head->weight.requires_grad());
}

TEST(CastTest, CastsFloatsInPlaceAndTheModelStillTrains) {
  EagerNet net;
  net.up->forward(at::ones({2})).sum().backward();
  const at::Tensor before = net.up->weight.detach().clone();
  const ModuleIndex index = Prepare(net, {Cast("encoder", at::kDouble), Cast("tied", at::kHalf)});
  EXPECT_TRUE(net.up->weight.equal(before.to(at::kDouble)));
  EXPECT_EQ(net.mean.scalar_type(), at::kDouble);
  EXPECT_EQ(net.count.scalar_type(), at::kLong);
  EXPECT_EQ(net.head->weight.scalar_type(), at::kFloat);
  EXPECT_EQ(net.embedding.scalar_type(), at::kHalf);
  EXPECT_TRUE(net.embedding.is_same(index.At("tied").parameters[0].tensor));
  net.up->forward(at::ones({2}, at::kDouble)).sum().backward();
  EXPECT_TRUE(net.up->bias.grad().equal(at::ones({3}, at::kDouble) * 2));
}

TEST(CastTest, AScriptModuleRunsInTheNewType) {
  jit::Module net = ScriptNet();
  Prepare(net, {Cast("*", at::kBFloat16)});
  EXPECT_EQ(net.forward({at::ones({1, 2}, at::kBFloat16)}).toTensor().scalar_type(), at::kBFloat16);
}

TEST(CensusTest, GivesEachOperatorToTheModuleWhoseCodeItIs) {
  jit::Module net = ScriptNet();
  Census census;
  Prepare(net, {Freeze("head"), TakeCensus(census)});
  ASSERT_THAT(Names(census.rows), ElementsAre("", "first", "first.up", "head"));
  EXPECT_THAT(census.rows[0].operators, ElementsAre(Pair("aten::add", 1), Pair("aten::relu", 1)));
  EXPECT_THAT(census.rows[1].operators, ElementsAre(Pair("aten::dim", 2), Pair("aten::gt", 2),
                                                    Pair("aten::sub", 2), Pair("aten::tanh", 2)));
  EXPECT_THAT(census.rows[2].operators, ElementsAre(Pair("aten::matmul", 3)));
  EXPECT_THAT(census.rows[3].operators, ElementsAre(Pair("aten::matmul", 1)));
  EXPECT_EQ(census.rows[3].parameters, 4);
  EXPECT_EQ(census.rows[3].trainable, 0);
  EXPECT_EQ(census.Total().trainable, 4);
}

TEST(CensusTest, FindsTheOperatorsThatTorchsInlinerFinds) {
  jit::Module net = ScriptNet();
  const auto graph = net.get_method("forward").graph()->copy();
  jit::Inline(*graph);
  std::map<std::string, int64_t> inlined;
  std::vector<const jit::Block*> blocks{graph->block()};
  for (size_t i = 0; i < blocks.size(); ++i) {
    for (const jit::Node* node : blocks[i]->nodes()) {
      if (node->kind().is_aten()) ++inlined[node->kind().toQualString()];
      blocks.insert(blocks.end(), node->blocks().begin(), node->blocks().end());
    }
  }
  Census census;
  const Pass pass = TakeCensus(census);
  Prepare(net, {pass});
  Prepare(net, {pass});
  EXPECT_EQ(census.Total().operators, inlined);
}

TEST(CensusTest, CountsAnotherMethodOnRequest) {
  jit::Module net = ScriptNet();
  Census census;
  Prepare(net, {TakeCensus(census)}, {.method = "predict"});
  EXPECT_THAT(census.rows[3].operators, ElementsAre(Pair("aten::matmul", 1)));
  EXPECT_EQ(census.rows[1].nodes, 0);
  EXPECT_THAT([&] { Prepare(net, {TakeCensus(census)}, {.method = "forwrd"}); },
              Refuses("no method 'forwrd'; near matches: 'forward'"));
}

TEST(CensusTest, CountsSharedAndTiedParametersOnce) {
  EagerNet net;
  std::ostringstream out;
  Prepare(net, {Freeze("head"), PrintCensus(out)});
  // The embedding has 10, `up` has 6 + 3, and the frozen head has 10.
  EXPECT_THAT(out.str(), testing::ContainsRegex(R"(\(total\) +29 +19 +0)"));
  EXPECT_THAT(out.str(), testing::ContainsRegex("tied +Module +0 +0"));
}

}  // namespace
}  // namespace steptare
