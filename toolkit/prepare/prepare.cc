// The index, the graph walk and the passes share a file, since each file that includes TorchScript
// adds half a minute to the build.
#include "steptare/prepare.h"

#include <c10/core/GradMode.h>
#include <c10/util/flat_hash_map.h>
#include <torch/csrc/jit/api/function_impl.h>
#include <torch/csrc/jit/ir/ir.h>
#include <torch/nn/module.h>

#include <memory>
#include <ostream>
#include <stdexcept>

#include "base/text/text.h"
#include "steptare/run.h"
#include "toolkit/prepare/name_pattern.h"

namespace steptare {
namespace {

namespace jit = torch::jit;

thread_local int64_t traversal_count = 0;

std::string Join(const std::string& parent, const std::string& name) {
  return parent.empty() ? name : parent + "." + name;
}

// "torch::nn::LinearImpl" is a Linear, and "app::Stack<app::Block>" a Stack.
std::string ShortTypeName(std::string_view name) {
  name = name.substr(0, name.find('<'));
  if (const size_t colon = name.rfind(':'); colon != std::string_view::npos) {
    name.remove_prefix(colon + 1);
  }
  if (name.size() > 4 && name.ends_with("Impl")) name.remove_suffix(4);
  return std::string(name);
}

// Follows the values that hold modules, which tells whose method each call runs.
class GraphWalk {
 public:
  GraphWalk(const ModuleIndex& index, const std::function<void(const GraphNode&)>& visit)
      : index_(index), visit_(visit) {}

  void Walk(const jit::Graph& graph, const IndexedModule& owner,
            const std::vector<const IndexedModule*>& arguments) {
    Held held;
    for (size_t i = 0; i < arguments.size() && i < graph.inputs().size(); ++i) {
      if (arguments[i]) held[graph.inputs()[i]] = arguments[i];
    }
    Walk(*graph.block(), owner, held);
  }

 private:
  using Held = ska::flat_hash_map<const jit::Value*, const IndexedModule*>;

  static const IndexedModule* In(const Held& held, const jit::Value* value) {
    const auto found = held.find(value);
    return found == held.end() ? nullptr : found->second;
  }

  void Walk(const jit::Block& block, const IndexedModule& owner, Held& held) {
    for (const jit::Node* node : block.nodes()) {
      visit_({*node, owner});
      const auto arguments = [&](size_t first) {
        std::vector<const IndexedModule*> modules;
        for (const jit::Value* input : node->inputs().slice(first)) {
          modules.push_back(In(held, input));
        }
        return modules;
      };
      if (node->kind() == c10::prim::GetAttr) {
        if (const IndexedModule* parent = In(held, node->input())) {
          // By name, since TorchScript finds an attribute's slot by a linear search.
          held[node->output()] = index_.Find(Join(parent->name, node->s(c10::attr::name)));
        }
      } else if (node->kind() == c10::prim::CallMethod) {
        // The code of a script class, which is no module, counts for its caller.
        const IndexedModule* callee = In(held, node->input(0));
        const auto type =
            callee ? callee->script->type() : node->input(0)->type()->cast<c10::ClassType>();
        if (type) {
          Call(type->getMethod(node->s(c10::attr::name)), callee ? *callee : owner, arguments(0));
        }
      } else if (node->kind() == c10::prim::CallFunction) {
        Call(*node->input(0)->type()->expectRef<c10::FunctionType>().function(), owner,
             arguments(1));
      } else if (node->hasAttribute(c10::attr::Subgraph)) {
        Walk(*node->g(c10::attr::Subgraph), owner, arguments(0));
      }
      for (const jit::Block* inner : node->blocks()) Walk(*inner, owner, held);
    }
  }

  void Call(jit::Function& function, const IndexedModule& owner,
            const std::vector<const IndexedModule*>& arguments) {
    if (const auto* code = jit::tryToGraphFunction(function)) {
      Walk(*code->graph(), owner, arguments);
    }
  }

  const ModuleIndex& index_;
  const std::function<void(const GraphNode&)>& visit_;
};

struct Selector {
  const char* pass;
  std::string pattern;
  bool floating;  // Floating-point parameters and buffers, rather than all parameters.

  // Calls use(path, tensor) for each tensor that the pass could take, under each of its names.
  template <typename Use>
  void ForEachCandidate(const ModuleIndex& index, const Use& use) const {
    for (size_t path = 0; path < index.paths().size(); ++path) {
      const IndexedModule& module = index.modules()[index.paths()[path].module];
      for (const NamedTensor& named : module.parameters) {
        if (!floating || named.tensor.is_floating_point()) use(path, named);
      }
      for (const NamedTensor& named : module.buffers) {
        if (floating && named.tensor.is_floating_point()) use(path, named);
      }
    }
  }

