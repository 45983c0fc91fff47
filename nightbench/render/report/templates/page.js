// The page is whole without this script, which adds the filter and the values under the pointer.
"use strict";

const HOUR_MS = 3600 * 1000;
const FRESH_HOURS = 48;
const filters = document.getElementById("filters");
const runNames = JSON.parse(document.getElementById("run-names").textContent);
const rows = [...document.querySelectorAll(".series")].map((element) => {
  const { status, also, workload, words } = element.dataset;
  const text = `${element.querySelector(".name").textContent} ${workload} ${words}`;
  return { element, statuses: [status, ...also.split(" ")], workload, text: text.toLowerCase() };
});

function applyFilters() {
  const { words, status, workload } = Object.fromEntries(new FormData(filters));
  const wanted = words.toLowerCase().split(/\s+/);
  let shown = 0;
  for (const row of rows) {
    const matches =
      (!status || row.statuses.includes(status)) &&
      (!workload || row.workload === workload) &&
      wanted.every((word) => row.text.includes(word));
    row.element.hidden = !matches;
    shown += matches;
  }
  const part = shown === rows.length ? "" : `${shown} of `;
  document.getElementById("count").textContent = `${part}${rows.length} series`;
}

function reveal(hash) {
  const target = document.getElementById(hash.slice(1));
  const fold = target?.parentElement.closest("details");
  if (fold) fold.open = true;
  if (!target?.matches(".series")) return;
  if (target.hidden) {
    filters.reset();
    applyFilters();
  }
  target.open = true;
  target.scrollIntoView();
}

// A plot has one slot of equal width for each run. `choose` picks one, given their number.
function showSlot(plot, choose) {
  const values = plot.dataset.values.split("\t");
  const slot = Math.max(0, Math.min(values.length - 1, choose(values.length)));
  const svg = plot.firstElementChild;
  const cursor =
    svg.querySelector(".cursor") ??
    svg.appendChild(document.createElementNS(svg.namespaceURI, "line"));
  const x = `${(100 * (slot + 0.5)) / values.length}%`;
  for (const [name, value] of Object.entries({ class: "cursor", x1: x, x2: x, y2: "100%" })) {
    cursor.setAttribute(name, value);
  }
  plot.dataset.slot = slot;
  const caption = plot.lastElementChild;
  caption.setAttribute("aria-live", "polite");
  const [time, revision, address] = runNames[plot.dataset.runs.split(" ")[slot]];
  const [value, commit] = ["b", address ? "a" : "span"].map((tag) => document.createElement(tag));
  value.textContent = values[slot];
  commit.textContent = revision;
  if (address) commit.href = address;
  caption.replaceChildren(value, ` · ${time}${revision && " · "}`, commit);
}

function followPointer(event) {
  const plot = event.target.closest?.(".plot");
  if (!plot || event.target.closest("figcaption")) return;
  const box = plot.firstElementChild.getBoundingClientRect();
  showSlot(plot, (slots) => Math.floor((slots * (event.clientX - box.left)) / box.width));
}

function followArrows(event) {
  const step = { ArrowLeft: -1, ArrowRight: 1, Home: -Infinity, End: Infinity }[event.key];
  if (!step || !event.target.matches(".plot")) return;
  event.preventDefault();
  showSlot(event.target, (slots) => Number(event.target.dataset.slot ?? slots) + step);
}

// A page that is no longer being written must not pass for last night's.
function markIfStale(time) {
  const hours = time ? (Date.now() - Date.parse(time.dateTime)) / HOUR_MS : 0;
  if (hours < FRESH_HOURS) return;
  time.classList.add("stale");
  time.append(`, ${Math.floor(hours / 24)} days ago`);
}

if (filters) {
  filters.hidden = false;
  filters.addEventListener("input", applyFilters);
  filters.addEventListener("submit", (event) => event.preventDefault());
  window.addEventListener("pageshow", applyFilters);
}
document.addEventListener("pointermove", followPointer);
document.addEventListener("pointerdown", followPointer);
document.addEventListener("keydown", followArrows);
document.addEventListener("click", (event) => {
  const link = event.target.closest("a[href^='#']");
  if (link) reveal(link.hash);
});
window.addEventListener("hashchange", () => reveal(location.hash));
document.body.classList.add("scripted");
reveal(location.hash);
markIfStale(document.getElementById("last-run"));
