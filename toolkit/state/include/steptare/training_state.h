// The state of a module or an optimiser as a StateDict, and the way back. StateOf copies nothing:
// its tensors are the live ones. Restore checks everything first, and changes nothing if it throws.
#pragma once

#include <ATen/ops/from_blob.h>
#include <c10/core/GradMode.h>
#include <c10/util/StringUtil.h>
#include <torch/optim/adagrad.h>
#include <torch/optim/adam.h>
#include <torch/optim/adamw.h>
#include <torch/optim/lbfgs.h>
#include <torch/optim/rmsprop.h>
#include <torch/optim/sgd.h>
#include <torch/serialize/archive.h>

#include <deque>
#include <memory>
#include <sstream>
#include <stdexcept>
#include <string>
#include <type_traits>
#include <typeinfo>
#include <utility>
#include <vector>

#include "steptare/state_dict.h"

namespace steptare {

// A torch::nn::Module or a torch::jit::Module.
template <typename T>
concept HasNamedTensors = requires(const T& module) {
  module.named_parameters();
  module.named_buffers();
};

namespace internal {

inline void CheckShape(const std::string& name, const at::Tensor& saved, const at::Tensor& live) {
  if (saved.sizes() == live.sizes()) return;
  throw std::invalid_argument(c10::str("'", name, "' was saved with the shape ", saved.sizes(),
                                       ", but the model has ", live.sizes()));
}

// Calls visit(name, member) for each member of a parameter's state, by the names that Python uses.
template <typename State, typename Visit>
void ForEachMember(State& state, const Visit& visit) {
  if constexpr (requires { state.step(); }) visit("step", state.step());
  if constexpr (requires { state.exp_avg(); }) {
    visit("exp_avg", state.exp_avg());
    visit("exp_avg_sq", state.exp_avg_sq());
    visit("max_exp_avg_sq", state.max_exp_avg_sq());
  }
  if constexpr (requires { state.square_avg(); }) {
    visit("square_avg", state.square_avg());
    visit("grad_avg", state.grad_avg());
  }
  if constexpr (requires { state.momentum_buffer(); }) {
    visit("momentum_buffer", state.momentum_buffer());
  }
  if constexpr (requires { state.sum(); }) visit("sum", state.sum());
  if constexpr (std::is_same_v<std::remove_const_t<State>, torch::optim::LBFGSParamState>) {
    // Not `al`: it is scratch space, whose undefined tensors make LBFGS's own save() throw.
    visit("func_evals", state.func_evals());
    visit("n_iter", state.n_iter());
    visit("t", state.t());
    visit("prev_loss", state.prev_loss());
    visit("d", state.d());
    visit("H_diag", state.H_diag());
    visit("prev_flat_grad", state.prev_flat_grad());
    visit("old_dirs", state.old_dirs());
    visit("old_stps", state.old_stps());
    visit("ro", state.ro());
  }
}

template <typename Member>
void SaveMember(StateDict& members, const char* name, const Member& member) {
  if constexpr (std::is_same_v<Member, std::deque<at::Tensor>>) {
    StateDict history;
    for (const at::Tensor& tensor : member) history.Set(std::to_string(history.size()), tensor);
    members.Set(name, std::move(history));
  } else if constexpr (std::is_same_v<Member, at::Tensor>) {
    if (member.defined()) members.Set(name, member);
  } else {
    members.Set(name, member);
  }
}

template <typename Member>
void LoadMember(const StateDict& members, const std::string& name, const at::Tensor& parameter,
                Member& member) {
  if constexpr (std::is_same_v<Member, std::deque<at::Tensor>>) {
    const auto& history = members.Get<StateDict>(name);
    for (const auto& entry : history.entries()) {
      LoadMember(history, entry.name, parameter, member.emplace_back());
    }
  } else if constexpr (std::is_same_v<Member, at::Tensor>) {
    if (!members.contains(name)) return;
    member = members.Get<at::Tensor>(name).to(parameter.device(), parameter.scalar_type(),
                                              /*non_blocking=*/false, /*copy=*/true);
  } else {
    member = members.Get<Member>(name);
  }
}

// Calls use(kind, empty state) if the optimiser is one whose state we can reach tensor by tensor.
template <typename Use>
bool WithStateType(const torch::optim::Optimizer& optimizer, const Use& use) {
  namespace optim = torch::optim;
  const std::type_info& type = typeid(optimizer);
  if (type == typeid(optim::Adam)) return use("Adam", optim::AdamParamState()), true;
  if (type == typeid(optim::AdamW)) return use("AdamW", optim::AdamWParamState()), true;
  if (type == typeid(optim::SGD)) return use("SGD", optim::SGDParamState()), true;
  if (type == typeid(optim::RMSprop)) return use("RMSprop", optim::RMSpropParamState()), true;
  if (type == typeid(optim::Adagrad)) return use("Adagrad", optim::AdagradParamState()), true;
  if (type == typeid(optim::LBFGS)) return use("LBFGS", optim::LBFGSParamState()), true;
  return false;
}

inline std::string KindOf(const torch::optim::Optimizer& optimizer) {
  std::string kind = c10::demangle(typeid(optimizer).name());
  WithStateType(optimizer, [&](const char* name, const auto&) { kind = name; });
  return kind;
}

inline std::vector<at::Tensor> ParametersOf(const torch::optim::Optimizer& optimizer) {
  std::vector<at::Tensor> parameters;
  for (const auto& group : optimizer.param_groups()) {
    parameters.insert(parameters.end(), group.params().begin(), group.params().end());
  }
  return parameters;
}

}  // namespace internal

// Parameters and buffers by their dotted names, as Python's load_state_dict takes them.
template <HasNamedTensors Module>
StateDict StateOf(const Module& module) {
  StateDict state;
  const auto add = [&](const auto& tensors) {
    for (const auto& item : tensors) {
      if constexpr (requires { item.key(); }) {
        if (item.value().defined()) state.Set(item.key(), item.value());
      } else {
        if (item.value.defined()) state.Set(item.name, item.value);
      }
    }
  };
  add(module.named_parameters());
  add(module.named_buffers());
  return state;
}

// Copies into the module's own tensors, which keep their device and type. Throws
// std::invalid_argument unless the names and shapes are the module's.
template <HasNamedTensors Module>
void Restore(Module& module, const StateDict& saved) {
  const StateDict live = StateOf(module);
  for (const auto& [name, value] : live.entries()) {
    internal::CheckShape(name, saved.Get<at::Tensor>(name), std::get<at::Tensor>(value));
  }
  for (const auto& entry : saved.entries()) {
    if (!live.contains(entry.name)) {
      throw std::invalid_argument("'" + entry.name + "' was saved, but the model lacks it");
    }
  }
  const c10::NoGradGuard no_grad;
  for (const auto& [name, value] : live.entries()) {
    std::get<at::Tensor>(value).copy_(saved.Get<at::Tensor>(name));
  }
}

// Each parameter's state by its position, and each group's learning rate. An optimiser that is not
// one of libtorch's own is serialised here and now by its save().
inline StateDict StateOf(const torch::optim::Optimizer& optimizer) {
  const std::vector<at::Tensor> parameters = internal::ParametersOf(optimizer);
  StateDict state{{"kind", internal::KindOf(optimizer)}, {"parameters", std::ssize(parameters)}};
  const bool known = internal::WithStateType(optimizer, [&]<typename State>(const char*, State) {
    StateDict all;
    for (size_t i = 0; i < parameters.size(); ++i) {
      const auto found = optimizer.state().find(parameters[i].unsafeGetTensorImpl());
      if (found == optimizer.state().end()) continue;
      StateDict members;
      internal::ForEachMember(static_cast<const State&>(*found->second),
                              [&](const char* name, const auto& member) {
                                internal::SaveMember(members, name, member);
                              });
      all.Set(std::to_string(i), std::move(members));
    }
    state.Set("state", std::move(all));
    StateDict rates;
    for (const auto& group : optimizer.param_groups()) {
      rates.Set(std::to_string(rates.size()), group.options().get_lr());
    }
    state.Set("learning_rates", std::move(rates));
  });
  if (!known) {
    torch::serialize::OutputArchive archive;
    optimizer.save(archive);
    std::ostringstream stream;
    archive.save_to(stream);
    std::string bytes = std::move(stream).str();
    state.Set("archive", at::from_blob(bytes.data(), {std::ssize(bytes)}, at::kByte).clone());
  }
  return state;
}

// The optimiser must be of the saved kind, over parameters of the same shapes in the same order.
inline void Restore(torch::optim::Optimizer& optimizer, const StateDict& saved) {
  const std::vector<at::Tensor> parameters = internal::ParametersOf(optimizer);
  const std::string kind = internal::KindOf(optimizer);
  if (saved.Get<std::string>("kind") != kind ||
      saved.Get<int64_t>("parameters") != std::ssize(parameters)) {
    throw std::invalid_argument(c10::str("the saved optimiser is ", saved.Get<std::string>("kind"),
                                         " over ", saved.Get<int64_t>("parameters"),
                                         " parameters, but this one is ", kind, " over ",
                                         parameters.size()));
  }
  const bool known = internal::WithStateType(optimizer, [&]<typename State>(const char*, State) {
    auto& groups = optimizer.param_groups();
    const auto& saved_rates = saved.Get<StateDict>("learning_rates");
    if (saved_rates.size() != groups.size()) {
      throw std::invalid_argument(c10::str("the saved optimiser has ", saved_rates.size(),
                                           " parameter groups, but this one has ", groups.size()));
    }
    std::vector<double> rates;
    rates.reserve(groups.size());
    for (size_t i = 0; i < groups.size(); ++i) {
      rates.push_back(saved_rates.Get<double>(std::to_string(i)));
    }
    const auto& all = saved.Get<StateDict>("state");
    std::remove_reference_t<decltype(optimizer.state())> restored;
    for (size_t i = 0; i < parameters.size(); ++i) {
      const std::string position = std::to_string(i);
      if (!all.contains(position)) continue;
      const auto& members = all.Get<StateDict>(position);
      auto state = std::make_unique<State>();
      internal::ForEachMember(*state, [&]<typename Member>(const char* name, Member& member) {
        internal::LoadMember(members, name, parameters[i], member);
        // LBFGS keeps one flat state for all parameters.
        if constexpr (std::is_same_v<Member, at::Tensor> &&
                      !std::is_same_v<State, torch::optim::LBFGSParamState>) {
          if (member.defined()) internal::CheckShape(position + "." + name, member, parameters[i]);
        }
      });
      restored[parameters[i].unsafeGetTensorImpl()] = std::move(state);
    }
    optimizer.state() = std::move(restored);
    for (size_t i = 0; i < groups.size(); ++i) groups[i].options().set_lr(rates[i]);
  });
  if (!known) {
    const at::Tensor bytes = saved.Get<at::Tensor>("archive").contiguous();
    torch::serialize::InputArchive archive;
    archive.load_from(static_cast<const char*>(bytes.const_data_ptr()), bytes.nbytes());
    optimizer.load(archive);
  }
}

}  // namespace steptare
