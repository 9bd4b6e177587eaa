#include "steptare/census.h"

#include <algorithm>
#include <array>
#include <ostream>

#include "base/text/text.h"

namespace steptare {
namespace {

using Line = std::array<std::string, 6>;

std::string Grouped(int64_t number) {
  std::string digits = std::to_string(number);
  for (auto at = std::ssize(digits) - 3; at > 0; at -= 3) digits.insert(at, ",");
  return digits;
}

Line Cells(const std::string& name, const CensusRow& row) {
  std::string operators;
  for (const auto& [kind, count] : row.operators) {
    if (!operators.empty()) operators += ", ";
    operators += kind.starts_with("aten::") ? kind.substr(6) : kind;
    if (count > 1) operators += " x" + Grouped(count);
  }
  return {Printable(name),        Printable(row.type), Grouped(row.parameters),
          Grouped(row.trainable), Grouped(row.nodes),  Printable(operators)};
}

}  // namespace

CensusRow& CensusRow::operator+=(const CensusRow& other) {
  nodes += other.nodes;
  for (const auto& [kind, count] : other.operators) operators[kind] += count;
  parameters += other.parameters;
  trainable += other.trainable;
  return *this;
}

CensusRow Census::Total() const {
  CensusRow total;
  for (const CensusRow& row : rows) total += row;
  return total;
}

Census Census::Collapsed(size_t depth) const {
  Census collapsed;
  for (const CensusRow& row : rows) {
    const size_t level = row.name.empty() ? 0 : 1 + std::ranges::count(row.name, '.');
    if (level <= depth || collapsed.rows.empty()) {
      collapsed.rows.push_back(row);
    } else {
      collapsed.rows.back() += row;
    }
  }
  return collapsed;
}

std::ostream& operator<<(std::ostream& out, const Census& census) {
  std::vector<Line> lines{{"module", "type", "parameters", "trainable", "nodes", "operators"}};
  for (const CensusRow& row : census.rows) {
    lines.push_back(Cells(row.name.empty() ? "(root)" : row.name, row));
  }
  lines.push_back(Cells("(total)", census.Total()));
  std::array<size_t, 5> widths{};
  for (const Line& line : lines) {
    for (size_t i = 0; i < widths.size(); ++i) widths[i] = std::max(widths[i], line[i].size());
  }
  for (const Line& line : lines) {
    std::string text;
    for (size_t i = 0; i < widths.size(); ++i) {
      const std::string padding(widths[i] - line[i].size(), ' ');
      text += (i < 2 ? line[i] + padding : padding + line[i]) + "  ";
    }
    text += line.back();
    out << text.erase(text.find_last_not_of(' ') + 1) << '\n';
  }
  return out;
}

}  // namespace steptare
