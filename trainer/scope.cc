#include "steptare/scope.h"

#include <exception>
#include <utility>

#include "trainer/run_core.h"

namespace steptare {

Scope& Scope::operator=(Scope&& other) noexcept {
  if (this != &other) {
    Close();
    core_ = std::move(other.core_);
    id_ = other.id_;
    kind_ = other.kind_;
    exceptions_ = other.exceptions_;
    compile_ = std::move(other.compile_);
  }
  return *this;
}

Scope::~Scope() { End(/*early=*/kind_ == Kind::kStep && std::uncaught_exceptions() > exceptions_); }

void Scope::End(bool early) noexcept {
  compile_.End();
  const auto core = std::move(core_);
  if (core == nullptr) return;
  internal::Account& account = *core->account;
  if (account.IsOpen(id_) && account.Own(id_)) {
    if (kind_ == Kind::kPhase) {
      core->Announce(internal::RunCore::Edge::kPhase);
      core->Fence(/*in_no_steady_step=*/!account.InStep());
    }
    if (kind_ == Kind::kStep && core->device) {
      core->device->EndBody();
      core->late_values.Collect(/*wait=*/false);
    }
  }
  account.Close(id_, early);
}

void PartScope::End(internal::RunCore* core, std::int64_t id) noexcept {
  core->ClosePart(id);
  core->CountOpenParts(-1);
}

LoopScope::LoopScope(LoopScope&& other) noexcept { *this = std::move(other); }

LoopScope& LoopScope::operator=(LoopScope&& other) noexcept {
  if (this != &other) {
    Close();
    core_ = std::move(other.core_);
    account_ = std::exchange(other.account_, nullptr);
    id_ = other.id_;
    on_device_ = std::exchange(other.on_device_, false);
    in_body_ = other.in_body_;
  }
  return *this;
}

void LoopScope::BeginFetching() noexcept {
  if (account_ != nullptr) account_->BeginFetching(id_);
}

void LoopScope::BeginBody() noexcept {
  if (on_device_ && account_->Own(id_)) [[unlikely]] {
    in_body_ = true;
    core_->device->BeginBody();
  }
  if (account_ != nullptr) account_->BeginBody(id_);
}

void LoopScope::EndBody() noexcept {
  if (on_device_ && account_->Own(id_)) [[unlikely]] {
    in_body_ = false;
    core_->device->EndBody();
    core_->late_values.Collect(/*wait=*/false);
  }
  if (account_ != nullptr) account_->EndBody(id_);
}

void LoopScope::Close() noexcept {
  internal::Account* const account = std::exchange(account_, nullptr);
  const bool on_device = std::exchange(on_device_, false);
  if (account == nullptr || !account->IsOpen(id_)) return;
  core_->Announce(internal::RunCore::Edge::kPhase);
  if (on_device && !in_body_ && account->Own(id_)) {
    // The loop ends in a fetch, but what the device is still doing is the steps' work.
    const internal::ScopeId draining = account->OpenCategory(Category::kStep);
    core_->Fence(/*in_no_steady_step=*/true);
    account->Close(draining, /*early=*/false);
  } else if (account->Own(id_)) {
    if (on_device) core_->device->EndBody();
    core_->Fence();
  }
  account->Close(id_, /*early=*/false);
}

}  // namespace steptare
