// What is open in a run: phases, steps, categories, parts and loops. Each is for one thread at a
// time. They never throw, and may outlive the run.
#pragma once

#include <cstdint>
#include <memory>
#include <utility>

#include "steptare/compile_sink.h"

namespace steptare {

namespace internal {
struct RunCore;
}

// Open until it is closed or destroyed.
class [[nodiscard]] Scope {
 public:
  Scope() = default;
  Scope(Scope&& other) noexcept = default;
  Scope& operator=(Scope&& other) noexcept;
  ~Scope();

  void Close() noexcept { End(/*early=*/false); }
  // Closes it as an exception would: a step with no work is not counted.
  void Abandon() noexcept { End(/*early=*/true); }

 private:
  friend class Run;
  enum class Kind { kPhase, kStep, kCategory };

  void End(bool early) noexcept;

  std::shared_ptr<internal::RunCore> core_;
  std::int64_t id_ = 0;
  Kind kind_ = Kind::kCategory;
  int exceptions_ = 0;
  CompileSpan compile_;
};

// A part of a step: see Run::Part. Open until it is closed or destroyed.
class [[nodiscard]] PartScope {
 public:
  PartScope() = default;
  PartScope(PartScope&& other) noexcept : core_(other.core_), id_(std::exchange(other.id_, 0)) {}
  PartScope& operator=(PartScope&& other) noexcept {
    if (this != &other) {
      Close();
      core_ = other.core_;
      id_ = std::exchange(other.id_, 0);
    }
    return *this;
  }
  ~PartScope() { Close(); }

  void Close() noexcept {
    if (id_ != 0) End(core_, std::exchange(id_, 0));
  }

 private:
  friend class Run;
  PartScope(internal::RunCore* core, std::int64_t id) : core_(core), id_(id) {}
  static void End(internal::RunCore* core, std::int64_t id) noexcept;

  // Sharing it would cost more than the part. A run that ends under an open part leaves it behind.
  internal::RunCore* core_ = nullptr;
  std::int64_t id_ = 0;
};

// A loop driven by hand, for code that has no range; Run::Loop is built on it. The calls are
// BeginFetching once, then BeginBody and EndBody in turn, then Close. Closing it inside a body is
// a `break`.
class [[nodiscard]] LoopScope {
 public:
  LoopScope() = default;
  LoopScope(LoopScope&& other) noexcept;
  LoopScope& operator=(LoopScope&& other) noexcept;
  ~LoopScope() { Close(); }

  // The iterator has been made, and the first fetch starts.
  void BeginFetching() noexcept;
  void BeginBody() noexcept;
  // The next fetch starts.
  void EndBody() noexcept;
  void Close() noexcept;

 private:
  friend class Run;

  // Kept once closed: a call of the device may close the loop under the call that made it.
  std::shared_ptr<internal::RunCore> core_;
  // Null once closed. Kept beside core_ to spare the hot path a load.
  internal::Account* account_ = nullptr;
  std::int64_t id_ = 0;
  bool on_device_ = false;
  bool in_body_ = false;  // Kept only on a device.
};

}  // namespace steptare
