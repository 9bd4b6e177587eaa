// Runs the exporters of one account, each on its own thread. Any thread may call it.
#pragma once

#include <memory>

#include "account/account.h"
#include "steptare/exporter.h"

namespace steptare::internal {

class Reporter {
 public:
  explicit Reporter(std::shared_ptr<Account> account);
  ~Reporter();
  Reporter(const Reporter&) = delete;
  Reporter& operator=(const Reporter&) = delete;

  // Throws std::invalid_argument for bad options, and std::logic_error after Finish.
  void Add(std::shared_ptr<Exporter> exporter, ExporterOptions options);

  // For a finished account: waits for each exporter's last call, or leaves it behind at its
  // timeout. The timeouts run side by side, and every caller waits.
  void Finish();
  // Only starts the last calls.
  void BeginFinishing();
  // After Finish: what calls those that asked for it once more, and waits briefly. Null for none.
  std::function<void()> Amendment();

 private:
  struct State;
  std::shared_ptr<State> state_;
};

}  // namespace steptare::internal
