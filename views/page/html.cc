#include "views/page/html.h"

#include <cctype>

#include "base/text/wording.h"
#include "steptare/version.h"

namespace steptare::internal {
namespace {

// The palette is Okabe and Ito's, which people with any common colour blindness can tell apart.
constexpr std::string_view kStyle = R"css(
:root{color-scheme:light dark;--page:#f4f5f7;--card:#fff;--ink:#1c2430;--soft:#5b6675;--rule:#e1e4e9;--link:#0062a3;--good:#00704f;--bad:#b33a00;--warn:#855a00}
@media(prefers-color-scheme:dark){:root{--page:#14171c;--card:#1e232b;--ink:#e6e9ee;--soft:#9aa5b4;--rule:#343b46;--link:#6cbcf0;--good:#4fd1a5;--bad:#ff9366;--warn:#f0c050}}
body{font:14px/1.45 system-ui,sans-serif;background:var(--page);color:var(--ink);max-width:1120px;margin:0 auto;padding:16px;overflow-wrap:anywhere;font-variant-numeric:tabular-nums}
h1{font-size:24px;margin:0;display:inline;vertical-align:middle;margin-right:8px}h2{font-size:15px;margin:0 0 6px}
a{color:var(--link);text-decoration:none}a:hover{text-decoration:underline}:focus-visible{outline:2px solid var(--link);outline-offset:2px}
footer,small,th,.legend,.facts{color:var(--soft)}p{margin:4px 0}header{margin-bottom:12px}
section,.card{background:var(--card);border:1px solid var(--rule);border-radius:10px;padding:12px 15px;margin-bottom:12px;min-width:0}
.scroll,pre{overflow-x:auto}summary{cursor:pointer}summary h2{display:inline}details[open] summary{margin-bottom:6px}
.cards,.pair{display:grid;column-gap:12px}
.cards{grid-template-columns:repeat(auto-fit,minmax(150px,1fr))}
.pair{grid-template-columns:repeat(auto-fit,minmax(min(420px,100%),1fr))}
.card b{display:block;font-size:26px;line-height:1.25}small{font-size:13px}
progress{width:100%;height:8px;accent-color:#0072b2;display:block;margin:2px 0}
ul{margin:0;padding-left:20px}pre{margin:0;font-size:13px}
table{border-collapse:collapse;width:100%}
th,td{text-align:left;vertical-align:top;padding:4px 16px 4px 0;white-space:nowrap}
th{font-weight:500}td{border-top:1px solid var(--rule)}
.prose td:last-child{white-space:normal;width:60%;min-width:16em}.runs td:nth-child(2){white-space:normal;min-width:8em}
.badge{font-size:13px;font-weight:600;padding:1px 9px;border-radius:12px;border:1px solid;white-space:nowrap;color:var(--bad)}
.is-running{color:var(--good)}.is-finished{color:var(--soft)}.is-interrupted,.is-terminated,.is-damaged{color:var(--warn)}
.alarm,#gone{border-left:4px solid var(--bad);padding:8px 12px;background:var(--card);border-radius:4px;margin:8px 0}
#gone{position:sticky;top:0;z-index:1}#gone:empty{display:none}.stale main{opacity:.6}
.finding{display:grid;grid-template-columns:8.5em 1fr;gap:0 12px;padding:8px 0;border-top:1px solid var(--rule)}
.finding>b{font-size:20px;line-height:1.2}.finding>b small{display:block;font-weight:400}.finding p{margin:0}
@media(max-width:520px){.finding{display:block}.finding>b small{display:inline;margin-left:6px}}
nav{margin:0 0 10px}nav a{padding:4px 11px;border-radius:14px;display:inline-block}nav a[aria-current]{background:var(--link);color:var(--card)}
input,button{font:inherit;padding:5px 10px;border-radius:6px;border:1px solid var(--soft);background:var(--card);color:var(--ink)}
.tools{display:flex;flex-wrap:wrap;gap:8px;margin:10px 0}.tools input{flex:1;min-width:9em}
.step,.net,.c0{--c:#0072b2}.data_wait,.c4{--c:#56b4e9}.other,.c2{--c:#009e73}.compile,.c5{--c:#d55e00}
.checkpoint,.c1{--c:#e69f00}.prepare,.c3{--c:#cc79a7}.phases,.c6{--c:#f0e442}.none,.gross,.rest{--c:#9aa3af}.restart{--c:var(--ink)}.stall{--c:var(--bad)}
.grid{--c:var(--rule)}.hover{--c:transparent}.hover:hover{--c:#8883}
.legend span{margin-right:14px;display:inline-block}
.legend i{display:inline-block;width:10px;height:10px;border-radius:2px;margin-right:5px;background:var(--c)}
.split{display:flex;height:20px;margin:8px 0;border-radius:4px;overflow:hidden}.split div{background:var(--c)}
.chart{display:block;width:calc(100% - 66px);margin-left:50px;overflow:visible}svg svg{overflow:visible}
text{font-size:12px;fill:var(--soft)}.x{text-anchor:middle}.y{text-anchor:end;transform:translateX(-7px)}rect{fill:var(--c);shape-rendering:crispEdges}
.line{fill:none;stroke:var(--c);stroke-width:2;stroke-linejoin:round;stroke-linecap:round;vector-effect:non-scaling-stroke}
.ranks{display:flex;flex-wrap:wrap;gap:3px;margin:8px 0}.ranks span{width:84px;padding:6px 0;text-align:center;border-radius:4px;background:var(--c);color:var(--ink)}
.ranks small{display:block;color:inherit}.many span{width:11px;height:11px;padding:0;border-radius:2px}
.usual{--c:#0072b244}.waits{--c:#e69f0066}.absent{--c:#9aa3af55}.odd{--c:#b33a00}.ranks .odd{color:#fff;font-weight:600;outline:2px solid var(--ink)}
)css";

// It changes only what differs, so that focus, scrolling, selection and what is open all stay.
constexpr std::string_view kScript = R"js(
const gone = document.getElementById("gone"), main = document.querySelector("main");
let heard = new Date(), asked = 0;
const key = node => node.nodeName + (node.id || "");
function update(own, fresh) {
  if (own.nodeType !== Node.ELEMENT_NODE) {
    if (own.data !== fresh.data) own.data = fresh.data;
    return;
  }
  if (own.isEqualNode(fresh)) return;
  for (const name of own.getAttributeNames())
    if (name !== "open" && !fresh.hasAttribute(name)) own.removeAttribute(name);
  for (const {name, value} of fresh.attributes)
    if (name !== "open" && own.getAttribute(name) !== value) own.setAttribute(name, value);
  const named = new Map([...own.children].filter(child => child.id).map(child => [child.id, child]));
  const wanted = new Set([...fresh.children].map(child => child.id));
  for (const [id, child] of named) if (!wanted.has(id)) child.remove();
  let next = own.firstChild;
  for (const child of [...fresh.childNodes]) {
    const match = named.get(child.id) || (next && key(next) === key(child) ? next : null);
    if (match && match === next) next = next.nextSibling;
    else own.insertBefore(match || child, next);
    if (match) update(match, child);
  }
  while (next) { const last = next; next = next.nextSibling; last.remove(); }
}
async function refresh() {
  const turn = ++asked, focused = document.activeElement;
  try {
    const reply = await fetch(location.origin + location.pathname + location.search, {signal: AbortSignal.timeout(10000)});
    if (!reply.ok) throw new Error(reply.status);
    const page = new DOMParser().parseFromString(await reply.text(), "text/html");
    if (turn !== asked) return;
    update(main, page.querySelector("main"));
    if (document.activeElement === document.body && focused.isConnected) focused.focus({preventScroll: true});
    document.title = page.title;
    heard = new Date();
    gone.textContent = "";
  } catch {
    gone.textContent = `No answer since ${heard.toLocaleTimeString()}: the job or service is gone, or cannot be reached. These figures are from then.`;
  }
  document.body.classList.toggle("stale", gone.textContent !== "");
}
(async () => {
  for (;;) {
    await new Promise(wake => setTimeout(wake, gone.textContent ? 5000 : 2000));
    if (!document.hidden) await refresh();
  }
})();
document.addEventListener("input", ({target}) => {
  if (target.type !== "search") return;
  const query = new URLSearchParams(location.search);
  query.set("q", target.value);
  query.delete("page");
  history.replaceState(null, "", "?" + query);
  refresh();
});
)js";

std::string UrlEncoded(std::string_view text) {
  std::string out;
  for (const unsigned char c : text) {
    if (c < 128 && (std::isalnum(c) != 0 || c == '-' || c == '_' || c == '.')) {
      out += static_cast<char>(c);
    } else {
      out += {'%', "0123456789ABCDEF"[c >> 4], "0123456789ABCDEF"[c & 15]};
    }
  }
  return out;
}

}  // namespace

std::string Html(std::string_view text) {
  std::string out;
  for (const char c : Printable(text)) {
    const bool special = c == '&' || c == '<' || c == '>' || c == '"' || c == '\'';
    out += special ? "&#" + std::to_string(c) + ";" : std::string(1, c);
  }
  return out;
}

std::string Preformatted(std::string_view text) {
  std::string out = "<pre tabindex=\"0\">";
  for (std::size_t end = 0; !text.empty(); text.remove_prefix(std::min(end + 1, text.size()))) {
    end = std::min(text.find('\n'), text.size());
    out += Html(text.substr(0, end)) + '\n';
  }
  return out + "</pre>";
}

std::string Href(const Query& query) {
  std::string out = "?";
  for (const auto& [name, value] : query) {
    if (!value.empty()) out += (out.size() > 1 ? "&amp;" : "") + name + "=" + UrlEncoded(value);
  }
  return out;
}

std::string Section(const std::string& title, const std::string& html, bool folded) {
  if (html.empty()) return "";
  const std::string heading = "<h2>" + Html(title) + "</h2>";
  return "<section id=\"" + UrlEncoded(title) + "\">" +
         (folded ? "<details><summary>" + heading + "</summary>" + html + "</details>"
                 : heading + html) +
         "</section>";
}

std::string Table(const std::vector<Row>& rows, const char* style) {
  if (rows.empty()) return "";
  std::string out = std::string(R"(<div class="scroll"><table class=")") + style + "\">";
  for (const Row& row : rows) {
    const std::string tag = &row == rows.data() ? "th>" : "td>";
    out += "<tr>";
    for (const std::string& cell : row) out += "<" + tag + Html(cell) + "</" + tag;
    out += "</tr>";
  }
  return out + "</table></div>";
}

std::string Key(const std::string& style, const std::string& text) {
  return "<span><i class=\"" + style + "\"></i>" + Html(text) + "</span>";
}

std::string Legend(const std::string& keys) { return "<div class=\"legend\">" + keys + "</div>"; }

std::string Badge(const std::string& state) {
  return "<span class=\"badge is-" + Html(state) + "\">" + Html(state) + "</span>";
}

std::string Document(const std::string& title, const std::string& html, const std::string& nonce) {
  const bool live = !nonce.empty();
  return R"(<!DOCTYPE html>
<html lang="en"><head><meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'; img-src data:)" +
         (live ? "; connect-src 'self'; base-uri 'none'; form-action 'self'; script-src 'nonce-" +
                     nonce + "'"
               : "") +
         R"(">
<meta name="viewport" content="width=device-width, initial-scale=1">
<link rel="icon" href="data:,">
<style>)" +
         std::string(kStyle) + "</style>\n<title>" + Html(title) +
         " · Steptare</title></head><body>\n" + (live ? R"(<p id="gone" role="alert"></p>)" : "") +
         "<main>" + html + "</main>\n<footer>Steptare " + std::string(kVersion) +
         ". Net time is gross time less the tare: compiles, checkpoints, preparing and nested "
         "phases. Time axes leave out downtime.</footer>" +
         (live ? "<script nonce=\"" + nonce + "\">" + std::string(kScript) + "</script>" : "") +
         "</body></html>\n";
}

}  // namespace steptare::internal
