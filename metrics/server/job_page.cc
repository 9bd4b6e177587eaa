#include "metrics/server/job_page.h"

#include "base/process/proc.h"

namespace steptare::internal {

JobPage::JobPage(SnapshotSource source) : source_(std::move(source)), user_(UserName()) {
  chronicle_.AddOwn(source_.Read());
}

void JobPage::Export(const Snapshot& snapshot, std::span<const TareEvent> events) {
  {
    const std::scoped_lock lock(mutex_, page_mutex_);
    for (const TareEvent& event : events) chronicle_.Add(TareRecord{event}, snapshot.identity.rank);
    if (!snapshot.finished) return;
    page_expires_ = {};
  }
  if (const std::scoped_lock lock(end_mutex_); on_end_) on_end_();
}

void JobPage::OnEnd(std::function<void()> call) {
  const std::scoped_lock lock(end_mutex_);
  on_end_ = std::move(call);
}

void JobPage::Tick() noexcept try {
  const auto now = std::chrono::steady_clock::now();
  const std::scoped_lock lock(mutex_);
  if (now < next_tick_) return;
  next_tick_ = now + std::chrono::milliseconds(900);
  chronicle_.AddOwn(source_.Read());
} catch (const std::exception& error) {
  source_.ReportError(ErrorKind::kServe, error.what());
}

Job JobPage::Figures(bool history) {
  Tick();
  const Snapshot own = source_.Read();
  const std::scoped_lock lock(mutex_);
  Job job = chronicle_.FiguresWith(own, history);
  job.user = user_;
  return job;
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
