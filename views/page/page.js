// Refreshes the page in place, so that focus, scrolling, selection and what is open all stay.
const gone = document.getElementById("gone");
const main = document.querySelector("main");
const EVERY = 2000;
const PATIENCE = 7000;
let heard = new Date();
let searches = 0;

const callbacks = {
  beforeAttributeUpdated: (name, node) => name !== "open" && name !== "checked" && node.type !== "search" && node.type !== "date",
  beforeNodeMorphed: (own, fresh) => !own.isEqualNode(fresh),
};

// With `held`, a job answers when the next refresh is due, or at once when it ends.
async function fetchPage(held) {
  const query = new URLSearchParams(location.search);
  if (held) query.set("held", "1");
  const reply = await fetch(`${location.origin}${location.pathname}?${query}`, {signal: AbortSignal.timeout(PATIENCE)});
  return reply.text();
}

function show(text) {
  const page = new DOMParser().parseFromString(text, "text/html");
  if (!page.getElementById("gone")) return showNoAnswer();  // A proxy's own.
  Idiomorph.morph(main, page.querySelector("main").childNodes, {morphStyle: "innerHTML", callbacks});
  document.title = page.title;
  heard = new Date();
  gone.textContent = "";
  document.body.classList.remove("stale");
  showTicks();
}

// What was true only of its moment is taken off.
function showNoAnswer() {
  const live = main.querySelectorAll(".badge.live");
  const hasEnded = main.querySelector("#detail") && !live.length;
  gone.textContent = `No answer since ${heard.toLocaleTimeString()}: ` + (hasEnded
    ? "the run has ended, and these are its last figures."
    : "the job or service is gone, stopped or cannot be reached. These figures are from then.");
  if (hasEnded) return;
  document.body.classList.add("stale");
  document.title = document.title.replace(/(: (running|stalled|stopped|silent|no answer))? · Steptare$/, ": no answer · Steptare");
  for (const badge of live) Object.assign(badge, {textContent: "no answer", className: "badge live is-unknown"});
  for (const part of main.querySelectorAll(".now, #now b + small")) part.textContent = "";
  for (const figure of main.querySelectorAll("#now b, #left b")) figure.textContent = "unknown";
}

async function keepRefreshing() {
  for (let due = Date.now() + (main.querySelector(".badge.live") ? 0 : EVERY); ;) {
    if (due > Date.now()) await new Promise(wake => setTimeout(wake, due - Date.now()));
    due = Date.now() + EVERY;
    const asked = searches;
    await fetchPage(true).then(text => asked === searches && show(text), showNoAnswer);
  }
}

// The ticks outlast a search, a sort and a change of page.
const ticks = () => JSON.parse(sessionStorage.getItem(location.pathname) ?? "[]");

function showTicks() {
  const note = document.getElementById("ticks");
  if (!note) return;
  for (const box of main.querySelectorAll("[type=checkbox]")) box.checked = ticks().includes(box.value);
  note.textContent = ticks().length ? `Chosen: ${ticks().join(" and ")}` : "";
}

document.addEventListener("input", ({target}) => {
  if (target.type === "checkbox") {
    const others = ticks().filter(id => id !== target.value);
    sessionStorage.setItem(location.pathname, JSON.stringify(target.checked ? [...others.slice(-1), target.value] : others));
    return showTicks();
  }
  const query = new URLSearchParams(location.search);
  query.set("q", target.value);
  query.delete("page");
  history.replaceState(null, "", "?" + query);
  const asked = ++searches;
  fetchPage(false).then(text => asked === searches && show(text), showNoAnswer);
});

document.addEventListener("submit", event => {
  if (event.target.id !== "chosen") return;
  event.preventDefault();
  if (ticks().length === 2) location.search = new URLSearchParams(ticks().map(id => ["run", id]));
  else document.getElementById("ticks").textContent = "Tick two runs: first the base, and then the new one.";
});

showTicks();
keepRefreshing();
