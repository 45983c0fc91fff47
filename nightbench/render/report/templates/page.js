// The filter, the range and the list of changes. The address holds all of the page's state,
// as in #series-ID?filter=parse&range=90d&run=ID, since a sandboxed page has no storage.

const FRESH_HOURS = 48;
const CHANGES_AT_FIRST = 5;
const MORE_CHANGES = 100;

class Page {
  constructor(form) {
    this.form = form;
    this.defaults = this.choices();
    this.rows = new Map(
      [...document.querySelectorAll(".series")].map((element) => [
        element.id,
        new SeriesRow(element, this),
      ]),
    );
    this.changes = [...this.rows.values()]
      .flatMap((row) => row.changes)
      .sort((a, b) => a.rank - b.rank);
    // Only the rows near the screen are drawn, which keeps thousands of them quick.
    this.observer = new IntersectionObserver((entries) => this.drawNear(entries), {
      rootMargin: "100%",
    });
    form.addEventListener("input", () => this.onChoice());
    form.addEventListener(
      "keydown",
      (event) => event.key === "Enter" && event.target.matches("input") && event.preventDefault(),
    );
    document.addEventListener(
      "toggle",
      ({ target }) => target.open && this.rows.get(target.id)?.drawChart(),
      true,
    );
    document.addEventListener("click", (event) => this.onLink(event));
    window.addEventListener("hashchange", () => this.readAddress());
    this.readAddress();
  }

  choices() {
    return Object.fromEntries(new FormData(this.form));
  }

  choose(choices) {
    for (const [name, value] of Object.entries(choices)) {
      const field = this.form.elements[name];
      if (field.type === "checkbox") field.checked = Boolean(value);
      else field.value = value;
      if (field.selectedIndex < 0) field.value = this.defaults[name];
    }
  }

  isInRange(run) {
    return runs[run].at >= this.since && runs[run].at < this.until;
  }

  // The row stays where it is on the screen, though the lists above it change.
  chooseRange(choices, row) {
    const { top } = row.element.getBoundingClientRect();
    this.choose(choices);
    this.apply();
    this.remember(row);
    window.scrollBy(0, row.element.getBoundingClientRect().top - top);
  }

  onChoice() {
    this.apply();
    const row = this.remembered;
    const isPinned = row?.pinned !== undefined && !row.element.hidden && this.isInRange(row.pinned);
    this.remember(isPinned ? row : null);
  }

  addressOf(row, anchor = row?.element.id ?? "history") {
    const chosen = this.choices();
    const state = {
      ...chosen,
      ...(chosen.range === "dates" ? {} : { from: "", to: "" }),
      view: row && row.view !== "series" ? row.view : "",
      run: runs[row?.pinned]?.id ?? "",
    };
    const changed = Object.entries(state).filter(
      ([name, value]) => value !== (this.defaults[name] ?? ""),
    );
    return `#${anchor}${changed.length ? "?" : ""}${new URLSearchParams(changed)}`;
  }

  remember(row) {
    this.remembered = row;
    history.replaceState(null, "", this.addressOf(row));
  }

  // A link within the page keeps the filter and the range.
  onLink(event) {
    const link = event.target.closest("a[href^='#']");
    if (!link || event.ctrlKey || event.metaKey || event.shiftKey) return;
    event.preventDefault();
    const [anchor, own] = link.hash.slice(1).split("?");
    const [, kept] = this.addressOf(null).split("?");
    const state = new URLSearchParams(
      Object.fromEntries(new URLSearchParams(`${kept ?? ""}&${own ?? ""}`)),
    );
    history.pushState(null, "", `#${anchor}${state.size ? "?" : ""}${state}`);
    this.readAddress();
  }

  async readAddress() {
    const [anchor, query] = location.hash.slice(1).split(/\?(.*)/);
    const state = new URLSearchParams(query);
    const names = [...this.form.elements].map((field) => field.name);
    this.choose(
      Object.fromEntries(names.map((name) => [name, state.get(name) ?? this.defaults[name] ?? ""])),
    );
    const row = this.rows.get(anchor);
    if (row) this.openRow(row, state);
    await this.apply();
    const target = document.getElementById(anchor);
    const fold = target?.parentElement.closest("details");
    if (fold) fold.open = true;
    target?.scrollIntoView();
    // The keyboard goes on from where the link led.
    const control =
      row?.pinned === undefined ? target?.querySelector("summary, a, input") : row.parts.plot;
    control?.focus({ preventScroll: true });
  }

