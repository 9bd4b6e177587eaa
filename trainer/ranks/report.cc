#include "trainer/ranks/report.h"

#include <algorithm>
#include <cstring>
#include <map>
#include <stdexcept>
#include <tuple>

#include "metrics/account/limits.h"

namespace steptare::internal {
namespace {

constexpr std::size_t kMaxTare = 512;
constexpr std::ptrdiff_t kLatestTare = 32;
constexpr std::string_view kFormat = "ST\x01";

// Whole numbers take seven bits a byte, the lowest first.
struct Writer {
  std::string bytes{kFormat};

  void operator()(std::int64_t number) {
    auto rest = static_cast<std::uint64_t>(number);
    for (; rest >= 0x80; rest >>= 7) bytes += static_cast<char>(rest | 0x80);
    bytes += static_cast<char>(rest);
  }
  void operator()(int number) { (*this)(std::int64_t{number}); }
  void operator()(bool flag) { (*this)(std::int64_t{flag}); }
  void operator()(Duration time) { (*this)(std::int64_t{time.count()}); }
  // With its bytes reversed, a round number is short.
  void operator()(double amount) {
    std::uint64_t bits = 0;
    std::memcpy(&bits, &amount, sizeof(bits));
    (*this)(static_cast<std::int64_t>(__builtin_bswap64(bits)));
  }
  void operator()(const std::optional<double>& amount) { (*this)(amount.value_or(0.0)); }
  void operator()(const std::optional<Category>& category) {
    (*this)(category ? static_cast<int>(*category) : 0);
  }
  void operator()(const std::string& text) {
    (*this)(std::int64_t{std::ssize(text)});
    bytes += text;
  }
  void operator()(const std::map<std::string, std::int64_t>& counts) {
    (*this)(std::int64_t{std::ssize(counts)});
    for (const auto& [name, count] : counts) {
      (*this)(name);
      (*this)(count);
    }
  }
  template <typename T>
  void Size(const std::vector<T>& list, std::size_t /*limit*/) {
    (*this)(std::int64_t{std::ssize(list)});
  }
  // Step numbers may be anything that the user has set.
  void Signed(std::int64_t number) { (*this)(number); }
  void Prefix(const std::string& name, const std::vector<PrefixTotals>& prefixes) {
    (*this)(
        std::int64_t{std::ranges::find(prefixes, name, &PrefixTotals::name) - prefixes.begin()});
  }
};

struct Reader {
  std::string_view bytes;

  static void Require(bool holds) {
    if (!holds) throw std::invalid_argument("it is no report of this version of Steptare");
  }
  std::uint64_t Bits() {
    std::uint64_t bits = 0;
    for (int shift = 0;; shift += 7) {
      Require(!bytes.empty() && shift < 64);
      const auto byte = static_cast<unsigned char>(bytes.front());
      bytes.remove_prefix(1);
      bits |= std::uint64_t{byte & 0x7Fu} << shift;
      if (byte < 0x80) return bits;
    }
  }
  std::int64_t AtMost(std::uint64_t limit) {
    const std::uint64_t number = Bits();
    Require(number <= limit);
    return static_cast<std::int64_t>(number);
  }

