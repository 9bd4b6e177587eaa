#include "steptare/finding.h"

#include <algorithm>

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
  internal::AddUnpriced(job, findings);
  return findings;
}

std::string FindingsText(const std::vector<Finding>& findings, std::size_t limit) {
  std::string out;
  for (std::size_t i = 0; i < std::min(limit, findings.size()); ++i) {
    const Finding& finding = findings[i];
    out += Format("  {}. {}", i + 1, finding.code);
    if (finding.seconds > 0) {
      out += Format(" cost {}; {} times as fast without it", internal::ShortTime(finding.seconds),
                    Fixed(finding.speedup, 2));
    }
    out += "\n     " + Printable(finding.text) + "\n";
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
        .Add("text", finding.text)
        .Add("advice", finding.advice);
  }
  return out + ']';
}

}  // namespace steptare
