#include "trainer/late_values.h"

#include <utility>

namespace steptare::internal {
namespace {

constexpr std::int64_t kMaxWaiting = 4096;

}  // namespace

void LateValues::Add(std::variant<WorkKind, std::string_view> use, std::unique_ptr<LateValue> value,
                     std::optional<StepRef> step) noexcept {
  if (value == nullptr || !account_.Recording()) return;
  if (count_ >= kMaxWaiting && !BookOldest(/*wait=*/true)) {
    return account_.Count(ErrorKind::kQueueOverflow);
  }
  const auto* kind = std::get_if<WorkKind>(&use);
  if (!step) step = kind != nullptr ? account_.ClaimStep() : StepRef{.prefix = account_.prefix()};
  if (!step) return;
  if (!account_.serial() && busy_.exchange(true)) return account_.Count(ErrorKind::kSecondThread);
  try {
    auto entry = std::make_shared<Entry>(Entry{*step, kind ? *kind : WorkKind{}, std::move(value)});
    if (kind == nullptr) entry->use = std::string(std::get<std::string_view>(use));
    waiting_.push_back(std::move(entry));
    ++count_;
  } catch (const std::bad_alloc&) {
    account_.Count(ErrorKind::kLimit);
  }
  busy_ = false;
  Collect(/*wait=*/false);
}

// The entry stays in the queue while it is read, so that a call in between finds it there.
// Whichever call has its value first books it.
bool LateValues::BookOldest(bool wait) noexcept {
  if (account_.finished() || account_.Forked()) return false;
  if (!account_.serial() && busy_.exchange(true)) return false;
  const std::shared_ptr<Entry> entry = waiting_.empty() ? nullptr : waiting_.front();
  const auto is_oldest = [&] { return !waiting_.empty() && waiting_.front() == entry; };
  std::optional<double> value;
  bool failed = false;
  try {
    if (entry != nullptr) value = entry->value->Read(wait);
  } catch (const std::exception& error) {
    failed = is_oldest();
    const auto message = [&] {
      return std::string("a value could not be read from the device, and was dropped: ") +
             error.what();
    };
    if (failed) account_.Fault(ErrorKind::kDevice, message);
  }
  // If another thread has begun a step meanwhile, the value waits for that one.
  const bool taken = is_oldest() && (failed || (value && account_.Own()));
  if (taken) {
    waiting_.pop_front();
    --count_;
  }
  busy_ = false;
  if (!taken || failed) return taken || (value && account_.IsOwner());
  if (const auto* kind = std::get_if<WorkKind>(&entry->use)) {
    Work work;
    work[*kind] = *value;
    account_.AddTo(entry->step, work);
  } else {
    account_.Record(std::get<std::string>(entry->use), *value, entry->step);
  }
  return true;
}

void LateValues::GiveUp() noexcept {
  for (std::int64_t left = count_.exchange(0); left > 0; --left) {
    account_.Fault(ErrorKind::kDevice, [] {
      return "a value was still on the device when the run ended, and was dropped";
    });
  }
}

}  // namespace steptare::internal