  std::vector<at::Tensor> Select(const ModuleIndex& index) const {
    const std::vector<ModulePath>& paths = index.paths();
    std::vector<bool> inside(paths.size());
    for (size_t i = 0; i < paths.size(); ++i) {
      // The root has no name, or an empty pattern would select everything.
      inside[i] = i != 0 && (inside[paths[i].parent] || Matches(pattern, paths[i].name));
    }
    std::vector<at::Tensor> selected;
    ForEachCandidate(index, [&](size_t path, const NamedTensor& named) {
      if (inside[path] || Matches(pattern, Join(paths[path].name, named.name))) {
        selected.push_back(named.tensor);
      }
    });
    if (selected.empty()) Refuse(index);
    return selected;
  }

  [[noreturn]] void Refuse(const ModuleIndex& index) const {
    const std::vector<ModulePath>& paths = index.paths();
    std::vector<std::string> names;
    std::vector<bool> listed(paths.size());
    ForEachCandidate(index, [&](size_t path, const NamedTensor& named) {
      names.push_back(Join(paths[path].name, named.name));
      for (; path != 0 && !listed[path]; path = paths[path].parent) {
        listed[path] = true;
        names.push_back(paths[path].name);
      }
    });
    throw std::invalid_argument(std::string(pass) + ": the pattern '" + Printable(pattern) +
                                "' selects no " +
                                (floating ? "floating-point tensor" : "parameter") +
                                "; near matches: " + NearMatches(pattern, names));
  }
};

Pass ForSelected(const Selector& selector, const std::function<void(at::Tensor&)>& change) {
  return {.check = [=](const ModuleIndex& index) { selector.Select(index); },
          .apply =
              [=](const ModuleIndex& index) {
                const c10::NoGradGuard no_grad;
                for (at::Tensor& tensor : selector.Select(index)) change(tensor);
              }};
}

Pass CensusPass(const std::function<void(Census)>& deliver) {
  const auto census = std::make_shared<Census>();
  return {
      .check = [=](const ModuleIndex& index) { census->rows.assign(index.modules().size(), {}); },
      .visit =
          [=](const ModuleIndex&, const GraphNode& visited) {
            CensusRow& row = census->rows[visited.owner.id];
            ++row.nodes;
            const c10::Symbol kind = visited.node.kind();
            if (!kind.is_prim()) ++row.operators[kind.toQualString()];
          },
      .apply =
          [=](const ModuleIndex& index) {
            ska::flat_hash_set<const c10::TensorImpl*> counted;
            for (const IndexedModule& module : index.modules()) {
              CensusRow& row = census->rows[module.id];
              row.name = module.name;
              row.type = module.type;
              for (const auto& [name, tensor] : module.parameters) {
                if (!counted.insert(tensor.unsafeGetTensorImpl()).second) continue;
                row.parameters += tensor.numel();
                if (tensor.requires_grad()) row.trainable += tensor.numel();
              }
            }
            deliver(*census);
          }};
}

template <typename Model>
ModuleIndex RunPasses(const Model& model, const std::vector<Pass>& passes,
                      const PrepareOptions& options) {
  const Scope booked = options.run ? options.run->Time(Category::kPrepare) : Scope();
  ModuleIndex index(model);
  std::vector<const Pass*> visitors;
  for (const Pass& pass : passes) {
    if (pass.check) pass.check(index);
    if (pass.visit) visitors.push_back(&pass);
  }
  if (!visitors.empty()) {
    index.ForEachNode(
        [&](const GraphNode& node) {
          for (const Pass* pass : visitors) pass->visit(index, node);
        },
        options.method);
  }
  for (const Pass& pass : passes) {
    if (pass.apply) pass.apply(index);
  }
  return index;
}

}  // namespace

class ModuleIndex::Builder {
 public:
  template <typename Model>
  Builder(ModuleIndex& index, const Model& model) : index_(index), modules_(index.modules_) {
    ++traversal_count;
    Add(model, "");
    on_path_.resize(modules_.size());
    index_.paths_.reserve(modules_.size());
    index_.ids_.reserve(modules_.size());
    AddPaths(0, "", 0);
  }

 private:
  // Gives the module's id, and whether this is the first sight of it.
  std::pair<size_t, bool> Identify(const void* address, const std::string& name) {
    const auto [entry, added] = seen_.emplace(address, modules_.size());
    if (added) modules_.push_back({.id = modules_.size(), .name = name});
    return {entry->second, added};
  }

  template <typename Module>
  void AddChild(size_t parent, const std::string& name, const Module& child) {
    const size_t id = Add(child, Join(modules_[parent].name, name));
    modules_[parent].children.emplace_back(name, id);
  }

  size_t Add(const torch::nn::Module& module, const std::string& name) {
    const auto [id, added] = Identify(&module, name);
    if (!added) return id;
    modules_[id].eager = &module;
    modules_[id].type = ShortTypeName(module.name());
    for (const auto& item : module.named_parameters(/*recurse=*/false)) {
      if (item->defined()) modules_[id].parameters.push_back({item.key(), *item});
    }
    for (const auto& item : module.named_buffers(/*recurse=*/false)) {
      if (item->defined()) modules_[id].buffers.push_back({item.key(), *item});
    }
    for (const auto& item : module.named_children()) AddChild(id, item.key(), **item);
    return id;
  }

