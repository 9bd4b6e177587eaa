// What runs in every iteration: the loop's iterator, add and record. These use Python's C
// interface directly, since nanobind's dispatch alone costs as much as an iteration of tqdm.
#include <algorithm>
#include <array>
#include <string>
#include <string_view>

#include "base/text/format.h"
#include "python/binding/binding.h"
#include "python/binding/callbacks.h"

namespace steptare::python {
namespace {

// These are kept until the process ends.
std::array<PyObject*, kWorkKinds.size()> work_names;
std::array<PyObject*, 2> record_names;
PyTypeObject* iterator_type = nullptr;

struct LoopIterator {
  PyObject base;
  PyObject* source;  // Null once it has ended.
  iternextfunc next;
  PyObject* scope_object;  // Kept once it has ended, for a call that is still inside the scope.
  LoopScope* scope;
  bool in_body;
};

int ClearIterator(PyObject* object) {
  auto* self = reinterpret_cast<LoopIterator*>(object);
  if (self->source == nullptr) return 0;
  PyObject* source = std::exchange(self->source, nullptr);
  self->scope->Close();
  Drop(source);
  return 0;
}

PyObject* Next(PyObject* object) {
  auto* self = reinterpret_cast<LoopIterator*>(object);
  if (self->source == nullptr) [[unlikely]]
    return nullptr;
  if (std::exchange(self->in_body, false)) self->scope->EndBody();
  // Either call may let a signal handler or another thread in, which may end this iterator.
  PyObject* source = self->source;
  if (RaiseHeld() || source == nullptr) [[unlikely]]
    return nullptr;
  Py_INCREF(source);
  PyObject* item = self->next(source);
  if (item == nullptr) [[unlikely]] {
    // After an error the source may have more to give, as a data loader has after a bad batch.
    if (PyErr_Occurred() == nullptr || PyErr_ExceptionMatches(PyExc_StopIteration) != 0) {
      ClearIterator(object);
    }
  } else if (self->source != nullptr && !std::exchange(self->in_body, true)) {
    self->scope->BeginBody();
  }
  if (threads_holding == 0) [[likely]] {
    Py_DECREF(source);
    return item;
  }
  Drop(source);
  if (!Holding()) return item;
  Drop(item);
  RaiseHeld();
  return nullptr;
}

int VisitIterator(PyObject* object, visitproc visit, void* arg) {
  Py_VISIT(Py_TYPE(object));
  Py_VISIT(reinterpret_cast<LoopIterator*>(object)->source);
  return 0;
}

// A `for` drops its iterator as it is left, so this is what closes a loop at a `break`.
void DeleteIterator(PyObject* object) {
  PyTypeObject* type = Py_TYPE(object);
  PyObject_GC_UnTrack(object);
  ClearIterator(object);
  Drop(reinterpret_cast<LoopIterator*>(object)->scope_object);
  PyObject_GC_Del(object);
  nb::handle(type).dec_ref();
}

PyTypeObject* MakeIteratorType() {
  std::array<PyType_Slot, 6> slots = {{{Py_tp_iter, reinterpret_cast<void*>(PyObject_SelfIter)},
                                       {Py_tp_iternext, reinterpret_cast<void*>(Next)},
                                       {Py_tp_traverse, reinterpret_cast<void*>(VisitIterator)},
                                       {Py_tp_clear, reinterpret_cast<void*>(ClearIterator)},
                                       {Py_tp_dealloc, reinterpret_cast<void*>(DeleteIterator)},
                                       {0, nullptr}}};
  PyType_Spec spec{
      .name = "steptare._core.LoopIterator",
      .basicsize = sizeof(LoopIterator),
      .flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_HAVE_GC | Py_TPFLAGS_DISALLOW_INSTANTIATION,
      .slots = slots.data()};
  PyObject* type = PyType_FromSpec(&spec);
  if (type == nullptr) throw nb::python_error();
  return reinterpret_cast<PyTypeObject*>(type);
}

nb::object Iterate(nb::handle scope_object, nb::handle iterable) {
  auto& scope = nb::cast<LoopScope&>(scope_object);
  nb::object source = nb::steal(PyObject_GetIter(iterable.ptr()));
  nb::object object =
      nb::steal(source.is_valid() ? PyType_GenericAlloc(iterator_type, 0) : nullptr);
  if (!object.is_valid()) throw nb::python_error();
  auto* self = reinterpret_cast<LoopIterator*>(object.ptr());
  self->next =
      reinterpret_cast<iternextfunc>(PyType_GetSlot(Py_TYPE(source.ptr()), Py_tp_iternext));
  self->source = source.release().ptr();
  self->scope_object = scope_object.inc_ref().ptr();
  self->scope = &scope;
  scope.BeginFetching();
  return object;
}

// The run behind `self`, or null with an exception set.
[[gnu::always_inline]] inline Run* RunOf(PyObject* self) {
  // The class that was last checked is kept, so that no other can take its address.
  static PyTypeObject* known_type = nullptr;
  if (Py_TYPE(self) != known_type) [[unlikely]] {
    if (!nb::isinstance<RunObject>(self)) {
      PyErr_SetString(PyExc_TypeError, "this method needs a steptare.Run");
      return nullptr;
    }
    nb::handle(self).type().inc_ref();
    known_type = Py_TYPE(self);
  }
  if (!nb::inst_ready(self)) [[unlikely]] {
    PyErr_SetString(PyExc_TypeError, "this run has not been started: call Run.__init__ first");
    return nullptr;
  }
  return &nb::inst_ptr<RunObject>(self)->run;
}

// Sorts a call's arguments into `given`, in the order of `names`. False with an exception set.
template <std::size_t N>
bool SortArguments(const char* function, const std::array<PyObject*, N>& names,
                   PyObject* const* values, Py_ssize_t positional, PyObject* keywords,
                   std::array<PyObject*, N>& given) {
  if (positional > static_cast<Py_ssize_t>(N)) {
    PyErr_Format(PyExc_TypeError, "%s() takes at most %zu arguments", function, N);
    return false;
  }
  std::copy_n(values, positional, given.begin());
  for (Py_ssize_t i = 0, count = keywords == nullptr ? 0 : Py_SIZE(keywords); i < count; ++i) {
    PyObject* keyword = PyTuple_GetItem(keywords, i);
    auto found = std::ranges::find(names, keyword);
    if (found == names.end()) {
      found = std::ranges::find_if(
          names, [&](PyObject* name) { return PyUnicode_Compare(name, keyword) == 0; });
    }
    if (found == names.end() || given[found - names.begin()] != nullptr) {
      PyErr_Format(PyExc_TypeError, "%s() got %s argument %R", function,
                   found == names.end() ? "an unexpected keyword" : "two values for the", keyword);
      return false;
    }
    given[found - names.begin()] = values[positional + i];
  }
  return true;
}

[[gnu::noinline]] PyObject* AddAnything(Run& run, PyObject* const* values, Py_ssize_t positional,
                                        PyObject* keywords) {
  std::array<PyObject*, kWorkKinds.size()> given{};
  if (!SortArguments("add", work_names, values, positional, keywords, given)) return nullptr;
  Work work;
  std::array<std::unique_ptr<LateValue>, kWorkKinds.size()> late;
  for (std::size_t kind = 0; kind < given.size(); ++kind) {
    if (given[kind] == nullptr || given[kind] == Py_None) continue;
    try {
      Reading reading = Read(given[kind]);
      if (RaiseHeld()) return nullptr;
      work[kWorkKinds[kind]] = reading.number;
      late[kind] = std::move(reading.late);
    } catch (const std::exception& error) {
      run.snapshots().ReportError(
          ErrorKind::kBadWork,
          Format("add() was dropped because of its {}: {}", Name(kWorkKinds[kind]), error.what()));
      Py_RETURN_NONE;
    }
  }
  run.Add(work);
  for (std::size_t kind = 0; kind < late.size(); ++kind) {
    if (late[kind] != nullptr) run.Add(kWorkKinds[kind], std::move(late[kind]));
  }
  return RaiseHeld() ? nullptr : Py_NewRef(Py_None);
}

[[gnu::always_inline]] inline PyObject* Add(PyObject* self, PyObject* const* values,
                                            Py_ssize_t positional, PyObject* keywords) {
  Run* run = RunOf(self);
  if (run == nullptr) return nullptr;
  // A call site passes the same tuple of keywords each time. The last one that was just
  // ("samples",) is kept, so that no other tuple can take its address.
  static PyObject* just_samples = Py_NewRef(Py_Ellipsis);
  if (keywords != just_samples && keywords != nullptr && Py_SIZE(keywords) == 1 &&
      PyTuple_GetItem(keywords, 0) == work_names[0]) {
    Py_DECREF(std::exchange(just_samples, Py_NewRef(keywords)));
  }
  if (keywords == just_samples && positional == 0 && PyLong_CheckExact(values[0])) [[likely]] {
    const Py_ssize_t samples = PyLong_AsSsize_t(values[0]);
    if (samples != -1) [[likely]] {
      run->Add({.samples = samples});
      return Py_NewRef(Py_None);
    }
    PyErr_Clear();
  }
  return AddAnything(*run, values, positional, keywords);
}

PyObject* Record(PyObject* self, PyObject* const* values, Py_ssize_t positional,
                 PyObject* keywords) {
  Run* run = RunOf(self);
  std::array<PyObject*, 2> given{};
  if (run == nullptr ||
      !SortArguments("record", record_names, values, positional, keywords, given)) {
    return nullptr;
  }
  if (given[0] == nullptr || given[1] == nullptr) {
    PyErr_SetString(PyExc_TypeError, "record() takes a name and a value");
    return nullptr;
  }
  if (!PyUnicode_Check(given[0])) {
    run->snapshots().ReportError(ErrorKind::kBadName,
                                 "a scalar was dropped: give a str as its name");
    Py_RETURN_NONE;
  }
  std::string spelt_out;
  std::string_view name;
  try {
    Py_ssize_t size = 0;
    if (const char* text = PyUnicode_AsUTF8AndSize(given[0], &size)) {
      name = {text, static_cast<std::size_t>(size)};
    } else {
      PyErr_Clear();
      name = spelt_out = Utf8(given[0]);
    }
    Reading reading = Read(given[1]);
    if (RaiseHeld()) return nullptr;
    if (reading.late != nullptr) {
      run->Record(name, std::move(reading.late));
    } else {
      run->Record(name, reading.number);
    }
  } catch (const std::exception& error) {
    run->snapshots().ReportError(ErrorKind::kBadScalar,
                                 Format("scalar '{}' was dropped: {}", name, error.what()));
  }
  return RaiseHeld() ? nullptr : Py_NewRef(Py_None);
}

using Method = PyObject* (*)(PyObject*, PyObject* const*, Py_ssize_t, PyObject*);

template <Method kMethod>
PyObject* CallUnbound(PyObject* /*function*/, PyObject* const* values, std::size_t flagged_count,
                      PyObject* keywords) {
  const auto count = static_cast<Py_ssize_t>(flagged_count & ~PY_VECTORCALL_ARGUMENTS_OFFSET);
  if (count == 0) [[unlikely]] {
    PyErr_SetString(PyExc_TypeError, "this method needs a steptare.Run");
    return nullptr;
  }
  return kMethod(values[0], values + 1, count - 1, keywords);
}

template <Method kMethod>
void AddMethod(nb::handle type, const char* name) {
  // The flags give the real type. GCC allows a cast between function types through void (*)().
  static PyMethodDef definition{
      name, reinterpret_cast<PyCFunction>(reinterpret_cast<void (*)()>(kMethod)),
      METH_FASTCALL | METH_KEYWORDS, nullptr};
  type.attr(name) =
      nb::steal(PyDescr_NewMethod(reinterpret_cast<PyTypeObject*>(type.ptr()), &definition));
}

// torch.compile can trace only Python functions, and calling one costs too much. So Run.add and
// Run.record are Python functions whose calls go straight here. Their bodies call _add and _record.
void ShortCircuit(nb::handle add, nb::handle record) {
  PointFunction(add.ptr(), CallUnbound<Add>);
  PointFunction(record.ptr(), CallUnbound<Record>);
}

}  // namespace

void BindHotPath(nb::module_& module) {
  for (std::size_t kind = 0; kind < work_names.size(); ++kind) {
    work_names[kind] = PyUnicode_InternFromString(std::string(Name(kWorkKinds[kind])).c_str());
  }
  record_names = {PyUnicode_InternFromString("name"), PyUnicode_InternFromString("value")};
  iterator_type = MakeIteratorType();
  AddMethod<Add>(nb::type<RunObject>(), "_add");
  AddMethod<Record>(nb::type<RunObject>(), "_record");
  module.def("iterate", Iterate, nb::arg("scope"), nb::arg("iterable").none());
  module.def("short_circuit", ShortCircuit);
}

}  // namespace steptare::python
