#include "cli/service/terminal.h"

#include <poll.h>
#include <sys/ioctl.h>
#include <termios.h>
#include <unistd.h>

#include <array>
#include <csignal>

#include "base/process/environment.h"

namespace steptare::internal {
namespace {

termios usual_mode;
bool has_keys = false;

void Put(std::string_view text) {
  for (ssize_t put = 0;
       !text.empty() && (put = write(STDOUT_FILENO, text.data(), text.size())) > 0;)
    text.remove_prefix(put);
}

void Enter() {
  termios mode = usual_mode;
  mode.c_lflag &= ~(ICANON | ECHO);
  if (has_keys) tcsetattr(STDIN_FILENO, TCSANOW, &mode);
  Put("\x1b[?1049h\x1b[?25l\x1b[?7l");  // The other screen, no cursor, and no wrapping.
}

void Leave() {
  Put("\x1b[?7h\x1b[?25h\x1b[?1049l");
  if (has_keys) tcsetattr(STDIN_FILENO, TCSANOW, &usual_mode);
}

void OnSignal(int signal) {
  Leave();
  if (signal != SIGTSTP) _exit(signal == SIGINT ? 0 : 128 + signal);
  raise(SIGSTOP);
  Enter();
}

}  // namespace

Terminal::Terminal() {
  has_keys = tcgetattr(STDIN_FILENO, &usual_mode) == 0;
  for (const int signal : {SIGINT, SIGTERM, SIGHUP, SIGQUIT, SIGTSTP})
    std::signal(signal, OnSignal);
  Enter();
}

Terminal::~Terminal() { Leave(); }

std::pair<std::size_t, std::size_t> Terminal::Size() {
  winsize size{};
  ioctl(STDOUT_FILENO, TIOCGWINSZ, &size);
  return {size.ws_row > 0 ? size.ws_row : 24, size.ws_col > 0 ? size.ws_col : 80};
}

void Terminal::Show(const std::vector<Line>& lines) {
  const auto [height, width] = Size();
  const bool colours = Variable("NO_COLOR").empty();
  std::string out = "\x1b[H";
  for (std::size_t i = 0; i < height; ++i) {
    out += i > 0 ? "\r\n\x1b[K" : "\x1b[K";
    if (i >= lines.size()) continue;
    if (colours || lines[i].style.size() == 1) out += "\x1b[" + lines[i].style + "m";
    std::size_t columns = 0;
    for (const char byte : lines[i].text) {
      if ((byte & 0xC0) != 0x80 && ++columns > width) break;
      out += byte;
    }
    out += "\x1b[m";
  }
  Put(out);
}

std::string Terminal::Keys(int milliseconds) {
  pollfd input{has_keys ? STDIN_FILENO : -1, POLLIN};
  std::array<char, 64> typed{};
  if (poll(&input, 1, milliseconds) <= 0) return "";
  const ssize_t got = read(STDIN_FILENO, typed.data(), typed.size());
  if (got <= 0) return "\x04";
  std::string keys(typed.data(), got);
  for (std::size_t at = 0; (at = keys.find('\x1b', at)) != keys.npos && at + 2 < keys.size();)
    keys.replace(at, 3, keys[at + 2] == 'A' ? "k" : keys[at + 2] == 'B' ? "j" : "");
  return keys;
}

}  // namespace steptare::internal
