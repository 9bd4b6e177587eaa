// The faults that a run counts instead of throwing: the label `kind` of steptare_errors_total.
#pragma once

#include <array>
#include <cstddef>
#include <string_view>

namespace steptare {

enum class ErrorKind {
  kBadWork,
  kBadScalar,
  kBadName,
  kBadSpan,
  kScopeOrder,
  kSecondThread,
  kWorkOutsidePhase,
  kLimit,
  kSummaryKey,
  kQueueOverflow,
  kDetector,
  kDevice,
  kServe,
  kLog,
  kPush,
  kTextfile,
  kMerge,
  kExporter,
};

inline constexpr std::array<std::string_view, 18> kErrorKindNames = {"bad_work",
                                                                     "bad_scalar",
                                                                     "bad_name",
                                                                     "bad_span",
                                                                     "scope_order",
                                                                     "second_thread",
                                                                     "work_outside_phase",
                                                                     "limit",
                                                                     "summary_key",
                                                                     "queue_overflow",
                                                                     "detector",
                                                                     "device",
                                                                     "serve",
                                                                     "log",
                                                                     "push",
                                                                     "textfile",
                                                                     "merge",
                                                                     "exporter"};
static_assert(kErrorKindNames.size() == static_cast<std::size_t>(ErrorKind::kExporter) + 1);

constexpr std::string_view Name(ErrorKind kind) {
  return kErrorKindNames[static_cast<std::size_t>(kind)];
}

}  // namespace steptare
