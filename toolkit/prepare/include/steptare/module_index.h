// Every module of a model, from one traversal, for look-ups in constant time. The index shares the
// model's modules and tensors, and does not see modules added later. Any thread may read it.
#pragma once

#include <ATen/core/Tensor.h>
#include <torch/csrc/jit/api/module.h>

#include <cstddef>
#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <unordered_map>
#include <utility>
#include <vector>

namespace torch::nn {
class Module;
}

namespace steptare {

struct NamedTensor {
  std::string name;  // Within its module, such as "weight".
  at::Tensor tensor;
};

// A module, once, however many names it has.
struct IndexedModule {
  size_t id = 0;     // Its position in ModuleIndex::modules().
  std::string name;  // Its first dotted name. The root's is empty.
  std::string type;
  // One of the two is set.
  const torch::nn::Module* eager = nullptr;
  std::optional<torch::jit::Module> script;
  // Its own, without those of its children.
  std::vector<NamedTensor> parameters;
  std::vector<NamedTensor> buffers;
  std::vector<std::pair<std::string, size_t>> children;  // Name and id.
};

// One way from the root to a module. A shared module has several, and so has all that is in it.
struct ModulePath {
  std::string name;
  size_t module = 0;  // An id.
  size_t parent = 0;  // A position in ModuleIndex::paths(). The root is its own parent.
};

struct GraphNode {
  const torch::jit::Node& node;
  const IndexedModule& owner;
};

class ModuleIndex {
 public:
  // An nn::Module must outlive its index.
  explicit ModuleIndex(const torch::nn::Module& model);
  explicit ModuleIndex(const torch::jit::Module& model);
  ModuleIndex(ModuleIndex&&) = default;
  ModuleIndex& operator=(ModuleIndex&&) = default;

  // Both are in the order of torch's named_modules: a parent comes before its children.
  const std::vector<IndexedModule>& modules() const { return modules_; }
  const std::vector<ModulePath>& paths() const { return paths_; }

  // By any of its names. Find gives null, and At throws std::invalid_argument with near matches.
  const IndexedModule* Find(const std::string& name) const;
  const IndexedModule& At(const std::string& name) const;

  // Visits each node that a call of the root's `method` can run, with the module whose code it is.
  // Calls, branches, loops and forks are followed; a module called twice is visited twice. An
  // nn::Module has no graph. Throws std::invalid_argument if there is no such method.
  void ForEachNode(const std::function<void(const GraphNode&)>& visit,
                   const std::string& method = "forward") const;

  // How many traversals of a model this thread has made, for tests that a pass makes none.
  static int64_t traversals();

 private:
  class Builder;

  std::vector<IndexedModule> modules_;
  std::vector<ModulePath> paths_;
  std::unordered_map<std::string, size_t> ids_;
};

}  // namespace steptare