  size_t Add(const jit::Module& module, const std::string& name) {
    const auto object = module._ivalue();
    const auto [id, added] = Identify(object.get(), name);
    if (!added) return id;
    const c10::ClassTypePtr type = object->type();
    modules_[id].script = module;
    modules_[id].type = type->name()->name();
    for (size_t slot = 0; slot < type->numAttributes(); ++slot) {
      const c10::IValue& value = object->getSlot(slot);
      const std::string& attribute = type->getAttributeName(slot);
      if (value.isModule()) {
        AddChild(id, attribute, jit::Module(value.toObject()));
      } else if (value.isTensor() && value.toTensor().defined()) {
        const NamedTensor named{attribute, value.toTensor()};
        if (type->is_parameter(slot)) modules_[id].parameters.push_back(named);
        if (type->is_buffer(slot)) modules_[id].buffers.push_back(named);
      }
    }
    return id;
  }

  // From the index alone: the model is not asked again for what is under a second name.
  void AddPaths(size_t id, const std::string& name, size_t parent) {
    const size_t path = index_.paths_.size();
    index_.ids_.emplace(name, id);
    if (on_path_[id]) return;  // A module that holds its own ancestor.
    index_.paths_.push_back({name, id, parent});
    on_path_[id] = true;
    for (const auto& [child_name, child] : modules_[id].children) {
      AddPaths(child, Join(name, child_name), path);
    }
    on_path_[id] = false;
  }

  ModuleIndex& index_;
  std::vector<IndexedModule>& modules_;
  ska::flat_hash_map<const void*, size_t> seen_;
  std::vector<bool> on_path_;
};

ModuleIndex::ModuleIndex(const torch::nn::Module& model) { const Builder builder(*this, model); }
ModuleIndex::ModuleIndex(const jit::Module& model) { const Builder builder(*this, model); }

int64_t ModuleIndex::traversals() { return traversal_count; }

const IndexedModule* ModuleIndex::Find(const std::string& name) const {
  const auto found = ids_.find(name);
  return found == ids_.end() ? nullptr : &modules_[found->second];
}

const IndexedModule& ModuleIndex::At(const std::string& name) const {
  if (const IndexedModule* module = Find(name)) return *module;
  std::vector<std::string> names;
  for (size_t i = 1; i < paths_.size(); ++i) names.push_back(paths_[i].name);
  throw std::invalid_argument("the model has no module '" + Printable(name) +
                              "'; near matches: " + NearMatches(name, names));
}

void ModuleIndex::ForEachNode(const std::function<void(const GraphNode&)>& visit,
                              const std::string& method) const {
  const IndexedModule& root = modules_.front();
  if (!root.script) return;
  const auto found = root.script->find_method(method);
  if (!found) {
    std::vector<std::string> names;
    for (const auto& other : root.script->get_methods()) names.push_back(other.name());
    throw std::invalid_argument("the model has no method '" + Printable(method) +
                                "'; near matches: " + NearMatches(method, names));
  }
  GraphWalk(*this, visit).Walk(*found->graph(), root, {&root});
}

ModuleIndex Prepare(torch::nn::Module& model, const std::vector<Pass>& passes,
                    const PrepareOptions& options) {
  return RunPasses(model, passes, options);
}

ModuleIndex Prepare(jit::Module& model, const std::vector<Pass>& passes,
                    const PrepareOptions& options) {
  return RunPasses(model, passes, options);
}

Pass Freeze(std::string pattern) {
  return ForSelected({"Freeze", std::move(pattern), false}, [](at::Tensor& tensor) {
    // A copy of a module that was made with gradients on has parameters that are no leaves.
    if (!tensor.is_leaf()) tensor.detach_();
    tensor.set_requires_grad(false);
    // An optimiser goes on updating whatever has a gradient.
    if (tensor.grad().defined()) tensor.mutable_grad().reset();
  });
}

Pass Cast(std::string pattern, at::ScalarType type) {
  if (!at::isFloatingType(type)) {
    throw std::invalid_argument(std::string("Cast: ") + c10::toString(type) +
                                " is not a floating-point type; give one such as at::kBFloat16");
  }
  return ForSelected({"Cast", std::move(pattern), true}, [type](at::Tensor& tensor) {
    if (tensor.scalar_type() == type) return;
    tensor.set_data(tensor.to(type));
    if (tensor.is_leaf() && tensor.grad().defined()) tensor.mutable_grad() = tensor.grad().to(type);
  });
}

Pass TakeCensus(Census& census) {
  return CensusPass([&census](Census taken) { census = std::move(taken); });
}

Pass PrintCensus(std::ostream& out) {
  return CensusPass([&out](const Census& taken) { out << taken; });
}

}  // namespace steptare
