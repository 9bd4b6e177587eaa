#include "steptare/checkpoint.h"

#include <ATen/core/ivalue.h>
#include <ATen/core/jit_type.h>
#include <caffe2/serialize/inline_container.h>
#include <torch/csrc/jit/serialization/import_read.h>
#include <torch/csrc/jit/serialization/pickler.h>

#include <fstream>
#include <string>
#include <utility>
#include <vector>

#include "base/process/replace_file.h"
#include "steptare/logging.h"
#include "steptare/run.h"
#include "toolkit/state/background_write.h"
#include "toolkit/state/checksum.h"
#include "toolkit/state/deferred_state.h"

namespace steptare {
namespace {

// torch.load admits only plain containers, so these two are dictionaries with a telling key.
constexpr const char* kShardKey = "steptare_shard";
constexpr const char* kBitsKey = "steptare_bits";
// Torch's reader skips the zip file's own CRCs. This record has a sum for each of the others.
constexpr const char* kSumsRecord = "steptare_checksums";

std::string RecordName(size_t index) {
  return index == 0 ? "data.pkl" : "data/" + std::to_string(index - 1);
}

c10::impl::GenericDict NewDict() {
  return c10::impl::GenericDict(c10::StringType::get(), c10::AnyType::get());
}

c10::IValue Tuple(const std::vector<int64_t>& numbers) {
  return c10::ivalue::Tuple::create(std::vector<c10::IValue>(numbers.begin(), numbers.end()));
}

std::vector<int64_t> Numbers(const c10::IValue& tuple) {
  std::vector<int64_t> numbers;
  for (const c10::IValue& number : tuple.toTupleRef().elements()) numbers.push_back(number.toInt());
  return numbers;
}

// libtorch pickles a tensor by the name of its storage class, which newer types do not have.
bool HasStorageClass(at::ScalarType type) {
  return type <= at::kBFloat16 ? type != at::kComplexHalf : c10::isQIntType(type);
}

struct Encoder {
  c10::IValue operator()(const at::Tensor& tensor) const {
    if (HasStorageClass(tensor.scalar_type())) return tensor;
    const int64_t size = tensor.element_size();
    auto dict = NewDict();
    dict.insert(kBitsKey, tensor.view(size == 1   ? at::kByte
                                      : size == 2 ? at::kShort
                                      : size == 4 ? at::kInt
                                                  : at::kLong));
    dict.insert("dtype", std::string(c10::getDtypeNames(tensor.scalar_type()).first));
    return dict;
  }
  c10::IValue operator()(const Shard& shard) const {
    auto dict = NewDict();
    dict.insert(kShardKey, (*this)(shard.data));
    dict.insert("offsets", Tuple(shard.offsets));
    dict.insert("global_shape", Tuple(shard.global_shape));
    dict.insert("replica", shard.replica);
    return dict;
  }
  c10::IValue operator()(const StateDict& state) const {
    auto dict = NewDict();
    for (const auto& [name, value] : state.entries()) dict.insert(name, std::visit(*this, value));
    return dict;
  }
  c10::IValue operator()(const DistributedTensor&) const {
    throw std::logic_error("a distributed tensor was not staged");
  }
  template <typename Scalar>
  c10::IValue operator()(const Scalar& scalar) const {
    return scalar;
  }
};

StateDict::Value Decode(const c10::IValue& value) {
  if (value.isTensor()) return value.toTensor();
  if (value.isBool()) return value.toBool();
  if (value.isInt()) return value.toInt();
  if (value.isDouble()) return value.toDouble();
  if (value.isString()) return value.toStringRef();
  const auto dict = value.toGenericDict();
  if (dict.contains(kBitsKey)) {
    return dict.at(kBitsKey).toTensor().view(
        c10::getStringToDtypeMap().at(dict.at("dtype").toStringRef()));
  }
  if (dict.contains(kShardKey)) {
    return Shard{std::get<at::Tensor>(Decode(dict.at(kShardKey))), Numbers(dict.at("offsets")),
                 Numbers(dict.at("global_shape")), dict.at("replica").toInt()};
  }
  StateDict state;
  for (const auto& entry : dict) state.Set(entry.key().toStringRef(), Decode(entry.value()));
  return state;
}

// The pickle, and a tensor on each storage that it refers to.
std::pair<std::string, std::vector<at::Tensor>> Pickle(const StateDict& state) {
  std::string pickle;
  torch::jit::Pickler pickler([&](const char* data, size_t size) { pickle.append(data, size); },
                              nullptr, nullptr, nullptr, nullptr, /*tag_aggregates=*/false);
  pickler.protocol();
  pickler.pushIValue(Encoder()(state));
  pickler.stop();
  return {std::move(pickle), pickler.tensorData()};
}

// The format of torch.save, streamed: torch::pickle_save would build the whole file in memory.
void Write(const StateDict& state, std::ostream& file) {
  const auto [pickle, tensors] = Pickle(state);
  caffe2::serialize::PyTorchStreamWriter zip([&](const void* data, size_t size) {
    // A null pointer stands for a run of bytes to skip, which only torch.save's skip_data asks for.
    if (data) file.write(static_cast<const char*>(data), static_cast<std::streamsize>(size));
    return size;
  });
  std::vector<uint64_t> sums;
  const auto add = [&](const void* data, size_t size) {
    zip.writeRecord(RecordName(sums.size()), data, size);
    sums.push_back(Checksum(data, size));
  };
  add(pickle.data(), pickle.size());
  for (const at::Tensor& tensor : tensors) {
    add(tensor.storage().data(), tensor.storage().nbytes());
  }
  zip.writeRecord(kSumsRecord, sums.data(), sums.size() * sizeof(uint64_t));
  zip.writeEndOfFile();
}

void Verify(caffe2::serialize::PyTorchStreamReader& zip) {
  if (!zip.hasRecord(kSumsRecord)) {
    throw std::runtime_error("it was not written by steptare::Checkpointer, or is damaged");
  }
  const auto [sums, bytes] = zip.getRecord(kSumsRecord);
  for (size_t i = 0; i < bytes / sizeof(uint64_t); ++i) {
    const auto [data, size] = zip.getRecord(RecordName(i));
    if (Checksum(data.get(), size) != static_cast<const uint64_t*>(sums.get())[i]) {
      throw std::runtime_error("it is damaged: the checksum of " + RecordName(i) + " is wrong");
    }
  }
}

std::string Cause(const std::exception& error) {
  const auto* from_torch = dynamic_cast<const c10::Error*>(&error);
  return from_torch ? from_torch->what_without_backtrace() : error.what();
}

Scope Booked(Run* run) { return run != nullptr ? run->Time(Category::kCheckpoint) : Scope(); }

}  // namespace

Checkpointer::Checkpointer(CheckpointerOptions options)
    : run_(options.run), staging_(options.staging) {}

Checkpointer::~Checkpointer() {
  try {
    Collect();
  } catch (const std::exception& error) {
    Log(LogLevel::kError, error.what());
  }
}

void Checkpointer::Save(StateDict state, const std::filesystem::path& path) {
  if (path.empty()) throw std::invalid_argument("the checkpoint's path is empty; name a file");
  const Scope booked = Booked(run_);
  Collect();
  auto write = [take = internal::DeferredState(std::move(state), staging_),
                path = std::filesystem::absolute(path)] {
    try {
      // Taken, so that the buffers are free by the time the next save sees this one end.
      const StateDict taken = take();
      internal::ReplaceFile(path, [&](std::ostream& file) { Write(taken, file); },
                            {.durable = true, .errors_name_the_file = false});
    } catch (const std::exception& error) {
      throw CheckpointError("cannot write the checkpoint " + path.string() + ": " + Cause(error));
    }
  };
  write_ = std::make_unique<internal::BackgroundWrite>(std::move(write));
}

void Checkpointer::Wait() {
  const Scope booked = Booked(write_ ? run_ : nullptr);
  Collect();
}

void Checkpointer::Collect() {
  if (const auto write = std::move(write_)) write->Wait();
}

bool Checkpointer::writing() const { return write_ && write_->running(); }

StateDict LoadCheckpoint(const std::filesystem::path& path) {
  const std::string preface = "cannot read the checkpoint " + path.string() + ": ";
  std::error_code status;
  if (!std::filesystem::is_regular_file(path, status)) {
    throw CheckpointError(preface + (status ? status.message() : "it is not a file"));
  }
  if (!std::ifstream(path)) throw CheckpointError(preface + std::generic_category().message(errno));
  try {
    caffe2::serialize::PyTorchStreamReader zip(path.string());
    Verify(zip);
    return std::get<StateDict>(Decode(torch::jit::readArchiveAndTensors(
        "data", "", "", std::nullopt, std::nullopt, at::Device(at::kCPU), zip)));
  } catch (const c10::Error& error) {
    const std::string cause = Cause(error);
    throw CheckpointError(preface + "it is damaged or is not a checkpoint (" +
                          cause.substr(0, std::min(cause.find(". "), cause.find('\n'))) + ")");
  } catch (const std::exception& error) {
    throw CheckpointError(preface + error.what());
  }
}

}  // namespace steptare
