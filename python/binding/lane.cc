#include "python/binding/lane.h"

#include <nanobind/stl/vector.h>

#include <algorithm>

#include "compile/got_patch.h"
#include "python/binding/callbacks.h"
#include "python/binding/dlpack.h"

namespace steptare::python {
namespace {

using internal::Mixed;
using internal::ModelCall;

constexpr std::size_t kMostCallsKept = 1 << 17;
constexpr int kFramesOfASite = 48;

// Kept until the process ends.
std::vector<nb::object>& lanes = *new std::vector<nb::object>;

nb::object Checked(PyObject* result) {
  if (result == nullptr) throw nb::python_error();
  return nb::steal(result);
}

std::int64_t SiteOf(PyObject* innermost) {
  std::uint64_t hash = 0;
  nb::object frame = innermost == nullptr ? nb::none() : nb::borrow(innermost);
  for (int depth = 0; depth < kFramesOfASite && !frame.is_none(); ++depth) {
    auto* const own = reinterpret_cast<PyFrameObject*>(frame.ptr());
    const nb::object code = nb::steal(reinterpret_cast<PyObject*>(PyFrame_GetCode(own)));
    hash = Mixed(Mixed(hash, reinterpret_cast<std::uintptr_t>(code.ptr())),
                 PyFrame_GetLineNumber(own));
    frame = Checked(PyObject_GetAttr(frame.ptr(), STEPTARE_NAME("f_back")));
  }
  return static_cast<std::int64_t>(hash);
}

internal::Rows RowsOf(const DlTensor& tensor) {
  std::int64_t elements = 1;
  for (int axis = tensor.dimensions; axis-- > 0; elements *= tensor.shape[axis]) {
    if (tensor.strides != nullptr && tensor.shape[axis] > 1 && tensor.strides[axis] != elements)
      return {};
  }
  if (tensor.device_type != DlTensor::kCpu || elements == 0) return {};
  const auto count = static_cast<std::size_t>(tensor.dimensions > 1 ? tensor.shape[0] : 1);
  return {tensor.data, count, static_cast<std::size_t>(elements) / count * (tensor.bits / 8)};
}

void BeginCallAsRead(Lane& self, nb::object model, std::int64_t number, nb::handle input,
                     unsigned traits, double samples, double other_axis, double tokens,
                     nb::handle more, nb::handle frame, bool holds_again) {
  const Lane::Reading reading{std::move(model), number, traits, samples, other_axis, tokens};
  const Lane::Asked asked = std::exchange(self.asked, {});
  const auto* const position = std::find(asked.values, asked.values + asked.count, input.ptr());
  if (holds_again && position != asked.values + asked.count) {
    self.usual[asked.signature / 2 % self.usual.size()] = {
        asked.signature, Weak(asked.values[0]), static_cast<std::size_t>(position - asked.values),
        reading};
  }
  self.BeginCall(reading, input.is_none() ? nullptr : input.ptr(), frame.ptr(),
                 LoadOf(samples, tokens, more));
}

}  // namespace

void FindTorch() {
  const auto find = [](auto& function, const char* library, const char* symbol) {
    function = reinterpret_cast<std::decay_t<decltype(function)>>(
        internal::FindLoadedSymbol(library, symbol));
    if (function == nullptr)
      throw std::runtime_error(std::string("this version of torch lacks ") + symbol);
  };
  find(torch_state.gradients_are_on, "libc10.", "_ZN3c108GradMode10is_enabledEv");
  find(torch_state.nodes_made, "libtorch_cpu", "_ZN2at15sequence_number4peekEv");
  find(torch_state.has_function_mode, "libtorch_cpu", "_ZN2at4impl27torch_function_mode_enabledEv");
}

Weak::Weak(PyObject* object)
    : address_(object), reference_(Checked(PyWeakref_NewRef(object, nullptr))) {}

Lane* Lane::Here() {
  const unsigned long thread = PyThread_get_thread_ident();
  for (const nb::object& each : lanes) {
    if (Lane* lane = nb::inst_ptr<Lane>(each); lane->thread == thread) return lane;
  }
  return nullptr;
}

Lane::Lane(nb::object its_run, bool is_first)
    : run(std::move(its_run)), loop([&]() -> internal::InferredLoop& {
        internal::Inference& all = internal::Inference::Of(nb::cast<RunObject&>(run).run);
        return is_first ? all.first() : all.AddLoop();
      }()) {}

std::int64_t Lane::NumberOf(PyObject* tensor, const char* data, std::int64_t rows) {
  const nb::object view_of = Checked(PyObject_GetAttr(tensor, STEPTARE_NAME("_base")));
  PyObject* const base = view_of.is_none() ? tensor : view_of.ptr();
  auto key = Mixed(reinterpret_cast<std::uintptr_t>(base), reinterpret_cast<std::uintptr_t>(data));
  if (data == nullptr && base != tensor)
    key = Mixed(key, nb::cast<std::int64_t>(nb::handle(tensor).attr("storage_offset")()));
  const nb::object version = Checked(PyObject_GetAttr(tensor, STEPTARE_NAME("_version")));
  key = Mixed(Mixed(key, rows), PyLong_AsLongLong(version.ptr()));
  const auto size = static_cast<std::int64_t>(seen_keys_.size());
  for (std::int64_t number = inputs_; number > std::max(inputs_ - size, 0L); --number) {
    if (seen_keys_[number % size] != key) continue;
    if (seen_bases_[number % size].Is(base)) return number;
    break;  // Another has come to lie where that one did.
  }
  seen_bases_[++inputs_ % size] = Weak(base);
  seen_keys_[inputs_ % size] = key;
  return inputs_;
}

void Lane::BeginCall(const Reading& reading, PyObject* input, PyObject* frame,
                     internal::Load load) {
  ModelCall call{.model = reading.number,
                 .traits = reading.traits,
                 .load = std::move(load),
                 .other_axis = reading.other_axis};
  if (input != nullptr) {
    const std::optional<DlTensor> tensor = Describe(input);
    if (tensor) call.rows = RowsOf(*tensor);
    // One that was made in inference mode has no version.
    const bool has_version =
        Checked(PyObject_CallMethodObjArgs(input, STEPTARE_NAME("is_inference"), nullptr)).ptr() ==
        Py_False;
    if (has_version && (!call.Is(ModelCall::kDerived) || !call.Is(ModelCall::kGradients)))
      call.input = NumberOf(input, tensor ? tensor->data : nullptr,
                            static_cast<std::int64_t>(reading.samples));
  }
  if (!call.Is(ModelCall::kTrained | ModelCall::kGradients))
    call.site = SiteOf(frame != nullptr ? frame : reinterpret_cast<PyObject*>(PyEval_GetFrame()));
  Open(reading, loop.BeginCall(std::move(call)));
}

bool Lane::BeginUsualCall(const Reading& reading, PyObject* input) {
  Weak weak(input);
  const std::int64_t number = loop.UsualCall(reading.number, reading.traits, reading.samples,
                                             reading.tokens, input_source_);
  if (number == 0) return false;
  usual_input_ = std::move(weak);
  Open(reading, number);
  return true;
}

std::int64_t Lane::NumberOfUsualInput() noexcept try {
  const nb::error_scope passing;
  const nb::object input = nb::borrow(usual_input_.Get());
  const std::optional<DlTensor> tensor = Describe(input.ptr());
  if (!tensor || torch_state.has_function_mode()) return 0;
  return NumberOf(input.ptr(), tensor->data, usual_samples_);
} catch (const std::exception&) {
  return 0;  // It was made in inference mode.
}

void Lane::Open(const Reading& reading, std::int64_t number) {
  open = {.number = number, .model = reading.model, .traits = reading.traits};
  usual_samples_ = static_cast<std::int64_t>(reading.samples);
  if (torch_state.nodes_made != nullptr) open.start = torch_state.nodes_made();
  open_model = open.model;
  inside = kCall;
}

void Lane::EndCall(bool may_have_gradients) {
  inside = kNothing;
  open.end = torch_state.nodes_made();
  const bool recorded =
      may_have_gradients && open.end != open.start && (open.traits & ModelCall::kGradients) != 0;
  if (!std::exchange(open_model, nb::none()).is_none() && recorded) {
    if (latest) Calls();
    latest = std::move(open);
  }
  if (!recorded || !loop.UsualReturn()) loop.EndCall(recorded);
}

void Lane::EndUpdate(std::int64_t optimizer, int count) {
  by_optimizer = true;
  open_model = nb::none();
  latest.reset();
  if (!calls.empty()) calls.clear();
  if (count != 1 || !loop.UsualUpdate(optimizer)) loop.EndUpdate({optimizer, count});
}

nb::list& Lane::Calls() {
  if (const std::optional<Recorded> call = std::exchange(latest, std::nullopt)) {
    if (calls.size() == kMostCallsKept)
      PyList_SetSlice(calls.ptr(), 0, kMostCallsKept / 2, nullptr);
    calls.append(nb::make_tuple(call->start, call->end, call->number, call->model,
                                (call->traits & ModelCall::kDerived) != 0));
  }
  return calls;
}

void BindLanes(nb::module_& module) {
  const auto any = nb::arg().none();
  nb::class_<Lane>(module, "Lane")
      .def(nb::init<nb::object, bool>())
      .def_prop_ro("loop", [](Lane& self) { return &self.loop; })
      .def_prop_ro("calls", [](Lane& self) { return self.Calls(); })
      .def_rw("thread", &Lane::thread)
      .def_rw("inside", &Lane::inside)
      .def_ro("by_optimizer", &Lane::by_optimizer)
      .def_rw("capturing", &Lane::capturing)
      .def_rw("in_update", &Lane::in_update)
      .def_rw("updated_in_backward", &Lane::updated_in_backward)
      .def_rw("next_copy", &Lane::next_copy)
      .def_rw("open_model", &Lane::open_model, any)
      .def_rw("unscaled", &Lane::unscaled, any)
      .def("begin_call", BeginCallAsRead, any, any, any, any, any, any, any, any, any, any,
           kCallsBack)
      .def("end_call", &Lane::EndCall, kCallsBack)
      .def("end_update", &Lane::EndUpdate, kCallsBack)
      .def("expect_updates",
           [](Lane& self, const nb::list& optimizers) {
             self.optimizers.clear();
             for (const nb::handle each : optimizers) self.optimizers.emplace_back(each.ptr());
           })
      .def("add_pass",
           [](Lane& self, nb::handle iterator, std::int64_t number, nb::object notes) {
             self.passes.push_back({Weak(iterator.ptr()), number, std::move(notes)});
           })
      .def("expect_fetches",
           [](Lane& self, std::int64_t number, bool is_usual) {
             for (Lane::Pass& pass : self.passes) {
               if (pass.number == number) pass.is_usual = is_usual;
             }
           })
      .def("remove_pass",
           [](Lane& self, std::int64_t number) {
             std::erase_if(self.passes, [&](const auto& pass) { return pass.number == number; });
           })
      .def("expect_nothing", [](Lane& self) {
        self.optimizers.clear();
        self.usual = {};
      });
  module.def("set_lanes", [](std::vector<nb::object> all) {
    for (const nb::object& each : all) nb::cast<Lane&>(each).self = each;
    lanes.swap(all);
  });
  module.def("lane", Lane::Here, nb::rv_policy::reference);
  module.def("find_torch", FindTorch);
}

}  // namespace steptare::python
