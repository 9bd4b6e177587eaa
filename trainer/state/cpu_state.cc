#include "steptare/cpu_state.h"

#include <ATen/DeviceAccelerator.h>
#include <ATen/TensorIterator.h>
#include <ATen/ops/arange.h>
#include <ATen/ops/empty.h>
#include <c10/core/CPUAllocator.h>
#include <c10/core/GradMode.h>
#include <c10/core/impl/VirtualGuardImpl.h>
#include <c10/util/StringUtil.h>
#include <c10/util/flat_hash_map.h>

#include <algorithm>
#include <map>
#include <stdexcept>
#include <string>
#include <unordered_map>

#include "trainer/state/host_copy.h"
#include "trainer/state/slabs.h"

namespace steptare {
namespace {

template <typename... Parts>
[[noreturn]] void Refuse(const Parts&... parts) {
  throw std::invalid_argument(c10::str(parts...));
}

bool HasData(const at::Tensor& tensor) { return tensor.defined() && !tensor.is_meta(); }

// Whether the tensor is no more than numbers at strides, on a device that we can wait for.
bool Stageable(const at::Tensor& tensor) {
  return tensor.layout() == at::kStrided && !tensor.is_nested() && !tensor.is_quantized() &&
         !tensor.is_conj() && !tensor.is_neg() && !tensor._is_zerotensor() &&
         tensor.has_storage() && tensor.numel() > 0 &&
         (tensor.is_cpu() || at::accelerator::isAccelerator(tensor.device().type()));
}

// For two tensors that start at one address: whether one copy serves both, as it does for a weight
// and its transpose.
bool Tied(const at::Tensor& a, const at::Tensor& b) {
  if (a.dtype() != b.dtype() || a.device() != b.device() || a.numel() != b.numel()) return false;
  return (a.is_non_overlapping_and_dense() && b.is_non_overlapping_and_dense()) ||
         (a.sizes() == b.sizes() && a.strides() == b.strides());
}

// A dense tensor keeps its strides, so that its copy is one block of bytes.
at::Tensor ViewLike(const at::Tensor& source, c10::Storage storage) {
  at::Tensor view = at::detail::make_tensor<c10::TensorImpl>(
      std::move(storage), c10::DispatchKeySet(c10::DispatchKey::CPU), source.dtype());
  if (source.is_non_overlapping_and_dense()) {
    view.unsafeGetTensorImpl()->set_sizes_and_strides(source.sizes(), source.strides());
  } else {
    view.unsafeGetTensorImpl()->set_sizes_contiguous(source.sizes());
  }
  return view;
}

// at::parallel_for is a template that runs on one thread unless its caller is built with OpenMP. A
// TensorIterator reaches the same threads from inside libtorch.
void RunOnTorchThreads(const HostCopy& copy) {
  constexpr int64_t kPart = 256 << 10;  // The least work, in bytes, that is worth a thread.
  const auto bytes = static_cast<int64_t>(copy.bytes());
  const at::Tensor starts = at::arange(0, bytes, kPart, at::kLong);
  at::TensorIteratorConfig().add_input(starts).build().for_each(
      [&](char** data, const int64_t* /*strides*/, int64_t parts, int64_t /*rows*/) {
        const int64_t start = *reinterpret_cast<const int64_t*>(data[0]);
        copy.Run(start, std::min(bytes, start + parts * kPart));
      },
      /*grain_size=*/1);
}

std::vector<at::Tensor> CopyWith(Staging* staging, const std::vector<at::Tensor>& tensors) {
  return staging ? staging->Copy(tensors) : Staging().Copy(tensors);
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

// The shards, with their data still where it is.
std::vector<Shard> Describe(const std::vector<DistributedTensor>& tensors) {
  std::vector<ReplicaAndIndices> places = ShardReplicaAndIndices(tensors);
  std::vector<Shard> shards;
  shards.reserve(tensors.size());
  for (size_t i = 0; i < tensors.size(); ++i) {
    shards.push_back({tensors[i].local, std::move(places[i].offsets), tensors[i].global_shape,
                      places[i].replica});
  }
  return shards;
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

// Each copy has a storage of its own, so holding or saving one tensor involves no other.
class Staging::Pool {
 public:
  struct Request {
    size_t bytes;
    bool from_device;
    bool operator==(const Request&) const = default;
  };

  explicit Pool(StagingOptions options) : options_(options) {}

  // A storage for each request. Free buffers that nobody asks for go before any is allocated.
  std::vector<c10::Storage> Take(const std::vector<Request>& requests) {
    std::vector<Buffer> taken(requests.size());
    std::vector<Buffer> held;
    {
      std::unordered_map<size_t, std::vector<c10::Storage>> spare[2];
      for (size_t i = 0; i < buffers_.size(); ++i) {
        Buffer& buffer = buffers_[i];
        if (buffer.storage.use_count() > 1) {
          held.push_back(std::move(buffer));
        } else if (buffer.storage.nbytes() != buffer.request.bytes) {
          continue;  // Its last holder resized it.
        } else if (i < requests.size() && buffer.request == requests[i]) {
          taken[i] = std::move(buffer);
        } else {
          spare[buffer.request.from_device][buffer.request.bytes].push_back(
              std::move(buffer.storage));
        }
      }
      buffers_.clear();
      for (size_t i = 0; i < requests.size(); ++i) {
        if (taken[i].storage) continue;
        taken[i].request = requests[i];
        auto& fitting = spare[requests[i].from_device][requests[i].bytes];
        if (fitting.empty()) continue;
        taken[i].storage = std::move(fitting.back());
        fitting.pop_back();
      }
    }
    Pin(taken);
    std::vector<c10::Storage> storages;
    storages.reserve(taken.size());
    for (Buffer& buffer : taken) {
      if (!buffer.storage) {
        buffer.storage = c10::Storage(c10::Storage::use_byte_size_t(), buffer.request.bytes,
                                      c10::GetCPUAllocator(), /*resizable=*/true);
      }
      storages.push_back(buffer.storage);
    }
    buffers_ = std::move(taken);
    std::ranges::move(held, std::back_inserter(buffers_));
    return storages;
  }

  size_t bytes() const {
    size_t total = 0;
    for (const Buffer& buffer : buffers_) total += buffer.request.bytes;
    return total;
  }

  size_t pinned_bytes() const {
    size_t total = 0;
    for (const auto& slab : slabs_) {
      if (const auto alive = slab.lock()) total += alive->nbytes();
    }
    return total;
  }

 private:
  struct Buffer {
    Request request{};
    c10::Storage storage;
  };
  using Slab = std::shared_ptr<at::Tensor>;

  // Gives page-locked memory to the buffers that want it and have none, as far as the limit allows.
  void Pin(std::vector<Buffer>& buffers) {
    std::vector<Buffer*> wanting;
    std::vector<size_t> sizes;
    for (Buffer& buffer : buffers) {
      if (buffer.storage || !buffer.request.from_device) continue;
      wanting.push_back(&buffer);
      sizes.push_back(buffer.request.bytes);
    }
    std::erase_if(slabs_, [](const auto& slab) { return slab.expired(); });
    const SlabPlan plan = PlanSlabs(sizes, options_.pinned_limit - pinned_bytes());
    std::vector<Slab> slabs;
    try {
      for (const size_t size : plan.slabs) {
        slabs.push_back(std::make_shared<at::Tensor>(at::empty(
            {static_cast<int64_t>(size)}, at::TensorOptions(at::kByte).pinned_memory(true))));
        slabs_.push_back(slabs.back());
      }
    } catch (const c10::Error&) {
      // Ignored: the host locks no more, and pageable memory is only slower.
    }
    for (size_t i = 0; i < wanting.size(); ++i) {
      const auto& place = plan.places[i];
      if (!place || place->slab >= slabs.size()) continue;
      const Slab& slab = slabs[place->slab];
      c10::DataPtr data(
          slab->mutable_data_ptr<uint8_t>() + place->offset, new Slab(slab),
          [](void* owner) { delete static_cast<Slab*>(owner); }, at::kCPU);
      wanting[i]->storage =
          c10::Storage(c10::Storage::use_byte_size_t(), sizes[i], std::move(data));
    }
  }

  StagingOptions options_;
  std::vector<Buffer> buffers_;
  std::vector<std::weak_ptr<at::Tensor>> slabs_;
};

Staging::Staging(StagingOptions options) : pool_(std::make_unique<Pool>(options)) {}
Staging::~Staging() = default;
Staging::Staging(Staging&&) noexcept = default;
Staging& Staging::operator=(Staging&&) noexcept = default;
size_t Staging::bytes() const { return pool_->bytes(); }
size_t Staging::pinned_bytes() const { return pool_->pinned_bytes(); }

std::vector<at::Tensor> Staging::Copy(const std::vector<at::Tensor>& tensors) {
  const c10::NoGradGuard no_grad;
  constexpr size_t kNone = -1;
  struct Source {
    size_t tensor;
    const void* address;
    size_t previous;  // Another source at this address.
  };
  std::vector<Source> sources;
  std::vector<Pool::Request> requests;
  std::vector<size_t> source_of(tensors.size(), kNone);
  ska::flat_hash_map<const void*, size_t> last_at;
  last_at.reserve(tensors.size());
  for (size_t i = 0; i < tensors.size(); ++i) {
    const at::Tensor& tensor = tensors[i];
    if (!HasData(tensor)) Refuse("tensor ", i, " has no data: it is undefined or on 'meta'");
    if (!Stageable(tensor)) continue;
    const void* address = tensor.const_data_ptr();
    size_t& last = last_at.emplace(address, kNone).first->second;
    size_t source = last;
    while (source != kNone && !Tied(tensors[sources[source].tensor], tensor)) {
      source = sources[source].previous;
    }
    if (source == kNone) {
      sources.push_back({i, address, last});
      requests.push_back({tensor.nbytes(), !tensor.is_cpu()});
      source = last = sources.size() - 1;
    }
    source_of[i] = source;
  }

  const std::vector<c10::Storage> storages = pool_->Take(requests);
  std::vector<at::Tensor> copies(tensors.size());
  std::vector<at::Device> devices;
  std::vector<size_t> scattered;
  HostCopy dense;
  for (size_t i = 0; i < tensors.size(); ++i) {
    const size_t source = source_of[i];
    if (source == kNone) continue;
    const at::Tensor& tensor = tensors[i];
    copies[i] = ViewLike(tensor, storages[source]);
    if (sources[source].tensor != i) continue;
    if (!tensor.is_cpu()) {
      copies[i].copy_(tensor, /*non_blocking=*/true);
      if (std::ranges::count(devices, tensor.device()) == 0) devices.push_back(tensor.device());
    } else if (tensor.is_non_overlapping_and_dense()) {
      dense.Add(storages[source].mutable_data(), sources[source].address, requests[source].bytes);
    } else {
      scattered.push_back(i);
    }
  }

  // The host does its share while the devices do theirs.
  RunOnTorchThreads(dense);
  for (const size_t i : scattered) copies[i].copy_(tensors[i]);
  std::unordered_map<const c10::TensorImpl*, at::Tensor> unstaged;
  for (size_t i = 0; i < tensors.size(); ++i) {
    if (source_of[i] != kNone) continue;
    at::Tensor& copy = unstaged[tensors[i].unsafeGetTensorImpl()];
    if (!copy.defined()) {
      const at::Tensor detached = tensors[i].detach();
      copy = detached.is_mkldnn() ? detached.to_dense()
             : detached.is_cpu()  ? detached.clone()
                                  : detached.cpu();
    }
    copies[i] = copy;
  }
  for (const at::Device device : devices) {
    c10::impl::VirtualGuardImpl(device.type()).getStream(device).synchronize();
  }
  return copies;
}

std::vector<ReplicaAndIndices> ShardReplicaAndIndices(
    const std::vector<DistributedTensor>& tensors) {
  std::vector<ReplicaAndIndices> places;
  places.reserve(tensors.size());
  for (const DistributedTensor& tensor : tensors) places.push_back(Locate(tensor));
  return places;
}

std::vector<Shard> LocalShards(const std::vector<DistributedTensor>& tensors, Staging* staging) {
  std::vector<Shard> shards = Describe(tensors);
  std::vector<at::Tensor> locals;
  locals.reserve(shards.size());
  for (const Shard& shard : shards) locals.push_back(shard.data);
  std::vector<at::Tensor> copies = CopyWith(staging, locals);
  for (size_t i = 0; i < shards.size(); ++i) shards[i].data = std::move(copies[i]);
  return shards;
}

StateDict ShardedCpuStateDict(StateDict state, Staging* staging) {
  std::vector<at::Tensor*> slots;
  std::vector<at::Tensor> tensors;
  state.ForEachLeaf([&](const std::string& name, StateDict::Value& value) {
    if (const auto* distributed = std::get_if<DistributedTensor>(&value)) {
      try {
        value = std::move(Describe({*distributed}).front());
      } catch (const std::invalid_argument& error) {
        Refuse("'", name, "': ", error.what());
      }
    }
    auto* shard = std::get_if<Shard>(&value);
    at::Tensor* slot = shard ? &shard->data : std::get_if<at::Tensor>(&value);
    if (!slot) return;
    if (!HasData(*slot)) Refuse("'", name, "' has no data: it is undefined or on 'meta'");
    slots.push_back(slot);
    tensors.push_back(std::move(*slot));
  });
  std::vector<at::Tensor> copies = CopyWith(staging, tensors);
  for (size_t i = 0; i < slots.size(); ++i) *slots[i] = std::move(copies[i]);
  return state;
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
