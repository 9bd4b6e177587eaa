// A whole terminal, for as long as it lives. A signal that ends or stops the process gives it back.
#pragma once

#include <string>
#include <vector>

namespace steptare::internal {

class Terminal {
 public:
  struct Line {
    std::string text;   // Printable. It is cut at the edge.
    std::string style;  // As in ESC [ style m.
  };

  Terminal();
  ~Terminal();
  Terminal(const Terminal&) = delete;
  Terminal& operator=(const Terminal&) = delete;

  // Lines and columns.
  static std::pair<std::size_t, std::size_t> Size();
  static void Show(const std::vector<Line>& lines);
  // What is typed within the time. The arrows up and down come as k and j.
  static std::string Keys(int milliseconds);
};

}  // namespace steptare::internal
