#include "trainer/reporter.h"

#include <condition_variable>
#include <list>
#include <new>
#include <stdexcept>
#include <system_error>
#include <thread>
#include <utility>

#include "base/process/own_thread.h"
#include "base/text/format.h"
#include "steptare/logging.h"

namespace steptare::internal {
namespace {

constexpr std::size_t kMaxInbox = 65536;

struct Worker {
  ExporterOptions options;
  std::vector<TareEvent> inbox;
  std::shared_ptr<Exporter> kept;  // After its last call, to amend that.
  std::promise<void> ending;
  std::shared_future<void> ended = ending.get_future();

  // It is then called before its time, so that a burst of tare is not lost.
  bool Crowded() const { return inbox.size() >= kMaxInbox / 2; }
};

}  // namespace

struct Reporter::State {
  std::shared_ptr<Account> account;
  std::mutex mutex;
  std::condition_variable changed;
  std::list<Worker> workers;
  bool finishing = false;
  std::atomic<bool> awaited{false};
  std::chrono::steady_clock::time_point finishing_since;

  bool Finishing() {
    const std::scoped_lock lock(mutex);
    return finishing;
  }

  // Whichever exporter is due empties the account's queue for all. Needs the mutex.
  void Collect() {
    const std::vector<TareEvent> events = account->TakeEvents();
    for (Worker& worker : workers) {
      const auto fit =
          static_cast<std::ptrdiff_t>(std::min(events.size(), kMaxInbox - worker.inbox.size()));
      worker.inbox.insert(worker.inbox.end(), events.begin(), events.begin() + fit);
      account->Count(ErrorKind::kQueueOverflow, std::ssize(events) - fit);
      if (worker.Crowded()) changed.notify_all();
    }
  }

  // Returns whether that was the last call. A fault is logged when it starts, and when it ends.
  bool ExportOnce(Worker& worker, Exporter& exporter, bool& failing) {
    bool last = Finishing();
    std::string fault;
    try {
      Snapshot snapshot = account->Read();
      last = snapshot.finished;
      std::vector<TareEvent> events;
      {
        const std::scoped_lock lock(mutex);
        Collect();
        events.swap(worker.inbox);
      }
      if (last) snapshot.errors = account->Read().errors;  // Collecting may have added some.
      exporter.Export(snapshot, events);
      if (std::exchange(failing, false)) Log(LogLevel::kInfo, worker.options.name + " works again");
      return last;
    } catch (const std::exception& error) {
      fault = error.what();
    } catch (...) {
      fault = "an unknown exception";
    }
    account->Count(worker.options.error_kind);
    if (!std::exchange(failing, true)) {
      Log(LogLevel::kWarning, worker.options.name + " failed, and training goes on: " + fault);
    }
    return last;
  }

  void Work(Worker& worker, std::shared_ptr<Exporter> exporter) {
    try {
      for (bool failing = false; !ExportOnce(worker, *exporter, failing);) {
        std::unique_lock lock(mutex);
        changed.wait_for(lock, worker.options.interval,
                         [&] { return finishing || worker.Crowded(); });
      }
    } catch (const std::bad_alloc&) {
      account->Count(worker.options.error_kind);
    }
    if (worker.options.amend) {
      const std::scoped_lock lock(mutex);
      worker.kept = exporter;
    }
    exporter.reset();
    worker.ending.set_value();
  }
};

Reporter::Reporter(std::shared_ptr<Account> account) : state_(std::make_shared<State>()) {
  state_->account = std::move(account);
}

Reporter::~Reporter() {
  // A fork's child has none of the threads, and must not destroy what they were waiting on.
  if (state_->account->Forked()) new (std::nothrow) std::shared_ptr<State>(state_);
}

void Reporter::Add(std::shared_ptr<Exporter> exporter, ExporterOptions options) {
  constexpr Duration kLongest = std::chrono::hours(24);
  if (exporter == nullptr) throw std::invalid_argument(options.name + " is null");
  if (options.interval <= Duration::zero() || options.timeout <= Duration::zero() ||
      options.interval > kLongest || options.timeout > kLongest) {
    throw std::invalid_argument(
        Format("{} has an interval of {} s and a timeout of {} s: each must be above zero and at "
               "most a day",
               options.name, Seconds(options.interval), Seconds(options.timeout)));
  }
  if (state_->account->Forked()) {
    throw std::logic_error("cannot add " + options.name + " to a run of the parent process");
  }
  const BlockedSignals blocked;
  const std::scoped_lock lock(state_->mutex);
  if (state_->finishing)
    throw std::logic_error("cannot add " + options.name + " to a finished run");
  Worker& worker = state_->workers.emplace_back(Worker{.options = std::move(options)});
  try {
    StartThread(&State::Work, state_, std::ref(worker), std::move(exporter)).detach();
  } catch (const std::system_error& error) {
    state_->account->Fault(worker.options.error_kind, [&] {
      return Format("{} is off, since its thread did not start: {}", worker.options.name,
                    error.what());
    });
    state_->workers.pop_back();
  }
}

void Reporter::BeginFinishing() {
  const BlockedSignals blocked;
  const std::scoped_lock lock(state_->mutex);
  if (!std::exchange(state_->finishing, true))
    state_->finishing_since = std::chrono::steady_clock::now();
  state_->changed.notify_all();
}

std::function<void()> Reporter::Amendment() {
  std::vector<std::shared_ptr<Exporter>> exporters;
  const BlockedSignals blocked;
  const std::scoped_lock lock(state_->mutex);
  for (Worker& worker : state_->workers) {
    if (worker.kept != nullptr) exporters.push_back(std::move(worker.kept));
  }
  if (exporters.empty()) return nullptr;
  return [exporters, account = state_->account] {
    const auto deadline = std::chrono::steady_clock::now() + std::chrono::seconds(2);
    for (const auto& exporter : exporters) {
      Errands().Run(deadline - std::chrono::steady_clock::now(),
                    [=] { exporter->Export(account->Read(), {}); });
    }
  };
}

void Reporter::Finish() {
  if (state_->account->Forked()) return;
  BeginFinishing();
  const bool first = !state_->awaited.exchange(true);
  for (const Worker& worker : state_->workers) {
    const auto deadline = state_->finishing_since + worker.options.timeout;
    if (worker.ended.wait_until(deadline) == std::future_status::ready || !first) continue;
    state_->account->Count(worker.options.error_kind);
    // The first exporter writes our messages: if it is stuck, one more would be too.
    if (&worker != &state_->workers.front()) {
      Log(LogLevel::kWarning,
          Format("{} did not finish within {} s, so the run ended without it", worker.options.name,
                 Shortest(Seconds(worker.options.timeout))));
    }
  }
}

}  // namespace steptare::internal
