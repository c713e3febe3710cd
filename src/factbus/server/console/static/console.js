// Every page works without this. It adds live updates, confirmations, copying, and tracing on the access map.

const REFRESH_MS = 3000;
const PATIENCE_MS = 8000;
const MOST_ROWS = 500;
const CONTROLS = "a, button, input, select, textarea, summary";

const all = (selector, within = document) => [...within.querySelectorAll(selector)];
const sleep = (ms) => new Promise((resolve) => setTimeout(resolve, ms));
const main = document.querySelector("main[data-address]");

let pointer;
for (const type of ["pointerover", "pointermove", "pointerdown", "pointerup", "pointercancel"]) {
  document.addEventListener(type, (event) => (pointer = event));
}
document.documentElement.addEventListener("pointerleave", () => (pointer = undefined));

if (main) history.replaceState(null, "", main.dataset.address + location.hash);
// On a phone the menu scrolls sideways. `scrollIntoView` would also move where the Tab key starts.
for (const link of all(".sidebar [aria-current]")) link.parentElement.scrollLeft = link.offsetLeft - innerWidth / 3;
document.querySelector("[aria-invalid]")?.focus();

// A double click would send a form twice, and show the second answer in place of the first.
document.addEventListener("submit", (event) => {
  const form = event.target;
  if (form.method !== "post") return;
  if (form.ariaBusy || (form.dataset.confirm && !confirm(form.dataset.confirm))) return event.preventDefault();
  form.ariaBusy = "true";
  // A download leaves the page where it is, and its form must work again.
  const release = () => (form.ariaBusy = null);
  form.addEventListener("input", release, { once: true });
  setTimeout(release, PATIENCE_MS);
});

for (const button of navigator.clipboard ? all("[data-copy]") : []) {
  button.hidden = false;
  button.addEventListener("click", async () => {
    await navigator.clipboard.writeText(button.previousElementSibling.textContent);
    button.textContent = "Copied";
    await sleep(1500);
    button.textContent = "Copy";
  });
}

/** The answer and its HTML, or nothing if the server is away. If this page's session has ended, the page goes too. */
async function load(address, signal) {
  try {
    const answer = await fetch(address, { signal });
    if (answer.status >= 500) return undefined;
    const { ok, headers } = answer;
    if (!answer.redirected && headers.get("Factbus-Session") === main.dataset.session) {
      return { ok, headers, html: await answer.text() };
    }
    if (answer.redirected || headers.has("Factbus-Session")) {
      location.reload();
      await sleep(PATIENCE_MS);
    }
  } catch {
    return undefined;
  }
}

async function followEvents(list) {
  const state = document.getElementById("feed-state");
  const toggle = document.getElementById("feed-switch");
  const address = new URL(list.dataset.feed, location);
  let paused = false;
  let request;

  const say = (text) => {
    if (state.textContent !== text) state.textContent = text;
    state.classList.toggle("off", text !== "Live");
  };
  state.hidden = toggle.hidden = false;
  toggle.addEventListener("click", () => {
    paused = !paused;
    toggle.textContent = paused ? "Resume" : "Pause";
    say(paused ? "Paused" : "Live");
    request?.abort();
  });
  // A browser has six connections to a server, and tabs in the background must not use them up.
  document.addEventListener("visibilitychange", () => request?.abort());

  for (; ; await sleep(400)) {
    if (paused || document.hidden) continue;
    request = new AbortController();
    say("Live");
    const news = await load(address, request.signal);
    if (news?.ok) {
      address.searchParams.set("from_seq", news.headers.get("Factbus-Next-Seq"));
      showEvents(list, news);
    } else if (!request.signal.aborted) {
      say("Reconnecting");
      await sleep(REFRESH_MS);
    }
  }
}

function showEvents(list, { headers, html }) {
  const replacing = headers.get("Factbus-Placing") === "replace";
  if (replacing) list.replaceChildren();
  list.insertAdjacentHTML("afterbegin", html);
  if (!list.firstElementChild) return;
  list.parentElement.querySelector(".empty")?.remove();
  const surplus = all("li", list).slice(MOST_ROWS);
  surplus.forEach((row) => row.remove());
  if (replacing || surplus.length) linkToOlder(list);
}

/** Rows have been dropped, so the next page begins below the last one that is left. */
function linkToOlder(list) {
  const older = new URL(location);
  older.searchParams.set("cursor", Math.max(all("[data-seq]", list).at(-1).dataset.seq - 1, 1));
  const pager = Object.assign(document.createElement("nav"), { className: "pager" });
  pager.append(Object.assign(document.createElement("a"), { className: "button small", href: older, text: "Older" }));
  list.parentElement.replaceChildren(list, pager);
}

