#include "metrics/push/push_address.h"

#include <arpa/inet.h>

#include <algorithm>
#include <optional>
#include <stdexcept>

#include "base/process/environment.h"
#include "base/text/format.h"
#include "base/text/text.h"

namespace steptare::internal {
namespace {

constexpr std::string_view kBase64 =
    "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789-_";

// Of letters, digits, - and _, and the characters in `more`.
bool IsWord(std::string_view text, std::string_view more) {
  return std::ranges::all_of(text, [&](char character) {
    return kBase64.find(character) != std::string_view::npos ||
           more.find(character) != std::string_view::npos;
  });
}

std::optional<std::string> PercentDecoded(std::string_view text) {
  std::string decoded;
  for (std::size_t i = 0; i < text.size(); ++i) {
    std::optional<unsigned> byte = static_cast<unsigned char>(text[i]);
    if (text[i] == '%') {
      byte = i + 2 < text.size() ? ParseNumber<unsigned>(text.substr(i + 1, 2), 16) : std::nullopt;
      i += 2;
    }
    if (!byte || *byte < ' ') return std::nullopt;
    decoded += static_cast<char>(*byte);
  }
  return decoded;
}

bool IsHost(std::string_view host) {
  if (!host.starts_with('[') || !host.ends_with(']')) return !host.empty() && IsWord(host, ".");
  host = host.substr(1, host.size() - 2);
  in6_addr parsed{};
  return IsWord(host, ".:") && inet_pton(AF_INET6, std::string(host).c_str(), &parsed) == 1;
}

std::string Base64Url(std::string_view text) {
  std::string encoded;
  unsigned bits = 0;
  int count = 0;
  for (const char character : text) {
    bits = (bits << 8) | static_cast<unsigned char>(character);
    for (count += 8; count >= 6; count -= 6) encoded += kBase64[(bits >> (count - 6)) & 63];
  }
  if (count > 0) encoded += kBase64[(bits << (6 - count)) & 63];
  return encoded;
}

}  // namespace

PushAddress ParsePushAddress(std::string_view text) {
  std::string scheme = "http://";
  for (const std::string_view known : {"http://", "https://"}) {
    if (!text.starts_with(known)) continue;
    scheme = known;
    text.remove_prefix(known.size());
    break;
  }
  // The last @, so that no part of a password is ever taken for the host, or shown.
  const std::size_t at = text.rfind('@');
  const std::string_view secret = at == std::string_view::npos ? "" : text.substr(0, at);
  if (at != std::string_view::npos) text.remove_prefix(at + 1);
  const auto refuse = [&](const std::string& why) {
    return std::invalid_argument(
        Format("cannot push to '{}': {}", Printable(ValidUtf8(text, 300)), why));
  };
  if (text.find("://") != std::string_view::npos || secret.find("://") != std::string_view::npos) {
    throw refuse("the scheme must be http:// or https://");
  }
  const std::size_t slash = std::min(text.find('/'), text.size());
  std::string_view host = text.substr(0, slash);
  std::string_view path = text.substr(slash);
  if (path.find("/metrics/job") != std::string_view::npos || path.ends_with("/metrics")) {
    throw refuse("give the gateway's address alone; /metrics/job/... is added to it");
  }
  const std::optional<std::string> credentials = PercentDecoded(secret);
  if (!credentials || secret.find_first_of("/?#") != std::string_view::npos ||
      (at != std::string_view::npos && secret.find(':') == std::string_view::npos)) {
    throw refuse("what comes before @ must be USER:PASSWORD, with / ? # and % percent-encoded");
  }
  if (const std::size_t colon = host.rfind(':');
      colon != std::string_view::npos && !host.ends_with(']')) {
    const unsigned port = ParseNumber<unsigned>(host.substr(colon + 1), 10).value_or(0);
    if (port < 1 || port > 65535) throw refuse("the port must be from 1 to 65535");
    host = host.substr(0, colon);
  }
  // A resolver would take a port alone for an IPv4 address.
  if (!IsHost(host) || ParseNumber<unsigned>(host, 10)) {
    throw refuse("give HOST:PORT or a URL, such as http://127.0.0.1:9091");
  }
  if (!IsWord(path, "/.~%+")) throw refuse("the path may hold no query, fragment or space");
  while (path.ends_with('/')) path.remove_suffix(1);
  return {scheme + std::string(text.substr(0, slash)) + std::string(path), *credentials};
}

std::string GroupPath(std::string_view job, const Identity& identity) {
  return Format("/metrics/job@base64/{}/run@base64/{}/rank/{}", Base64Url(job),
                Base64Url(identity.run), identity.rank);
}

}  // namespace steptare::internal
