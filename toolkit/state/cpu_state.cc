#include "steptare/cpu_state.h"

#include <ATen/ops/empty.h>
#include <c10/core/GradMode.h>
#include <c10/util/StringUtil.h>

#include <algorithm>
#include <map>
#include <stdexcept>
#include <string>
#include <utility>

#include "toolkit/state/deferred_state.h"

namespace steptare {
namespace {

template <typename... Parts>
[[noreturn]] void Refuse(const Parts&... parts) {
  throw std::invalid_argument(c10::str(parts...));
}

at::Tensor* TensorIn(StateDict::Value& value) {
  auto* shard = std::get_if<Shard>(&value);
  return shard ? &shard->data : std::get_if<at::Tensor>(&value);
}

ReplicaAndIndices Locate(const DistributedTensor& tensor) {
  const auto dimensions = std::ssize(tensor.global_shape);
  ReplicaAndIndices place{.offsets = std::vector<int64_t>(dimensions),
                          .sizes = tensor.global_shape};
  for (const MeshAxis& axis : tensor.mesh) {
    if (axis.index < 0 || axis.index >= axis.ranks) {
      Refuse("a mesh axis of ", axis.ranks, " ranks has no index ", axis.index);
    }
    if (!axis.split) {
      place.replica = place.replica * axis.ranks + axis.index;
      continue;
    }
    const int64_t split = *axis.split < 0 ? *axis.split + dimensions : *axis.split;
    if (split < 0 || split >= dimensions) {
      Refuse("the shape ", at::IntArrayRef(tensor.global_shape), " has no dimension ", *axis.split);
    }
    const int64_t size = place.sizes[split];
    const int64_t chunk = (size + axis.ranks - 1) / axis.ranks;
    const int64_t start = std::min(size, chunk * axis.index);
    place.offsets[split] += start;
    place.sizes[split] = std::min(chunk, size - start);
  }
  if (tensor.local.sizes() != at::IntArrayRef(place.sizes)) {
    Refuse("a local tensor has the shape ", tensor.local.sizes(), ", but its mesh gives this rank ",
           at::IntArrayRef(place.sizes), " of ", at::IntArrayRef(tensor.global_shape));
  }
  return place;
}

// The shard, with its data still where it is.
Shard Describe(const DistributedTensor& tensor) {
  ReplicaAndIndices place = Locate(tensor);
  return {tensor.local, std::move(place.offsets), tensor.global_shape, place.replica};
}

bool Overlap(const Shard& a, const Shard& b) {
  for (int64_t d = 0; d < a.data.dim(); ++d) {
    if (a.offsets[d] >= b.offsets[d] + b.data.size(d)) return false;
    if (b.offsets[d] >= a.offsets[d] + a.data.size(d)) return false;
  }
  return true;
}

at::Tensor Join(const std::string& name, const std::vector<const Shard*>& shards) {
  const Shard& first = *shards.front();
  at::Tensor whole = at::empty(first.global_shape, first.data.options().device(at::kCPU));
  std::vector<const Shard*> placed;
  int64_t covered = 0;
  for (const Shard* shard : shards) {
    if (shard->global_shape != first.global_shape || shard->data.dtype() != whole.dtype()) {
      Refuse("the shards of '", name, "' differ in global shape or type");
    }
    if (shard->data.numel() == 0) continue;
    bool inside = shard->data.dim() == whole.dim() && std::ssize(shard->offsets) == whole.dim();
    for (int64_t d = 0; inside && d < whole.dim(); ++d) {
      inside = shard->offsets[d] >= 0 && shard->offsets[d] <= whole.size(d) - shard->data.size(d);
    }
    if (!inside) Refuse("a shard of '", name, "' lies outside the shape ", whole.sizes());
    const auto other =
        std::ranges::find_if(placed, [&](const Shard* old) { return Overlap(*old, *shard); });
    if (other != placed.end()) {
      const bool replica =
          (*other)->offsets == shard->offsets && (*other)->data.sizes() == shard->data.sizes();
      if (replica) continue;
      Refuse("the shards of '", name, "' overlap; they come from different meshes");
    }
    at::Tensor part = whole;
    for (int64_t d = 0; d < whole.dim(); ++d) {
      part = part.narrow(d, shard->offsets[d], shard->data.size(d));
    }
    part.copy_(shard->data);
    placed.push_back(shard);
    covered += part.numel();
  }
  if (covered != whole.numel()) {
    Refuse("the shards of '", name, "' hold ", covered, " of its ", whole.numel(),
           " elements; pass the state of every rank");
  }
  return whole;
}

// Whole tensors by their shards' addresses and shapes, so that tied shards give tied tensors.
using Joined = std::map<std::string, at::Tensor>;

StateDict AssembleLevel(const std::vector<const StateDict*>& ranks, Joined& joined) {
  StateDict whole;
  for (const auto& [name, value] : ranks.front()->entries()) {
    if (std::holds_alternative<StateDict>(value)) {
      std::vector<const StateDict*> nested;
      nested.reserve(ranks.size());
      for (const StateDict* rank : ranks) nested.push_back(&rank->Get<StateDict>(name));
      whole.Set(name, AssembleLevel(nested, joined));
    } else if (std::holds_alternative<Shard>(value)) {
      std::vector<const Shard*> shards;
      std::string key;
      for (const StateDict* rank : ranks) {
        const Shard& shard = *shards.emplace_back(&rank->Get<Shard>(name));
        key += c10::str(shard.data.const_data_ptr(), shard.data.sizes(), shard.data.strides(),
                        shard.data.dtype(), at::IntArrayRef(shard.offsets),
                        at::IntArrayRef(shard.global_shape));
      }
      at::Tensor& tensor = joined[key];
      if (!tensor.defined()) tensor = Join(name, shards);
      whole.Set(name, tensor);
    } else {
      whole.Set(name, value);
    }
  }
  for (const StateDict* rank : ranks) {
    for (const auto& entry : rank->entries()) {
      if (!whole.contains(entry.name)) Refuse("the first rank's state lacks '", entry.name, "'");
    }
  }
  return whole;
}

}  // namespace

std::vector<ReplicaAndIndices> ShardReplicaAndIndices(
    const std::vector<DistributedTensor>& tensors) {
  std::vector<ReplicaAndIndices> places;
  places.reserve(tensors.size());
  for (const DistributedTensor& tensor : tensors) places.push_back(Locate(tensor));
  return places;
}

std::vector<Shard> LocalShards(const std::vector<DistributedTensor>& tensors, Staging* staging) {
  std::vector<Shard> shards(tensors.size());
  std::vector<at::Tensor> locals(tensors.size());
  std::ranges::transform(tensors, shards.begin(), Describe);
  std::ranges::transform(tensors, locals.begin(), &DistributedTensor::local);
  std::vector<at::Tensor> copies = staging ? staging->Copy(locals) : Staging().Copy(locals);
  for (size_t i = 0; i < shards.size(); ++i) shards[i].data = std::move(copies[i]);
  return shards;
}

std::function<StateDict()> internal::DeferredState(StateDict state, Staging& staging) {
  std::vector<at::Tensor> sources;
  sources.reserve(state.size());
  state.ForEachLeaf([&](const std::string& name, StateDict::Value& value) {
    try {
      if (const auto* spread = std::get_if<DistributedTensor>(&value)) value = Describe(*spread);
    } catch (const std::invalid_argument& error) {
      Refuse("'", name, "': ", error.what());
    }
    if (at::Tensor* tensor = TensorIn(value)) sources.push_back(std::move(*tensor));
  });
  std::function<std::vector<at::Tensor>()> make_copies;
  try {
    make_copies = staging.Fill(sources);
  } catch (const std::invalid_argument&) {
    // The staging knows no names.
    auto next = sources.begin();
    state.ForEachLeaf([&](const std::string& name, StateDict::Value& value) {
      if (TensorIn(value) == nullptr) return;
      const at::Tensor& tensor = *next++;
      if (!tensor.defined() || tensor.is_meta())
        Refuse("'", name, "' has no data: it is undefined or on 'meta'");
    });
    throw;
  }
  return [state = std::move(state), sources = std::move(sources),
          make_copies = std::move(make_copies)]() mutable {
    sources.clear();
    std::vector<at::Tensor> copies = std::exchange(make_copies, nullptr)();
    auto next = copies.begin();
    state.ForEachLeaf([&](const std::string& /*name*/, StateDict::Value& value) {
      if (at::Tensor* tensor = TensorIn(value)) *tensor = std::move(*next++);
    });
    return std::move(state);
  };
}

StateDict ShardedCpuStateDict(StateDict state, Staging* staging) {
  Staging own;
  return internal::DeferredState(std::move(state), staging ? *staging : own)();
}

StateDict Assemble(const std::vector<StateDict>& ranks) {
  if (ranks.empty()) Refuse("there is no state to assemble; pass that of every rank");
  const c10::NoGradGuard no_grad;
  std::vector<const StateDict*> states;
  states.reserve(ranks.size());
  for (const StateDict& rank : ranks) states.push_back(&rank);
  Joined joined;
  return AssembleLevel(states, joined);
}

}  // namespace steptare
