#include "metrics/server/job_page.h"

namespace steptare::internal {

JobPage::JobPage(SnapshotSource source) : source_(std::move(source)) {
  chronicle_.BeginAttempt(std::chrono::system_clock::now() - source_.Read().wall);
}

void JobPage::Export(const Snapshot& snapshot, std::span<const TareEvent> events) {
  const std::scoped_lock lock(mutex_);
  for (const TareEvent& event : events) chronicle_.Add(TareRecord{event}, snapshot.identity.rank);
}

void JobPage::Tick() noexcept try {
  const auto now = std::chrono::steady_clock::now();
  const std::scoped_lock lock(mutex_);
  if (now < next_tick_) return;
  next_tick_ = now + std::chrono::milliseconds(900);
  const Snapshot own = source_.Read();
  for (const Event& event : own.events) {
    if (event.number > events_) chronicle_.Add(event, own.identity.rank);
    events_ = std::max(events_, event.number);
  }
  chronicle_.Add(WholeJob(own), std::chrono::system_clock::now());
} catch (const std::exception& error) {
  source_.ReportError(ErrorKind::kServe, error.what());
}

Job JobPage::Figures(bool history) {
  Tick();
  std::unique_lock lock(mutex_);
  Chronicle now = chronicle_;
  lock.unlock();
  now.Add(WholeJob(source_.Read()), std::chrono::system_clock::now());
  return now.Figures(history);
}

std::string JobPage::Page(const PageOptions& options) {
  const std::scoped_lock lock(page_mutex_);
  const auto start = std::chrono::steady_clock::now();
  if (start < page_expires_ && options.range == page_range_) return page_;
  page_ = RunPage(Figures(/*history=*/true), options);
  page_range_ = options.range;
  page_expires_ = start + std::min<Duration>(20 * (std::chrono::steady_clock::now() - start),
                                             std::chrono::seconds(2));
  return page_;
}

std::string JobPage::Runs() {
  std::string json = "[";
  AppendJson(json, OverviewOf(Figures(/*history=*/false)));
  return json + "]\n";
}

}  // namespace steptare::internal
