#include "views/page/html.h"

#include "base/text/format.h"
#include "base/text/text.h"
#include "steptare/version.h"

namespace steptare::internal {

// BUILD makes them of page.css, and of Idiomorph and page.js.
extern const char* const kPageStyle;
extern const char* const kPageScript;

std::string Html(std::string_view text) {
  std::string out;
  for (const char c : Printable(text)) {
    const bool special = c == '&' || c == '<' || c == '>' || c == '"' || c == '\'';
    out += special ? Format("&#{:d};", c) : std::string(1, c);
  }
  return out;
}

std::string WithCode(std::string_view text) {
  std::string out = Html(text);
  for (std::size_t open = 0, close = 0;
       (open = out.find('`', close)) != out.npos && (close = out.find('`', open + 1)) != out.npos;)
    out.replace(close, 1, "</code>").replace(open, 1, "<code>");
  return out;
}

std::string Preformatted(std::string_view text, const char* style) {
  std::string out = Format(R"(<pre tabindex="0" class="{}">)", style);
  for (const std::string_view line : Words(text, '\n')) out += Html(line) + '\n';
  return out + "</pre>";
}

std::string Href(const Query& query) {
  std::string out = "?";
  for (const auto& [name, value] : query) {
    if (!value.empty()) out += (out.size() > 1 ? "&amp;" : "") + name + "=" + PercentEncoded(value);
  }
  return out;
}

std::string Section(const std::string& title, const std::string& html, bool folded) {
  if (html.empty()) return "";
  const std::string heading = "<h2>" + Html(title) + "</h2>";
  return Format("<section id=\"{}\">{}</section>", PercentEncoded(title),
                folded ? Format("<details><summary>{}</summary>{}</details>", heading, html)
                       : heading + html);
}

std::string Table(const std::vector<Row>& rows, const char* style) {
  if (rows.size() < 2) return "";
  std::string out = Format(R"(<div class="scroll"><table class="{}">)", style);
  for (const Row& row : rows) {
    const std::string tag = &row == rows.data() ? "th>" : "td>";
    out += "<tr>";
    for (const std::string& cell : row) out += Format("<{}{}</{}", tag, Html(cell), tag);
    out += "</tr>";
  }
  return out + "</table></div>";
}

std::string Key(const std::string& style, const std::string& text) {
  return Format("<span><i class=\"{}\"></i>{}</span>", style, Html(text));
}

std::string Legend(const std::string& keys) { return "<div class=\"legend\">" + keys + "</div>"; }

std::string Badge(const std::string& state, bool is_live) {
  return Format(R"(<span class="badge {0}is-{1}">{1}</span>)", is_live ? "live " : "", Html(state));
}

std::string Document(const std::string& title, const std::string& html, const std::string& nonce) {
  const auto if_live = [&](std::string text) { return nonce.empty() ? "" : std::move(text); };
  return Format(
      R"(<!DOCTYPE html>
<html lang="en"><head><meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'; img-src data:{}">
<meta name="viewport" content="width=device-width, initial-scale=1">
<link rel="icon" href="data:,">
<style>{}</style>
<title>{} · Steptare</title></head><body>
{}<main>{}</main>
<footer>Steptare {}. Net time is gross time less the tare: compiles, checkpoints, preparing and nested phases. Time axes leave out downtime.</footer>{}</body></html>
)",
      if_live(
          Format("; connect-src 'self'; base-uri 'none'; form-action 'self'; script-src 'nonce-{}'",
                 nonce)),
      kPageStyle, Html(title), if_live(R"(<p id="gone" role="alert"></p>)"), html, kVersion,
      if_live(Format(R"(<script nonce="{}">{}</script>)", nonce, kPageScript)));
}

}  // namespace steptare::internal
