#include "steptare/summary.h"

#include <ostream>
#include <stdexcept>

#include "account/snapshot/json_writer.h"
#include "account/snapshot/summary_keys.h"
#include "job/chronicle.h"
#include "job/pace.h"
#include "job/whole_job.h"
#include "views/table.h"

namespace steptare {

Summary::Summary(Snapshot snapshot)
    : snapshot_(std::make_shared<Snapshot>(std::move(snapshot))),
      values_(internal::SummaryOf(internal::OwnShare(*snapshot_))) {
  if (!snapshot_->total_steps || snapshot_->finished) return;
  Snapshot own = *snapshot_;
  own.world = nullptr;
  internal::AddCost(internal::CostLeft(internal::JobOf(own)), "_left", values_);
}

double Summary::at(std::string_view key) const {
  const auto found = values_.find(key);
  if (found == values_.end()) {
    throw std::out_of_range("the summary has no '" + Printable(key) +
                            "': a rate needs both work and time, and a prefix must have been used");
  }
  return found->second;
}

std::string Summary::Json() const { return internal::IndentedJson(values_); }

std::string Summary::Table() const { return FormatTable(internal::OwnShare(*snapshot_)); }

std::ostream& operator<<(std::ostream& out, const Summary& summary) {
  return out << summary.Table();
}

}  // namespace steptare