  // What a link leads to is shown, whatever the filter and the range say.
  openRow(row, state) {
    const hasView = row.series.family !== null && ["variants", "ratio"].includes(state.get("view"));
    row.view = hasView ? state.get("view") : "series";
    row.pinned = runNumbers.get(state.get("run"));
    this.readChoices();
    if (!this.matches(row)) this.choose({ filter: "", status: "", workload: "" });
    if (row.pinned !== undefined && !this.isInRange(row.pinned)) this.choose({ range: "all" });
    row.element.open = true;
    this.remember(row);
  }

  readChoices() {
    const { filter, status, workload, range, from, to, even } = this.choices();
    const words = filter.toLowerCase().split(/\s+/);
    this.matches = (row) =>
      (!status || row.statuses.includes(status)) &&
      (!workload || row.workload === workload) &&
      words.every((word) => row.text.includes(word));
    const { since } = this.form.elements.range.selectedOptions[0].dataset;
    this.since = range === "dates" && from ? Date.parse(from) : Number(since ?? -Infinity);
    this.until = range === "dates" && to ? Date.parse(to) + DAY_MS : Infinity;
    this.isEven = Boolean(even);
    this.form.querySelector(".dates").hidden = range !== "dates";
  }

  // Return a promise that the open charts are drawn.
  apply() {
    this.readChoices();
    this.observer.disconnect();
    const drawings = [];
    let shown = 0;
    for (const row of this.rows.values()) {
      row.element.hidden = !this.matches(row);
      if (row.element.hidden) continue;
      shown += 1;
      this.observer.observe(row.element);
      if (row.element.open) drawings.push(row.drawChart());
    }
    const [part, all] = [shown, this.rows.size].map((number) => number.toLocaleString("en-US"));
    document.getElementById("count").textContent =
      part === all ? `${all} series` : `${part} of ${all} series`;
    const changes = this.changes.filter(
      ({ row, run }) => !row.element.hidden && this.isInRange(run),
    );
    for (const column of document.querySelectorAll("[data-kinds]")) {
      const kinds = column.dataset.kinds.split(" ");
      listChanges(
        column,
        changes.filter((change) => kinds.includes(change.kind)),
      );
    }
    return Promise.all(drawings);
  }

  drawNear(entries) {
    for (const { target } of entries.filter((entry) => entry.isIntersecting)) {
      this.observer.unobserve(target);
      this.rows.get(target.id).drawSparkline();
    }
  }
}

// `changes` are in the order of their size. Those that began in one run share a line.
function listChanges(column, changes) {
  const groups = [...Map.groupBy(changes, (change) => change.run).values()];
  const [list, more] = [column.querySelector("ol"), column.querySelector("button")];
  column.querySelector("h3 span").textContent = changes.length
    ? counted(changes.length, "change")
    : "none";
  function extend(number) {
    list.append(...groups.splice(0, number).map(changeLine));
    more.hidden = !groups.length;
    more.textContent = `Show ${groups.slice(0, MORE_CHANGES).flat().length} more`;
  }
  list.replaceChildren();
  extend(CHANGES_AT_FIRST);
  more.onclick = () => extend(MORE_CHANGES);
}

// The words are copied from the series' own list, so the two cannot differ.
function changeLine([first, ...others]) {
  const copy = (change, selector) => change.item.querySelector(selector)?.cloneNode(true);
  const named = (change) => [
    html(
      "a",
      { class: "changed", href: change.item.querySelector("time a").hash },
      change.row.name.querySelector(".label").textContent,
    ),
    copy(change, ".size"),
  ];
  const when = html(
    "p",
    { class: "quiet" },
    formatDay(runs[first.run].time),
    " · ",
    copy(first, ".commits"),
  );
  const line = html("li", {}, ...named(first), when, copy(first, ".cause"));
  if (others.length) {
    const fold = html(
      "details",
      { class: "members" },
      html("summary", {}, `and ${others.length} more series in that run`),
    );
    const member = (change) => html("li", {}, ...named(change), copy(change, ".cause"));
    const addOthers = () => fold.append(html("ul", {}, ...others.map(member)));
    fold.addEventListener("toggle", addOthers, { once: true });
    line.append(fold);
  }
  return line;
}

// A page that is no longer being written must not pass for last night's.
function markIfStale(time) {
  const hours = time ? (24 * (Date.now() - Date.parse(time.dateTime))) / DAY_MS : 0;
  if (hours < FRESH_HOURS) return;
  time.classList.add("stale");
  time.append(`, ${counted(Math.floor(hours / 24), "day")} ago`);
}

document.body.classList.add("scripted");
markIfStale(document.getElementById("last-run"));
const filters = document.getElementById("filters");
if (filters) new Page(filters);