  // As a time, nine years: sums of a few such numbers cannot overflow.
  void operator()(std::int64_t& number) { number = AtMost(std::uint64_t{1} << 58); }
  void operator()(int& number) { number = static_cast<int>(AtMost(INT32_MAX)); }
  void operator()(bool& flag) { flag = AtMost(1) != 0; }
  void operator()(Duration& time) {
    std::int64_t count = 0;
    (*this)(count);
    time = Duration(count);
  }
  void operator()(double& amount) {
    const std::uint64_t bits = __builtin_bswap64(Bits());
    std::memcpy(&amount, &bits, sizeof(bits));
    Require(amount >= 0 && amount < kMaxAmount * kMaxAmount);
  }
  void operator()(std::optional<double>& amount) {
    (*this)(amount.emplace());
    if (*amount == 0) amount.reset();
  }
  void operator()(std::optional<Category>& category) {
    const std::int64_t index = AtMost(kCategories.size() - 1);
    if (index != 0) category = kCategories[index];
    Require(!category || IsTare(*category));
  }
  void operator()(std::string& text) {
    const auto size = static_cast<std::size_t>(AtMost(1024));
    Require(size <= bytes.size());
    text = bytes.substr(0, size);
    bytes.remove_prefix(size);
  }
  void operator()(std::map<std::string, std::int64_t>& counts) {
    for (std::int64_t left = AtMost(kMaxBackends); left > 0; --left) {
      std::string name;
      (*this)(name);
      (*this)(counts[name]);
    }
  }
  template <typename T>
  void Size(std::vector<T>& list, std::size_t limit) {
    list.resize(AtMost(limit));
  }
  void Signed(std::int64_t& number) {
    constexpr std::int64_t kLimit = std::int64_t{1} << 58;
    number = std::clamp(static_cast<std::int64_t>(Bits()), -kLimit, kLimit);
  }
  void Prefix(std::string& name, const std::vector<PrefixTotals>& prefixes) {
    const auto index = static_cast<std::size_t>(AtMost(kMaxPrefixes));
    Require(index < prefixes.size());
    name = prefixes[index].name;
  }
};

// The format: one list of fields for both directions.
template <typename AnyReport, typename Field>
void Fields(AnyReport& report, Field& field) {
  const auto each = [&](auto&... values) { (field(values), ...); };
  const auto all = [&](auto& values) {
    for (auto& value : values) field(value);
  };
  auto& snapshot = report.snapshot;
  auto& identity = snapshot.identity;
  each(report.process, report.attempt, report.sequence, report.address);
  each(identity.run, identity.rank, identity.world_size, identity.replica);
  each(snapshot.wall, snapshot.global_step_prefix, snapshot.peak_flops_per_second);
  each(snapshot.compiling, snapshot.recompile_limit_reached, snapshot.finished);
  field.Signed(snapshot.first_step);
  all(snapshot.errors);
  field.Size(snapshot.prefixes, kMaxPrefixes);
  for (auto& prefix : snapshot.prefixes) {
    each(prefix.name, prefix.gross, prefix.steps, prefix.step_sum, prefix.compiles);
    all(prefix.time);
    all(prefix.work);
    all(prefix.step_buckets);
  }
  field.Size(report.tare, kMaxTare);
  for (auto& tare : report.tare) {
    field.Prefix(tare.prefix, snapshot.prefixes);
    each(tare.sequence, tare.step, tare.category, tare.duration);
  }
}

}  // namespace

void Report::Advance(const Snapshot& now, std::span<const TareEvent> events) {
  ++sequence;
  snapshot = now;
  const auto latest = tare.end() - std::min(kLatestTare, std::ssize(tare));
  const auto is_old = [](const ReportedTare& sent) { return sent.times_sent >= kPatience; };
  tare.erase(std::remove_if(tare.begin(), latest, is_old), latest);

  std::map<std::tuple<std::int64_t, std::string_view, std::optional<Category>>, Duration> sums;
  for (const TareEvent& event : events) {
    if (event.prefix == kNoPrefix) continue;
    sums[{event.step, event.prefix, event.category}] += event.duration;
    // Events can be a little newer than the snapshot.
    if (snapshot.Find(event.prefix) == nullptr) snapshot.prefixes.push_back({.name = event.prefix});
  }
  for (const auto& [key, duration] : sums) {
    const auto& [step, prefix, category] = key;
    tare.push_back({sequence, std::string(prefix), step, category, duration});
  }
  if (tare.size() <= kMaxTare) return;
  std::ranges::sort(tare, std::greater(), [](const ReportedTare& one) {
    return std::pair(one.times_sent < 2, one.duration);
  });
  tare.resize(kMaxTare);
  std::ranges::sort(tare, {}, &ReportedTare::sequence);
}

void Report::MarkSent() {
  for (ReportedTare& sent : tare) sent.times_sent = std::min(sent.times_sent + 1, kPatience);
}

std::string Encode(const Report& report) {
  Writer writer;
  Fields(report, writer);
  return std::move(writer.bytes);
}

Report Decode(std::string_view bytes) {
  Reader::Require(bytes.starts_with(kFormat));
  Reader reader{bytes.substr(kFormat.size())};
  Report report;
  Fields(report, reader);
  Reader::Require(reader.bytes.empty());
  return report;
}

}  // namespace steptare::internal
