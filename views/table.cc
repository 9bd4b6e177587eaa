#include "views/table.h"

#include <algorithm>
#include <functional>
#include <optional>
#include <set>

#include "account/snapshot/headline.h"
#include "base/text/format.h"
#include "base/text/text.h"
#include "base/text/wording.h"
#include "job/endings.h"
#include "job/whole_job.h"

namespace steptare {
namespace {

using internal::Count, internal::ExactTime, internal::Percent;

// In a cell, what follows it goes into the column of shares. No name has one.
constexpr char kAside = '\0';

std::size_t Width(std::string_view text) {
  return std::ranges::count_if(text, [](unsigned char byte) { return (byte & 0xC0) != 0x80; });
}

std::string Marked(const std::string& text, bool doubted) {
  return doubted && !text.empty() ? "?" + text : text;
}

std::string OrBlank(std::optional<double> value) { return value ? Rounded(*value) : ""; }

std::vector<Row> Block(const Snapshot& snapshot, const std::vector<const PrefixTotals*>& prefixes,
                       bool with_shares) {
  std::vector<Row> rows;
  // A row with no value in any column is left out.
  const auto add = [&](std::string label,
                       const std::function<std::string(const PrefixTotals&)>& cell) {
    Row row = {std::move(label)};
    bool any = false;
    for (const PrefixTotals* prefix : prefixes) {
      const std::string text = cell(*prefix);
      const std::size_t aside = std::min(text.find(kAside), text.size());
      any = any || !text.empty();
      row.push_back(text.empty() ? "-" : text.substr(0, aside));
      if (with_shares) row.push_back(text.substr(std::min(aside + 1, text.size())));
    }
    if (any) rows.push_back(std::move(row));
  };
  const auto timed = [&](const PrefixTotals& of, Duration time) {
    if (!with_shares || std::min(of.gross, time) <= Duration::zero()) return ExactTime(time);
    return ExactTime(time) + kAside + Percent(Seconds(time) / Seconds(of.gross));
  };
  const auto add_category = [&](const char* lead, Category category) {
    add(lead + std::string(Name(category)), [&](auto& p) { return timed(p, p.time[category]); });
  };
  const auto add_rates = [&](const std::string& unit, const auto& rate) {
    for (Basis basis : kBases) {
      add(Format("  {} {}/s", Name(basis), unit),
          [&](auto& p) { return Marked(OrBlank(rate(p, basis)), p.DoubtsRateOf(unit)); });
    }
  };

  // The largest first.
  const auto add_parts = [&](const std::string& lead, const auto& parts_of) {
    TimeByName sums;
    for (const PrefixTotals* prefix : prefixes) {
      for (const auto& [part, time] : std::invoke(parts_of, *prefix)) sums[part] += time;
    }
    for (const std::string& part : LargestFirst(sums)) {
      add(lead + part, [&](auto& p) {
        const TimeByName own = std::invoke(parts_of, p);
        return own.contains(part) ? timed(p, own.at(part)) : "";
      });
    }
  };

  add("", [](auto& p) { return p.name; });
  add("gross time", [](auto& p) { return ExactTime(p.gross); });
  for (Category category : kCategories) {
    if (IsTare(category)) add_category("  - ", category);
  }
  add("  - nested phases", [&](auto& p) { return timed(p, p.Nested()); });
  add("net time", [&](auto& p) { return Marked(timed(p, p.Net()), p.doubts.contains("runtime")); });
  for (Category category : kCategories) {
    if (!IsTare(category)) add_category("    ", category);
    if (category == Category::kStep) add_parts("      ", &PrefixTotals::Parts);
  }
  add("steady time", [](auto& p) { return p.steady_steps > 0 ? ExactTime(p.steady) : ""; });
  add("compiles", [](auto& p) { return Count(p.Compiles()); });
  add("steps", [](auto& p) { return Marked(Count(p.steps), p.doubts.contains("steps")); });
  for (const int percent : {50, 99}) {
    add("  step time, p" + std::to_string(percent), [&](auto& p) {
      const std::optional<Duration> time = p.StepTime(percent / 100.0);
      return Marked(time ? internal::RoughTime(*time) : "", p.DoubtsRateOf("steps"));
    });
  }
  add("  warm-up, estimated",
      [](auto& p) { return p.warmup > p.Net() / 100 ? ExactTime(p.warmup) : ""; });
  add_rates("steps", [](auto& p, Basis basis) {
    // Step rates stand in for the others only where no work is reported.
    return std::ranges::max(p.work) > 0 || !p.units.empty() ? std::nullopt : p.StepRate(basis);
  });
  for (WorkKind kind : kWorkKinds) {
    const std::string unit(Name(kind));
    add(unit, [&](auto& p) {
      return Marked(p.work[kind] > 0 ? Rounded(p.work[kind]) : "", p.doubts.contains(unit));
    });
    add_rates(unit, [&](auto& p, Basis basis) { return p.Rate(kind, basis); });
  }
  std::set<std::string> units;
  for (const PrefixTotals* prefix : prefixes) {
    for (const auto& [unit, amount] : prefix->units) units.insert(unit);
  }
  for (const std::string& unit : units) {
    add(unit, [&](auto& p) { return p.units.contains(unit) ? Rounded(p.units.at(unit)) : ""; });
    add_rates(unit, [&](auto& p, Basis basis) { return p.UnitRate(unit, basis); });
  }
  add("joules per token", [](auto& p) {
    const double tokens = p.work[WorkKind::kTokens];
    return Marked(p.joules > 0 && tokens > 0 ? Rounded(p.joules / tokens) : "",
                  p.DoubtsRateOf("tokens"));
  });
  add_parts("device time: ", &PrefixTotals::device_parts);
  add("MFU", [&](auto& p) {
    return Marked(snapshot.Mfu(p) ? Percent(*snapshot.Mfu(p)) : "", p.DoubtsRateOf("flops"));
  });
  add("device idle", [](auto& p) {
    const Duration measured = p.device_busy + p.device_idle;
    return measured > Duration::zero() ? Percent(Seconds(p.device_idle) / Seconds(measured)) : "";
  });
  return rows;
}

// What a reader must know before trusting the figures.
std::string Notes(const Snapshot& snapshot) {
  std::string detectors;
  for (const auto& [backend, quality] : snapshot.detectors) {
    detectors +=
        Format("{}{} ({})", detectors.empty() ? "" : ", ", Printable(backend), Name(quality));
  }
  std::string out = "detectors: " + (detectors.empty() ? "none" : detectors) + "\n";
  const auto note_time = [&](const char* label, Duration time) {
    if (time > Duration::zero()) out += label + ExactTime(time) + "\n";
  };
  if (const PrefixTotals* outer = internal::MostlyNested(snapshot)) {
    const PrefixTotals whole = *internal::Folded(snapshot).Find(outer->name);
    const internal::Measure measure = internal::HeadlineMeasure(whole);
    out += Format("with its nested phases, {} ran at {} {}/s net\n", Printable(whole.name),
                  OrBlank(measure.Rate(whole)), Printable(measure.name()));
  }
  if (snapshot.peak_memory) {
    out += "peak memory: " + internal::Bytes(*snapshot.peak_memory);
    for (const auto& [kind, lead] :
         {std::pair("limit", " of "), {"device_peak", "; on the device "}}) {
      if (snapshot.memory.contains(kind)) out += lead + internal::Bytes(snapshot.memory.at(kind));
    }
    out += "\n";
  }
  note_time("time not yet assigned to a category: ", snapshot.pending);
  note_time("compiled in the background, not subtracted: ", snapshot.background_compile);
  note_time("compile reported too late to subtract: ", snapshot.late_compile);
  if (snapshot.recompile_limit_reached)
    out += "the recompile limit was reached: some code runs uncompiled\n";
  if (const int workers = internal::WorkersSummed(snapshot); workers > 1) {
    out += Count(workers) +
           " workers were not in lockstep: their steps and work are summed, over the time in which "
           "any of them ran\n";
  }
  for (const std::string& doubt : Doubts(snapshot)) out += "? " + Printable(doubt) + "\n";
  std::string errors;
  for (std::size_t i = 0; i < kErrorKindNames.size(); ++i) {
    if (snapshot.errors.at(i) == 0) continue;
    errors +=
        Format("{}{} {}", errors.empty() ? "" : ", ", kErrorKindNames[i], snapshot.errors.at(i));
  }
  return errors.empty() ? out : Format("{}errors: {}\n", out, errors);
}

}  // namespace

std::vector<std::string> LargestFirst(const TimeByName& parts) {
  std::vector<std::string> names;
  names.reserve(parts.size());
  for (const auto& [name, time] : parts) names.push_back(name);
  std::ranges::stable_sort(names, {}, [&](const std::string& name) {
    return std::pair(name == kRestPart, -parts.at(name));
  });
  return names;
}

std::vector<std::string> Doubts(const Snapshot& snapshot) {
  std::map<std::string_view, std::string> figures;  // By guess.
  for (const PrefixTotals& prefix : snapshot.prefixes) {
    for (const auto& [figure, guess] : prefix.doubts)
      figures[guess] += Format(", {}_{}", prefix.name, figure);
  }
  std::vector<std::string> sentences;
  sentences.reserve(figures.size());
  for (const auto& [guess, names] : figures)
    sentences.push_back(Format("In doubt{}: {}", names, guess));
  std::ranges::sort(sentences);
  return sentences;
}

std::string AlignColumns(const std::vector<Row>& rows) {
  std::vector<std::size_t> widths;
  for (const Row& row : rows) {
    widths.resize(std::max(widths.size(), row.size()));
    for (std::size_t i = 0; i < row.size(); ++i) {
      widths[i] = std::max(widths[i], Width(Printable(row[i])));
    }
  }
  std::string out;
  for (const Row& row : rows) {
    for (std::size_t i = 0; i < row.size(); ++i) {
      const std::string cell = Printable(row[i]);
      const std::string padding(widths[i] - Width(cell), ' ');
      out += i == 0 ? cell + padding : "   " + padding + cell;
    }
    out.erase(out.find_last_not_of(' ') + 1) += '\n';
  }
  return out;
}

std::string WithLongColumn(std::vector<Row> rows, const char* lead) {
  Row last;
  for (Row& row : rows) {
    last.push_back(row.back().empty() ? "" : lead + Printable(row.back()));
    row.pop_back();
    if (&row != rows.data()) row.front().insert(0, "  ");
  }
  const std::string table = AlignColumns(rows);
  std::string out;
  for (std::size_t i = 0; const std::string_view line : Words(table, '\n'))
    out += Format("{}{}\n", line, last[i++]);
  return out;
}

std::string OutcomeLine(const Snapshot& snapshot) {
  const bool has_line = snapshot.outcome != Outcome::kRunning && snapshot.wait &&
                        !snapshot.stalled && !snapshot.wait->where.empty();
  return Printable(Format("outcome: {}{}",
                          internal::OutcomeText(snapshot.outcome, snapshot.cause, snapshot.message),
                          has_line ? " at " + snapshot.wait->where : ""));
}

AccountTable TableOf(const Snapshot& snapshot, bool below_answer) {
  std::vector<const PrefixTotals*> prefixes;
  for (const PrefixTotals& prefix : snapshot.prefixes) {
    // Calls that were taken for an evaluation may have turned out to be training.
    const bool is_empty = prefix.gross == Duration::zero() && prefix.steps == 0 &&
                          prefix.work == WorkTotals{} && prefix.name != snapshot.global_step_prefix;
    if (prefix.name != kNoPrefix && !is_empty) prefixes.push_back(&prefix);
  }
  std::ranges::stable_partition(
      prefixes, [&](auto* prefix) { return prefix->name == snapshot.global_step_prefix; });
  const PrefixTotals* none = snapshot.Find(kNoPrefix);
  if (none != nullptr && (none->gross > Duration::zero() || prefixes.empty())) {
    prefixes.push_back(none);
  }
  std::string out = "run " + Printable(snapshot.identity.run);
  if (snapshot.identity.world_size > 1) {
    out += Format(", rank {} of {}", snapshot.identity.rank, snapshot.identity.world_size);
  }
  out += Format(": wall time {}, global step {}\n", ExactTime(snapshot.wall), snapshot.global_step);
  if (!below_answer && snapshot.outcome != Outcome::kRunning &&
      snapshot.outcome != Outcome::kFinished)
    out += OutcomeLine(snapshot) + "\n";
  if (snapshot.stalled) out += Printable(internal::StallText(snapshot)) + "\n";
  AccountTable table{.heading = out, .notes = Notes(snapshot)};
  for (auto first = prefixes.begin(); first != prefixes.end();) {
    const auto last =
        first + std::min<std::ptrdiff_t>(below_answer ? 4 : 6, prefixes.end() - first);
    table.blocks.push_back(Block(snapshot, {first, last}, below_answer));
    first = last;
  }
  return table;
}

std::string FormatTable(const Snapshot& snapshot, bool below_answer) {
  auto [text, blocks, notes] = TableOf(snapshot, below_answer);
  for (const std::vector<Row>& block : blocks) text += AlignColumns(block);
  return text + notes;
}

}  // namespace steptare
