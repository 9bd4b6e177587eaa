// What the taps of taps.cc share with those that need no Python: parts.cc.
#pragma once

#include "python/binding/binding.h"

namespace steptare::python {

// One call of a tapped function.
struct TappedCall {
  PyObject* callable;
  PyObject* const* values;
  std::size_t flagged_count;
  PyObject* keywords;
  vectorcallfunc next;
  void* tap;

  std::size_t count() const { return flagged_count & ~PY_VECTORCALL_ARGUMENTS_OFFSET; }
  // Null if it was not given.
  PyObject* Argument(std::size_t position, const char* name) const;
  PyObject* Pass() const { return next(callable, values, flagged_count, keywords); }
  // As Pass, but the tap sees no call inside this one, and costs those nothing.
  PyObject* TakeUp() const;
};

// Gives a Tap whose `around` makes each call.
nb::object MakeNativeTap(PyObject* (*around)(const TappedCall&));

// With `tap` on `callable` for the time of the call. It must see no other callable.
PyObject* WithTapOn(nb::handle tap, PyObject* callable, const std::function<PyObject*()>& call);

}  // namespace steptare::python
