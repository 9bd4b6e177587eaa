// The pieces that all pages are made of. Pure functions: `text` is escaped, and `html` is not.
#pragma once

#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "views/table.h"

namespace steptare::internal {

inline constexpr const char* kLinkToAllRuns = R"(<p><a href="?">← All runs</a></p>)";

// For an element's text or a quoted attribute. Control characters are spelt out.
std::string Html(std::string_view text);
// The same, with what stands between backticks as code.
std::string WithCode(std::string_view text);
std::string Preformatted(std::string_view text, const char* style = "");

// An address on the same route, so that it holds behind any path prefix. It is escaped for HTML.
using Query = std::vector<std::pair<std::string, std::string>>;
std::string Href(const Query& query);

// Empty without `html`. A folded one opens at a click.
std::string Section(const std::string& title, const std::string& html, bool folded = false);
// Empty without a row below the heading.
std::string Table(const std::vector<Row>& rows, const char* style = "");
std::string Key(const std::string& style, const std::string& text);
std::string Legend(const std::string& keys);
std::string Badge(const std::string& state, bool is_live);

// With a nonce it has the script that refreshes it. Without, it has none and makes no request.
std::string Document(const std::string& title, const std::string& html, const std::string& nonce);

}  // namespace steptare::internal
