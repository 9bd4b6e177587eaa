#include "metrics/server/listen_address.h"

#include <arpa/inet.h>

#include <stdexcept>

#include "base/text/format.h"
#include "base/text/text.h"

namespace steptare::internal {
namespace {

constexpr std::string_view kDigits = "0123456789";

bool MadeOf(std::string_view text, std::string_view characters) {
  return !text.empty() && text.find_first_not_of(characters) == std::string_view::npos;
}

bool IsNumeric(int family, std::string_view host) {
  in6_addr parsed{};
  return MadeOf(host, "0123456789abcdefABCDEF:.") &&
         inet_pton(family, std::string(host).c_str(), &parsed) == 1;
}

bool IsHost(std::string_view host) {
  // The resolver would take "0" or "0x0" for an address, and that one is every interface.
  if (MadeOf(host, "0123456789.") || host.starts_with("0x") || host.starts_with("0X") ||
      host.find(".0x") != std::string_view::npos) {
    return IsNumeric(AF_INET, host);
  }
  return host.size() <= 253 &&
         MadeOf(host, "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789.-_");
}

}  // namespace

std::string ListenAddress::Text() const {
  const bool ipv6 = host.find(':') != std::string::npos;
  return Format("{}:{}", ipv6 ? "[" + host + "]" : host, port);
}

ListenAddress ParseListenAddress(std::string_view text) {
  const auto refuse = [&](const std::string& why) {
    return std::invalid_argument(
        Format("cannot serve on '{}': {}", Printable(ValidUtf8(text, 300)), why));
  };
  if (text.starts_with("http://")) {
    std::string_view rest = text.substr(7);
    if (rest.ends_with("/metrics")) rest.remove_suffix(7);
    if (rest.ends_with('/')) rest.remove_suffix(1);
    if (rest.find(':') != rest.npos) text = rest;
  }
  const std::size_t colon = text.rfind(':');
  const bool bare = colon == std::string_view::npos;
  std::string_view host = bare ? "" : text.substr(0, colon);
  const std::string_view port = bare ? text : text.substr(colon + 1);
  // A port that ends in s is how the web server is asked for TLS. It would start, and not answer.
  if (text.starts_with("https://") ||
      (port.ends_with('s') && MadeOf(port.substr(0, port.size() - 1), kDigits))) {
    throw refuse("TLS is not supported; serve plain HTTP on loopback, behind a proxy that has it");
  }
  if (!MadeOf(port, kDigits) || text.find('/') != std::string_view::npos) {
    throw refuse("give HOST:PORT or a port alone, such as 127.0.0.1:19464");
  }
  if (port.size() > 5 || std::stoi(std::string(port)) > 65535) {
    throw refuse("the port must be from 0 to 65535");
  }
  if (host.starts_with('[') && host.ends_with(']')) {
    host = host.substr(1, host.size() - 2);
    if (!IsNumeric(AF_INET6, host)) throw refuse("what is in brackets must be an IPv6 address");
  } else if (host.empty()) {
    host = "127.0.0.1";
  } else if (!IsHost(host)) {
    throw refuse("the host must be a name, an IPv4 address, or an IPv6 address in brackets");
  }
  return {std::string(host), std::stoi(std::string(port))};
}

}  // namespace steptare::internal
