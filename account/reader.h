// Takes consistent copies of an account's ledger, carries them forward to the present and gives
// them their names. Any thread may call it.
#pragma once

#include <functional>
#include <mutex>

#include "account/ledger/ledger.h"

namespace steptare::internal {

class Account;

class AccountReader {
 public:
  explicit AccountReader(Account& account) : account_(account) {}

  // These two are the owner's: once at the start, and while a copy is wanted.
  void Begin();
  void HandOver(const Ledger& ledger) { handed_over_.CopyFrom(ledger); }

  // As the account's.
  Snapshot Read();
  Snapshot ReadAsEnded();
  std::pair<Place, Wait> Where();
  void Finish();
  std::vector<TareEvent> TakeEvents();
  void Annotate(const std::function<bool(Snapshot& notes)>& change) noexcept;

 private:
  bool CopyLedger(PieceSink& sink);
  Snapshot Describe();
  TareEvent Describe(const Piece& piece, CompileDetails* details) const;

  Account& account_;
  std::mutex mutex_;  // Taken before the span mutex.
  Ledger copy_;
  Ledger handed_over_;
  Place place_;  // Of `copy_`, before it was carried forward.
  Snapshot latest_;
  std::vector<TareEvent> final_events_;
  Snapshot notes_;
};

}  // namespace steptare::internal
