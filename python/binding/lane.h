// What the observers of steptare/_script/ know of one thread that trains. It is here so that a step
// that is like the last runs no Python of ours: see usual_step.cc.
#pragma once

#include <array>
#include <vector>

#include "python/binding/binding.h"
#include "trainer/inference/inference.h"

namespace steptare::python {

// Refers to an object without keeping it alive.
class Weak {
 public:
  Weak() = default;
  // Throws if the object cannot have weak references.
  explicit Weak(PyObject* object);
  bool Is(const PyObject* object) const { return object == address_ && IsAlive(); }
  bool IsAlive() const { return Get() != Py_None; }
  // Borrowed. Its successor is in the stable ABI only from Python 3.13 on.
  PyObject* Get() const {
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wdeprecated-declarations"
    return reference_.is_valid() ? PyWeakref_GetObject(reference_.ptr()) : Py_None;
#pragma GCC diagnostic pop
  }

 private:
  const PyObject* address_ = nullptr;
  nb::object reference_;
};

struct Lane {
  // Only the outermost of these is reported.
  enum Inside : int { kNothing, kCall, kBackward, kOther };
  // A call, as Python has read it.
  struct Reading {
    nb::object model;  // A Model of models.py.
    std::int64_t number = 0;
    unsigned traits = 0;
    double samples = 0;
    double other_axis = 0;
    double tokens = 0;
  };
  // That reading holds for each call of this module with arguments of the same kinds and shapes.
  struct Usual {
    std::uint64_t signature = 0;
    Weak module;
    std::size_t input = 0;  // Its position.
    Reading reading;
  };
  // A call that made autograd's nodes from `start` up to `end`.
  struct Recorded {
    std::uint64_t start = 0;
    std::uint64_t end = 0;
    std::int64_t number = 0;
    nb::object model;
    unsigned traits = 0;
  };
  struct Pass {
    Weak iterator;
    std::int64_t number = 0;
    nb::object notes;  // A Pass of loaders.py.
    bool is_usual = false;
  };

  // The calling thread's, or null.
  static Lane* Here();

  Lane(nb::object run, bool is_first);
  Lane(const Lane&) = delete;
  ~Lane() { loop.Forget(input_source_); }
  // False unless the call goes on with a streak.
  bool BeginUsualCall(const Reading& reading, PyObject* input);
  // `input` may be null, and `frame` is that of the caller.
  void BeginCall(const Reading& reading, PyObject* input, PyObject* frame, internal::Load load);
  void EndCall(bool may_have_gradients);
  void EndUpdate(std::int64_t optimizer, int count);
  nb::list& Calls();

  nb::handle self;  // Its Python object, while it is in use.
  const nb::object run;
  internal::InferredLoop& loop;
  unsigned long thread = 0;
  int inside = kNothing;
  bool by_optimizer = false;
  bool capturing = false;
  bool in_update = false;
  bool updated_in_backward = false;
  double next_copy = 0;                // When a loss on a device is next wanted, by time.monotonic.
  nb::object open_model = nb::none();  // Until its call returns, or has a backward inside it.
  nb::object unscaled = nb::none();
  std::vector<Weak> optimizers;
  std::vector<Pass> passes;
  std::array<Usual, 32> usual;
  // The call for which Python is being asked, if its answer can be used again.
  struct Asked {
    std::uint64_t signature = 0;
    PyObject* const* values = nullptr;
    std::size_t count = 0;
  } asked;
  Recorded open;
  // Those that await a backward. The latest stays out of the list until that is asked for.
  nb::list calls;
  std::optional<Recorded> latest;

 private:
  void Open(const Reading& reading, std::int64_t number);
  std::int64_t NumberOfUsualInput() noexcept;
  // Equal for the very same batch.
  std::int64_t NumberOf(PyObject* tensor, const char* data, std::int64_t rows);

  std::array<std::uint64_t, 64> seen_keys_{};
  std::array<Weak, 64> seen_bases_;
  std::int64_t inputs_ = 0;
  Weak usual_input_;
  std::int64_t usual_samples_ = 0;
  const internal::InferredLoop::InputSource input_source_ = [this] { return NumberOfUsualInput(); };
};

// Of torch's libraries, once FindTorch has been called.
struct TorchState {
  bool (*gradients_are_on)() = nullptr;
  bool (*has_function_mode)() = nullptr;
  std::uint64_t (*nodes_made)() = nullptr;
};
inline TorchState torch_state;
void FindTorch();

// An interned name, for attributes that are read in every step.
#define STEPTARE_NAME(text)                                          \
  ([] {                                                              \
    static PyObject* const kName = PyUnicode_InternFromString(text); \
    return kName;                                                    \
  }())

// `more` is None, or keyword arguments for Run.add, which win.
internal::Load LoadOf(double samples, double tokens, nb::handle more);

}  // namespace steptare::python
