#include "trainer/late_values.h"

#include <utility>

namespace steptare::internal {
namespace {

constexpr std::size_t kMaxWaiting = 4096;
constexpr std::array kFields = {&Work::samples, &Work::tokens, &Work::padded_tokens,
                                &Work::loss_tokens, &Work::flops};

}  // namespace

void LateValues::Add(std::variant<WorkKind, std::string_view> use,
                     std::unique_ptr<LateValue> value) noexcept {
  if (value == nullptr || !account_.Recording()) return;
  if (waiting_.size() >= kMaxWaiting && !BookOldest(/*wait=*/true)) {
    account_.Count(ErrorKind::kQueueOverflow);
    return;
  }
  try {
    if (const auto* kind = std::get_if<WorkKind>(&use)) {
      waiting_.push_back({account_.ClaimStep().value_or(StepRef{}), *kind, std::move(value)});
    } else {
      waiting_.push_back({{.prefix = account_.prefix()},
                          std::string(std::get<std::string_view>(use)),
                          std::move(value)});
    }
  } catch (const std::bad_alloc&) {
    account_.Count(ErrorKind::kLimit);
  }
  Collect(/*wait=*/false);
}

bool LateValues::BookOldest(bool wait) noexcept {
  const Entry& entry = waiting_.front();
  try {
    const std::optional<double> value = entry.value->Read(wait);
    if (!value) return false;
    if (const auto* kind = std::get_if<WorkKind>(&entry.use)) {
      Work work;
      work.*kFields[static_cast<std::size_t>(*kind)] = *value;
      account_.AddTo(entry.step, work);
    } else {
      account_.Record(std::get<std::string>(entry.use), *value,
                      static_cast<int>(entry.step.prefix));
    }
  } catch (const std::exception& error) {
    account_.Fault(ErrorKind::kDevice, [&] {
      return std::string("a value could not be read from the device, and was dropped: ") +
             error.what();
    });
  }
  waiting_.pop_front();
  return true;
}

}  // namespace steptare::internal
