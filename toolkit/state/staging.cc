// Staging memory, and the batched copy into it.
#include <ATen/DeviceAccelerator.h>
#include <ATen/TensorIterator.h>
#include <ATen/ops/arange.h>
#include <ATen/ops/empty.h>
#include <c10/core/CPUAllocator.h>
#include <c10/core/GradMode.h>
#include <c10/core/impl/VirtualGuardImpl.h>
#include <c10/util/flat_hash_map.h>

#include <algorithm>
#include <stdexcept>
#include <string>
#include <unordered_map>

#include "steptare/cpu_state.h"
#include "toolkit/state/host_copy.h"
#include "toolkit/state/slabs.h"

namespace steptare {
namespace {

// How many tensors ahead a loop prefetches.
constexpr size_t kAhead = 8;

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

// What the copies look like, noted while the tensors cannot change.
class Shapes {
 public:
  explicit Shapes(size_t count) {
    shapes_.reserve(count);
    numbers_.reserve(4 * count);
  }

  // A dense tensor keeps its strides, so that its copy is one block of bytes.
  void Add(const at::Tensor& tensor, bool staged) {
    Shape& shape = shapes_.emplace_back(Shape{.first = numbers_.size()});
    if (!staged) return;
    const at::IntArrayRef sizes = tensor.sizes();
    shape = {tensor.dtype(), tensor.is_non_overlapping_and_dense(), shape.first, sizes.size()};
    numbers_.insert(numbers_.end(), sizes.begin(), sizes.end());
    numbers_.insert(numbers_.end(), tensor.strides().begin(), tensor.strides().end());
  }

  at::Tensor View(size_t tensor, c10::Storage storage) const {
    const Shape& shape = shapes_[tensor];
    const at::IntArrayRef sizes(numbers_.data() + shape.first, shape.dimensions);
    at::Tensor view = at::detail::make_tensor<c10::TensorImpl>(
        std::move(storage), c10::DispatchKeySet(c10::DispatchKey::CPU), shape.type);
    if (shape.dense) {
      view.unsafeGetTensorImpl()->set_sizes_and_strides(
          sizes, at::IntArrayRef(sizes.end(), shape.dimensions));
    } else {
      view.unsafeGetTensorImpl()->set_sizes_contiguous(sizes);
    }
    return view;
  }

 private:
  struct Shape {
    caffe2::TypeMeta type;
    bool dense = false;
    size_t first = 0;  // In numbers_, where its sizes are followed by its strides.
    size_t dimensions = 0;
  };
  std::vector<Shape> shapes_;
  std::vector<int64_t> numbers_;
};

// A tensor's description is spread over the heap, and by the next save it has left the cache.
void PrefetchAhead(const std::vector<at::Tensor>& tensors, size_t i) {
  if (i + 2 * kAhead >= tensors.size()) return;
  const auto* far = reinterpret_cast<const char*>(tensors[i + 2 * kAhead].unsafeGetTensorImpl());
  for (size_t line = 0; line < sizeof(c10::TensorImpl); line += 64) __builtin_prefetch(far + line);
  __builtin_prefetch(
      tensors[i + kAhead].unsafeGetTensorImpl()->unsafe_storage().unsafeGetStorageImpl());
}

// at::parallel_for is a template that runs on one thread unless its caller is built with OpenMP. A
// TensorIterator reaches the same threads from inside libtorch.
void RunOnTorchThreads(const HostCopy& copy) {
  constexpr int64_t kPart = 256 << 10;  // The least work, in bytes, that is worth a thread.
  const auto bytes = static_cast<int64_t>(copy.bytes());
  if (!HostCopy::HasThreadPool()) return copy.Run(0, copy.bytes());
  const at::Tensor starts = at::arange(0, bytes, kPart, at::kLong);
  at::TensorIteratorConfig().add_input(starts).build().for_each(
      [&](char** data, const int64_t* /*strides*/, int64_t parts, int64_t /*rows*/) {
        const int64_t start = *reinterpret_cast<const int64_t*>(data[0]);
        copy.Run(start, std::min(bytes, start + parts * kPart));
      },
      /*grain_size=*/1);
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
        if (i + kAhead < buffers_.size())
          __builtin_prefetch(buffers_[i + kAhead].storage.unsafeGetStorageImpl());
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
  return Fill(tensors)();
}

std::function<std::vector<at::Tensor>()> Staging::Fill(const std::vector<at::Tensor>& tensors) {
  const c10::NoGradGuard no_grad;
  constexpr size_t kNone = -1;
  struct Source {
    size_t tensor;
    const void* address;
    size_t previous;  // Another source at this address.
    bool is_block;    // Of host memory.
  };
  std::vector<Source> sources;
  std::vector<Pool::Request> requests;
  std::vector<size_t> source_of(tensors.size(), kNone);
  ska::flat_hash_map<const void*, size_t> last_at;
  Shapes shapes(tensors.size());
  sources.reserve(tensors.size());
  requests.reserve(tensors.size());
  last_at.reserve(tensors.size());
  for (size_t i = 0; i < tensors.size(); ++i) {
    const at::Tensor& tensor = tensors[i];
    PrefetchAhead(tensors, i);
    if (!tensor.defined() || tensor.is_meta()) {
      throw std::invalid_argument("tensor " + std::to_string(i) +
                                  " has no data: it is undefined or on 'meta'");
    }
    const bool staged = Stageable(tensor);
    shapes.Add(tensor, staged);
    if (!staged) continue;
    const void* address = tensor.const_data_ptr();
    size_t& last = last_at.emplace(address, kNone).first->second;
    size_t source = last;
    while (source != kNone && !Tied(tensors[sources[source].tensor], tensor)) {
      source = sources[source].previous;
    }
    if (source == kNone) {
      sources.push_back(
          {i, address, last, tensor.is_cpu() && tensor.is_non_overlapping_and_dense()});
      requests.push_back({tensor.nbytes(), !tensor.is_cpu()});
      source = last = sources.size() - 1;
    }
    source_of[i] = source;
  }

  std::vector<c10::Storage> storages = pool_->Take(requests);
  std::vector<at::Tensor> copies(tensors.size());
  std::vector<at::Device> devices;
  std::vector<size_t> scattered;
  HostCopy dense;
  dense.Reserve(sources.size());
  for (size_t source = 0; source < sources.size(); ++source) {
    if (sources[source].is_block) {
      dense.Add(storages[source].mutable_data(), sources[source].address, requests[source].bytes);
      continue;
    }
    const size_t i = sources[source].tensor;
    const at::Tensor& tensor = tensors[i];
    copies[i] = shapes.View(i, storages[source]);
    if (!tensor.is_cpu()) {
      copies[i].copy_(tensor, /*non_blocking=*/true);
      if (std::ranges::count(devices, tensor.device()) == 0) devices.push_back(tensor.device());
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
  return [copies = std::move(copies), shapes = std::move(shapes), storages = std::move(storages),
          source_of = std::move(source_of)]() mutable {
    for (size_t i = 0; i < copies.size(); ++i) {
      if (!copies[i].defined()) copies[i] = shapes.View(i, storages[source_of[i]]);
    }
    return copies;
  };
}

}  // namespace steptare
