// Tables for people to read. Pure functions.
#pragma once

#include <string>
#include <vector>

#include "steptare/snapshot.h"

namespace steptare {

using Row = std::vector<std::string>;

// Aligns the first column left and the others right. Cells are made printable.
std::string AlignColumns(const std::vector<Row>& rows);
// The same, with the rows below the heading indented. The last column is long, and is not aligned:
// each cell of it that has any text follows `lead`.
std::string WithLongColumn(std::vector<Row> rows, const char* lead);

// Gross time, each part of the tare, net and steady time and the rates, one column per prefix.
struct AccountTable {
  std::string heading;
  std::vector<std::vector<Row>> blocks;
  std::string notes;
};
// Below an Answer it has each time's share of the gross time, and leaves out the outcome.
AccountTable TableOf(const Snapshot& snapshot, bool below_answer = false);
std::string FormatTable(const Snapshot& snapshot, bool below_answer = false);

// Such as "outcome: failed (ValueError: no rows) at train.py:12".
std::string OutcomeLine(const Snapshot& snapshot);

// The names of parts, with `rest` last.
std::vector<std::string> LargestFirst(const TimeByName& parts);

// A sentence for each guess, with the figures that rest on it.
std::vector<std::string> Doubts(const Snapshot& snapshot);

}  // namespace steptare
