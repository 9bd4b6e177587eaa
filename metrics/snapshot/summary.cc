#include "steptare/summary.h"

#include <algorithm>
#include <optional>
#include <ostream>
#include <stdexcept>
#include <utility>

#include "metrics/snapshot/fields.h"
#include "metrics/snapshot/table.h"
#include "metrics/text/json_writer.h"
#include "steptare/text.h"

namespace steptare {
namespace {

using Figures = std::vector<std::pair<std::string, std::optional<double>>>;

// Every key that a prefix can have, less the prefix itself, with its value if it has one.
Figures FiguresOf(const Snapshot& snapshot, const PrefixTotals& prefix) {
  const auto given = [](bool has, double value) {
    return has ? std::optional(value) : std::nullopt;
  };
  const bool on_device = prefix.device_busy > Duration::zero();
  Figures figures = {
      {"runtime", Seconds(prefix.Net())},
      {"jit_compilation_time", Seconds(prefix.time[Category::kCompile])},
      {"compiles", static_cast<double>(prefix.Compiles())},
      {"data_wait_time", Seconds(prefix.time[Category::kDataWait])},
      {"checkpoint_time", Seconds(prefix.time[Category::kCheckpoint])},
      {"model_preparation_time", Seconds(prefix.time[Category::kPrepare])},
      {"mfu", snapshot.Mfu(prefix)},
  };
  internal::ForEachField<PrefixTotals>([&](const auto& field) {
    if constexpr (requires { internal::Shown(prefix.*field.member); }) {
      const bool has = on_device || !field.Is(internal::kOnDevice);
      if (!field.summary.empty())
        figures.emplace_back(field.summary, given(has, internal::Shown(prefix.*field.member)));
    }
  });
  for (WorkKind kind : kWorkKinds) {
    const bool always = kind == WorkKind::kSamples || kind == WorkKind::kTokens;
    figures.emplace_back(Name(kind), given(always || prefix.work[kind] > 0, prefix.work[kind]));
  }
  for (Basis basis : kBases) {
    const std::string lead = basis == Basis::kNet ? "" : std::string(Name(basis)) + "_";
    figures.emplace_back(lead + "steps_per_second", prefix.StepRate(basis));
    for (WorkKind kind : kWorkKinds) {
      figures.emplace_back(lead + std::string(Name(kind)) + "_per_second",
                           prefix.Rate(kind, basis));
    }
  }
  for (std::size_t i = 0, count = figures.size(); i < count; ++i) {
    const auto [key, value] = figures[i];
    std::string_view unit = key;
    if (unit == "mfu") unit = "flops_per_second";
    if (unit.starts_with("gross_") || unit.starts_with("steady_"))
      unit.remove_prefix(unit.find('_') + 1);
    const std::size_t rate = unit.find("_per_second");
    const bool doubted = rate == std::string::npos ? prefix.doubts.contains(key)
                                                   : prefix.DoubtsRateOf(unit.substr(0, rate));
    if (doubted && value) figures.emplace_back(key + "_doubt", 1);
  }
  return figures;
}

bool KeysCollide(std::string_view shorter, std::string_view longer) {
  if (shorter.size() > longer.size()) std::swap(shorter, longer);
  if (shorter == longer) return true;
  if (!longer.starts_with(shorter) || longer[shorter.size()] != '_') return false;
  const std::string rest = std::string(longer.substr(shorter.size() + 1)) + "_";
  const Figures figures = FiguresOf({}, {});
  return std::ranges::any_of(figures, [&](const auto& figure) {
    return std::ranges::count(figures, rest + figure.first, &Figures::value_type::first) > 0;
  });
}

}  // namespace

std::string SummaryName(std::string_view prefix, const std::vector<std::string>& taken) {
  std::string name(prefix);
  const auto collides = [&](const std::string& other) { return KeysCollide(name, other); };
  for (int number = 2; std::ranges::any_of(taken, collides); ++number) {
    name = std::string(prefix) + "_" + std::to_string(number);
  }
  return name;
}

Summary::Summary(Snapshot snapshot) : snapshot_(std::make_shared<Snapshot>(std::move(snapshot))) {
  values_["wall_time"] = Seconds(snapshot_->wall);
  std::vector<std::string> names;
  for (const PrefixTotals& prefix : snapshot_->prefixes) {
    names.push_back(SummaryName(prefix.name, names));
    for (const auto& [key, value] : FiguresOf(*snapshot_, prefix)) {
      if (value) values_[names.back() + "_" + key] = *value;
    }
  }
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

std::string Summary::Table() const { return FormatTable(*snapshot_); }

std::ostream& operator<<(std::ostream& out, const Summary& summary) {
  return out << summary.Table();
}

}  // namespace steptare
