// Every page works without this. It adds live updates, confirmations, copying, and tracing on the access map.

const REFRESH_MS = 3000;
const MOST_ROWS = 500;

const all = (selector, within = document) => [...within.querySelectorAll(selector)];
const sleep = (ms) => new Promise((resolve) => setTimeout(resolve, ms));
const main = document.querySelector("main[data-address]");

if (main) history.replaceState(null, "", main.dataset.address + location.hash);
// On a phone the menu scrolls sideways. `scrollIntoView` would also move where the Tab key starts.
for (const link of all(".sidebar [aria-current]")) link.parentElement.scrollLeft = link.offsetLeft - innerWidth / 3;
document.querySelector("[aria-invalid]")?.focus();

document.addEventListener("submit", (event) => {
  const question = event.target.dataset.confirm;
  if (question && !confirm(question)) event.preventDefault();
});

// A double click would send a decision twice, and show the second one's refusal in place of the first one's outcome.
for (const form of all("form.verdict")) {
  form.addEventListener("submit", () => setTimeout(() => all("button", form).forEach((each) => (each.disabled = true))));
}

for (const button of navigator.clipboard ? all("[data-copy]") : []) {
  button.hidden = false;
  button.addEventListener("click", async () => {
    await navigator.clipboard.writeText(button.previousElementSibling.textContent);
    button.textContent = "Copied";
    await sleep(1500);
    button.textContent = "Copy";
  });
}

/** The answer and its HTML, or nothing if the server is away. A session that has ended leads to the sign-in page. */
async function load(address, signal) {
  try {
    const answer = await fetch(address, { signal });
    if (answer.redirected) location.reload();
    else if (answer.ok) return { headers: answer.headers, html: await answer.text() };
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
    if (news) {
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

async function keepFresh() {
  for (;;) {
    await sleep(REFRESH_MS);
    const page = document.hidden ? undefined : await load(location.href);
    if (!page) continue;
    const fresh = new DOMParser().parseFromString(page.html, "text/html");
    const waiting = "[data-awaits-content]";
    if (document.querySelector(waiting) && !fresh.querySelector(waiting)) return location.reload();
    for (const region of all("[data-refresh]")) {
      const next = fresh.getElementById(region.id);
      const inUse = region.contains(document.activeElement) || !getSelection().isCollapsed;
      if (next && !inUse && !region.isEqualNode(next)) region.replaceWith(next);
    }
  }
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
if (document.querySelector("[data-refresh], [data-awaits-content]")) keepFresh();