/**
 * A page says how it can go stale:
 *   data-refresh         on a part that is replaced, by its id, when it changes
 *   data-watch="TEXT"    on a part that must stay as it was read: when TEXT changes, the reader is told
 *   data-awaits-content  on a placeholder: the page is reloaded once it is gone
 * Any other page only asks whether the server is there.
 */
async function keepFresh() {
  const [away, changed] = ["server-away", "page-changed"].map((id) => document.getElementById(id));
  const canGoStale = document.querySelector("[data-refresh], [data-watch], [data-awaits-content]");
  for (let took = 0; ; ) {
    // A page that is slow to make is asked for less often.
    await sleep(Math.max(REFRESH_MS, 5 * took));
    if (document.hidden) continue;
    const began = performance.now();
    const page = await load(canGoStale ? location.href : "/console/alive", AbortSignal.timeout(PATIENCE_MS));
    took = page ? performance.now() - began : 0;
    away.hidden = Boolean(page);
    changed.hidden = !page || !canGoStale || (page.ok && catchUp(new DOMParser().parseFromString(page.html, "text/html")));
  }
}

/** Take what can safely be taken from a fresh copy of the page. Returns whether the page is then up to date. */
function catchUp(fresh) {
  const waiting = "[data-awaits-content]";
  if (document.querySelector(waiting) && !fresh.querySelector(waiting)) location.reload();
  const refreshed = all("[data-refresh]").map((part) => refresh(part, fresh.getElementById(part.id)));
  const [watched, latest] = [all("[data-watch]"), all("[data-watch]", fresh)];
  const versions = (parts) => parts.map((part) => part.dataset.watch).join("\n");
  if (versions(watched) !== versions(latest)) return false;
  watched.forEach((part, index) => updateTimes(part, latest[index]));
  return refreshed.every(Boolean);
}

function refresh(part, next) {
  if (!next) return false;
  if (substance(part) === substance(next)) return updateTimes(part, next), true;
  const selection = getSelection();
  if (!selection.isCollapsed && selection.containsNode(part, true)) return false;
  const focused = part.contains(document.activeElement) ? document.activeElement : undefined;
  const refocused = focused && all(CONTROLS, next).find((control) => purposeOf(control) === purposeOf(focused));
  if (focused && !refocused) return false;
  const replaced = unlessItMovesAControl(() => part.replaceWith(next), () => next.replaceWith(part));
  (replaced ? refocused : focused)?.focus({ preventScroll: true });
  return replaced;
}

/** A part's markup, without what differs each time that it is made. */
function substance(part) {
  const copy = part.cloneNode(true);
  all("time, [name=nonce]", copy).forEach((each) => each.replaceWith(each.dateTime ?? ""));
  return copy.outerHTML;
}

function updateTimes(part, next) {
  const texts = new Map(all("time", next).map((time) => [time.dateTime + time.title, time.textContent]));
  for (const time of all("time[title]", part)) {
    const [before, after] = [time.textContent, texts.get(time.dateTime + time.title)];
    if (after && after !== before) unlessItMovesAControl(() => (time.textContent = after), () => (time.textContent = before));
  }
}

/** Make a change, and undo it before it is drawn if a click would then do something else. Returns whether it stands. */
function unlessItMovesAControl(change, undo) {
  const aimedAt = () => purposeOf(pointer && document.elementFromPoint(pointer.x, pointer.y)?.closest(CONTROLS));
  const before = aimedAt();
  change();
  if (aimedAt() === before && !pointer?.buttons) return true;
  undo();
  return false;
}

function purposeOf(control) {
  if (!control) return "";
  const hidden = control.form ? all("[type=hidden]:not([name=nonce])", control.form) : [];
  const sent = [control, ...hidden].flatMap((field) => [field.name, field.value]);
  return [control.getAttribute("href") ?? control.form?.getAttribute("action"), ...sent].join();
}

/** Pointing at a node, or tabbing to it, dims whatever it does not touch. */
function traceAccesses(graph) {
  const trace = (name) => {
    const lines = all("[data-ends]", graph).filter((line) => line.dataset.ends.split(" ").includes(name));
    const touched = new Set(lines.flatMap((line) => line.dataset.ends.split(" ")));
    for (const part of all("[data-ends], [data-node]", graph)) {
      part.classList.toggle("dim", Boolean(name) && !lines.includes(part) && !touched.has(part.dataset.node));
    }
  };
  for (const type of ["pointerover", "focusin"]) {
    graph.addEventListener(type, (event) => trace(event.target.closest("[data-node]")?.dataset.node));
  }
  for (const type of ["pointerleave", "focusout"]) graph.addEventListener(type, () => trace());
}

all("[data-feed]").forEach(followEvents);
all(".graph").forEach(traceAccesses);
if (main) keepFresh();
