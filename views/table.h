// Tables for people to read. Pure functions.
#pragma once

#include <string>
#include <vector>

#include "steptare/snapshot.h"

namespace steptare {

using Row = std::vector<std::string>;

// Aligns the first column left and the others right. Cells are made printable.
std::string AlignColumns(const std::vector<Row>& rows);

// Gross time, each part of the tare, net and steady time and the rates, one column per prefix.
struct AccountTable {
  std::string heading;
  std::vector<std::vector<Row>> blocks;
  std::string notes;
};
AccountTable TableOf(const Snapshot& snapshot);
std::string FormatTable(const Snapshot& snapshot);

// The names of parts, with `rest` last.
std::vector<std::string> LargestFirst(const TimeByName& parts);

// A sentence for each figure that rests on a guess.
std::vector<std::string> Doubts(const Snapshot& snapshot);

}  // namespace steptare
