// The events that steptare/_script/ observes, for the state machine of trainer/inference/.
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "python/binding/binding.h"
#include "python/binding/callbacks.h"
#include "trainer/inference/inferred_loop.h"

namespace steptare::python {
namespace {

using internal::InferredLoop;

WorkKind KindNamed(nb::handle name) {
  const auto kind =
      std::ranges::find(kWorkKinds, Utf8(name), [](WorkKind each) { return Name(each); });
  if (kind == kWorkKinds.end()) throw std::invalid_argument("there is no such kind of work");
  return *kind;
}

// `more` is None or False, or keyword arguments for Run.add, which win.
internal::Load LoadOf(double samples, double tokens, nb::handle more) {
  internal::Load load{{samples, tokens}};
  if (more.is_none() || more.ptr() == Py_False) return load;
  for (const auto [name, value] : nb::cast<nb::dict>(more)) {
    Reading reading = Read(value.ptr());
    load[KindNamed(name)] = reading.number;
    if (reading.late != nullptr) load.late.emplace_back(KindNamed(name), std::move(reading.late));
  }
  return load;
}

}  // namespace

void BindInference(nb::module_& module) {
  using Id = std::int64_t;
  const auto any = nb::arg().none();
  nb::class_<InferredLoop>(module, "InferredLoop")
      .def("make_optimizer", &InferredLoop::MakeOptimizer, kCallsBack)
      .def("begin_pass", [](InferredLoop& self, Id pass, Id loader,
                            unsigned traits) { self.BeginPass({pass, loader, traits}); })
      .def("begin_fetch", &InferredLoop::BeginFetch, kCallsBack)
      .def(
          "end_fetch",
          [](InferredLoop& self, std::optional<double> samples, nb::handle more) {
            self.EndFetch(samples ? std::optional(LoadOf(*samples, 0, more)) : std::nullopt);
          },
          any, any, kCallsBack)
      .def("end_pass", &InferredLoop::EndPass, kCallsBack)
      .def(
          "begin_call",
          [](InferredLoop& self, Id model, Id input, unsigned traits, double samples,
             double other_axis, double tokens, nb::handle more) {
            return self.BeginCall(
                {model, input, traits, LoadOf(samples, tokens, more), other_axis});
          },
          kCallsBack)
      .def("resize_call", &InferredLoop::ResizeCall, any, any, any)
      .def("end_call", &InferredLoop::EndCall, kCallsBack)
      .def(
          "begin_backward",
          [](InferredLoop& self, const std::optional<std::vector<Id>>& reached, bool in_closure) {
            self.BeginBackward(reached ? std::optional(std::span(*reached)) : std::nullopt,
                               in_closure);
          },
          any, any, kCallsBack)
      .def(
          "begin_plain_backward",
          [](InferredLoop& self, nb::handle loss, bool in_closure) {
            self.BeginBackward(std::nullopt, in_closure);
            const std::optional<double> value = ReadOnCpu(loss.ptr());
            if (value) self.RecordLoss(*value, nullptr);
            return value.has_value();
          },
          kCallsBack)
      .def("end_backward", &InferredLoop::EndBackward)
      .def(
          "end_update",
          [](InferredLoop& self, Id optimizer, int optimizers) {
            self.EndUpdate({optimizer, optimizers});
          },
          kCallsBack)
      .def(
          "notice_update",
          [](InferredLoop& self, Id optimizer, int optimizers, bool guessed,
             std::optional<double> ago) {
            internal::Update update{optimizer, optimizers, /*noticed=*/true, std::nullopt, guessed};
            if (ago) update.ago = std::chrono::round<Duration>(std::chrono::duration<double>(*ago));
            self.EndUpdate(update);
          },
          any, any, any, any, kCallsBack)
      .def("expect_training", &InferredLoop::ExpectTraining, kCallsBack)
      .def(
          "record_loss",
          [](InferredLoop& self, nb::handle value) {
            Reading reading = Read(value.ptr());
            if (!Holding()) self.RecordLoss(reading.number, std::move(reading.late));
          },
          kCallsBack)
      .def("doubt", [](InferredLoop& self, const std::string& figure,
                       const std::string& text) { self.Doubt({figure, text}); })
      .def("pause", &InferredLoop::Pause, kCallsBack)
      .def("set_per_step", [](InferredLoop& self, nb::handle kind, double amount) {
        self.SetPerStep(KindNamed(kind), amount);
      });
  module.def(
      "inferred_loop", [](RunObject& run) { return &InferredLoop::Of(run.run); },
      nb::rv_policy::reference_internal);
}

}  // namespace steptare::python
