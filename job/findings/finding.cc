#include "steptare/finding.h"

#include <algorithm>

#include "account/snapshot/cost.h"
#include "account/snapshot/headline.h"
#include "account/snapshot/json_writer.h"
#include "base/text/format.h"
#include "base/text/wording.h"
#include "job/findings/rules.h"
#include "job/whole_job.h"

namespace steptare {

std::vector<Finding> Findings(const Snapshot& snapshot) {
  const Snapshot job = internal::Folded(internal::WholeJob(snapshot));
  std::vector<Finding> findings;
  internal::AddPriced(job, findings);
  std::ranges::stable_sort(findings, std::greater(), &Finding::seconds);
  for (Finding& finding : findings) {
    if (const auto cost = internal::CostOf(job, finding.seconds))
      finding.device_hours = cost->device_hours, finding.cost = cost->money;
  }
  internal::AddUnpriced(job, findings);
  return findings;
}

std::vector<Finding> internal::FindingsButDoubts(const Snapshot& snapshot) {
  std::vector<Finding> findings = Findings(snapshot);
  std::erase_if(findings, [](const Finding& finding) { return finding.code == "doubt"; });
  return findings;
}

std::string internal::PriceText(const Finding& finding) {
  const Cost cost{finding.device_hours.value_or(0), finding.cost};
  return ShortTime(finding.seconds) + (finding.device_hours ? ", or " + cost.Text() : "");
}

std::string internal::FindingTitle(const Finding& finding) {
  if (finding.seconds <= 0) return finding.code;
  return Format("{} cost {}; {} times as fast without it", finding.code, PriceText(finding),
                Fixed(finding.speedup, 2));
}

std::string FindingsText(const std::vector<Finding>& findings, std::size_t limit) {
  std::string out;
  for (std::size_t i = 0; i < std::min(limit, findings.size()); ++i) {
    const Finding& finding = findings[i];
    out += Format("  {}. {}\n     {}\n", i + 1, internal::FindingTitle(finding),
                  Printable(finding.text));
    if (!finding.advice.empty()) out += "     " + Printable(finding.advice) + "\n";
  }
  return out.empty() ? out : "findings\n" + out;
}

std::string internal::FindingsJson(const std::vector<Finding>& findings) {
  std::string out = "[";
  for (const Finding& finding : findings) {
    if (&finding != findings.data()) out += ',';
    JsonObject(out)
        .Add("code", finding.code)
        .Add("prefix", finding.prefix)
        .Add("seconds", finding.seconds)
        .Add("speedup", finding.speedup)
        .Add("device_hours", finding.device_hours)
        .Add("cost", finding.cost)
        .Add("text", finding.text)
        .Add("advice", finding.advice);
  }
  return out + ']';
}

}  // namespace steptare
