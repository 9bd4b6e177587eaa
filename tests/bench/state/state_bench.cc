// How long a save blocks, against one flat copy, a copy to fresh memory and a plain save.
// With --2b it measures two billion bfloat16 parameters instead, which takes 16 GB.
#include <ATen/ops/empty.h>
#include <ATen/ops/ones.h>
#include <malloc.h>
#include <torch/serialize/output-archive.h>
#include <unistd.h>

#include <cstdio>
#include <filesystem>
#include <fstream>
#include <optional>
#include <string>
#include <vector>

#include "steptare/checkpoint.h"
#include "tests/bench/targets.h"

namespace {

using steptare::bench::Median;
using steptare::bench::Milliseconds;
using steptare::bench::Targets;

struct Case {
  const char* name;
  int64_t tensors;
  int64_t elements;
  at::ScalarType type;
  int rounds;
  std::optional<double> flat_target;   // The block is at most this many flat copies.
  std::optional<double> fresh_target;  // It is this many times shorter than a copy to fresh memory.
  std::optional<double> save_target;
};

double StatusBytes(const std::string& key) {
  std::ifstream status("/proc/self/status");
  std::string word;
  while (status >> word && word != key) continue;
  double kilobytes = 0;
  status >> kilobytes;
  return kilobytes * 1024;
}

void Measure(const Case& test, const std::filesystem::path& path, Targets& targets) {
  std::vector<std::pair<std::string, at::Tensor>> tensors;
  steptare::StateDict state;
  for (int64_t i = 0; i < test.tensors; ++i) {
    tensors.emplace_back("layer" + std::to_string(i) + "_weight",
                         at::ones({test.elements}, test.type));
    state.Set(tensors.back().first, tensors.back().second);
  }
  std::vector<double> block, flat, fresh, plain;
  double extra = 0;
  {
    malloc_trim(0);
    std::ofstream("/proc/self/clear_refs") << "5";  // Resets the peak.
    const double before = StatusBytes("VmRSS:");
    steptare::Checkpointer checkpointer;
    for (int round = 0; round < 3; ++round) checkpointer.Save(state, path);
    checkpointer.Wait();
    extra = StatusBytes("VmHWM:") - before;

    const at::Tensor from = at::ones({test.tensors * test.elements}, test.type);
    const at::Tensor to = from.clone();
    for (int round = 0; round < test.rounds; ++round) {
      flat.push_back(Milliseconds([&] { to.copy_(from); }));
      block.push_back(Milliseconds([&] { checkpointer.Save(state, path); }));
      checkpointer.Wait();
    }
  }
  for (int round = 0; round < 3; ++round) {
    malloc_trim(0);
    std::vector<at::Tensor> copies;
    fresh.push_back(Milliseconds([&] {
      for (const auto& [name, tensor] : tensors) copies.push_back(tensor.clone());
    }));
  }
  // What torch::save does with a module.
  const auto save = [&] {
    torch::serialize::OutputArchive archive;
    for (const auto& [name, tensor] : tensors) archive.write(name, tensor);
    archive.save_to(path.string());
  };
  std::vector<double> plain_new;
  for (int round = 0; round < 3; ++round) {
    std::filesystem::remove(path);
    plain_new.push_back(Milliseconds(save));
    plain.push_back(Milliseconds(save));  // Over the previous file, as our saves are.
  }
  std::filesystem::remove(path);

  const double ours = Median(block);
  const auto bytes = static_cast<double>(test.tensors * tensors[0].second.nbytes());
  std::printf("%s: block %.1f ms, flat copy %.1f ms, fresh memory %.1f ms, torch::save %.0f ms\n",
              test.name, ours, Median(flat), Median(fresh), Median(plain));
  targets.AtMost("  block / flat copy", ours / Median(flat), test.flat_target);
  targets.AtLeast("  fresh memory / block", Median(fresh) / ours, test.fresh_target);
  targets.AtLeast("  torch::save / block", Median(plain) / ours, test.save_target);
  Targets::Show("  the same, to a new file", Median(plain_new) / ours);
  targets.AtMost("  peak extra memory / state", extra / bytes, 1.1);
}

}  // namespace

int main(int argc, char** argv) {
  const auto path =
      std::filesystem::temp_directory_path() / ("steptare-bench-" + std::to_string(getpid()));
  Targets targets;
  if (argc > 1 && std::string(argv[1]) == "--2b") {
    Measure({"2B bfloat16 parameters", 250, 8'000'000, at::kBFloat16, 3}, path, targets);
  } else {
    Measure({"500 MB in 150 tensors", 150, 833'334, at::kFloat, 7, 1.25, 2.5, 10}, path, targets);
    Measure({"20,000 tensors of 16 KB", 20'000, 4096, at::kFloat, 15, 1.6, std::nullopt, 10}, path,
            targets);
  }
  return targets.ExitStatus();
}
