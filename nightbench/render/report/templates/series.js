// One series' row: its sparkline, its chart, and the run that is pinned on it.

const LEAST_DRAG_PX = 12;
const HINT = matchMedia("(pointer: coarse)").matches
  ? "Tap a run to pin it."
  : "Click a run, or use ← →, to pin it. Drag to zoom.";
const KEYS = {
  Enter: 0,
  ArrowLeft: -1,
  ArrowRight: 1,
  PageUp: -10,
  PageDown: 10,
  Home: -Infinity,
  End: Infinity,
};

class SeriesRow {
  // `page` has the chosen range and every row, and keeps the address.
  constructor(element, page) {
    const { status, also, workload, words } = element.dataset;
    Object.assign(this, {
      element,
      page,
      workload,
      view: "series",
      pinned: undefined,
      drawings: 0,
    });
    this.series = { anchor: element.id, ...packed.series[element.id] };
    this.statuses = [status, ...also.split(" ")];
    this.name = element.querySelector(".name");
    this.text = `${this.name.textContent} ${workload} ${words}`.toLowerCase();
    this.changes = [...element.querySelectorAll("[data-rank]")].map((item) => {
      const { run, rank, kind, label } = item.dataset;
      return { row: this, item, run: runNumbers.get(run), rank: Number(rank), kind, label };
    });
  }

  async pointsInRange() {
    this.points ??= readPoints(this.series);
    return (await this.points).filter((point) => this.page.isInRange(point.run));
  }

  async drawSparkline() {
    const points = mainLine(await this.pointsInRange());
    const holder = this.element.querySelector(".spark");
    if (!points.length) return holder.replaceChildren();
    const values = points.map(measured);
    const y = valueAxis(lastingValues(values), [], "");
    const x = (this.page.isEven ? evenAxis : timeAxis)(
      points.map((point) => point.run),
      0,
    );
    const places = points.map((point, index) => {
      const height = Math.min(Math.max(y.share(values[index]), 0), 1);
      return `${(100 * x.share(point.run)).toFixed(1)} ${(100 - 100 * height).toFixed(1)}`;
    });
    const line = svg("path", { class: "line main dense", d: `M${places.join(" ")}` });
    const last = svg("path", { class: "dots main", d: `M${places.at(-1)}h0` });
    holder.replaceChildren(
      svg("svg", { viewBox: "0 0 100 100", preserveAspectRatio: "none" }, line, last),
    );
  }

  // This series comes first, and every value is in its unit.
  async variants() {
    const family = packed.families[this.series.family].map((anchor) => this.page.rows.get(anchor));
    const ordered = [this, ...family.filter((row) => row !== this)];
    this.hiddenVariants ??= new Set(ordered.slice(COLOURS).map((row) => row.series.anchor));
    const lists = await Promise.all(
      ordered.map(async (row) => {
        const factor = row.series.unitSize / this.series.unitSize;
        const points = (await row.pointsInRange()).filter((point) => point.inBaseline);
        return points.map(({ run, value }) => ({ run, value: value * factor }));
      }),
    );
    return ordered.map(({ series }, place) => ({
      series,
      points: lists[place],
      ratios: ratiosTo(lists[0], lists[place]),
      colour: place % COLOURS,
    }));
  }

  async drawChart() {
    this.parts ??= this.addFigure();
    const drawing = ++this.drawings;
    const points = await this.pointsInRange();
    const members = this.view === "series" ? null : await this.variants();
    const extent = await this.extent(points);
    const { plot, title, legend, tabs } = this.parts;
    if (drawing !== this.drawings || !plot.clientWidth) return;
    const failures = this.series.failures.filter((run) => this.page.isInRange(run));
    const drawn = members?.filter((member) => !this.hiddenVariants.has(member.series.anchor));
    const view = members
      ? variantsView(drawn, this.view === "ratio")
      : seriesView(this.series, points, this.changes, failures);
    const isEmpty = !view.failures?.length && view.lines.every((line) => !line.points.length);
    const size = { width: plot.clientWidth, height: plot.clientHeight };
    this.chart = isEmpty ? null : new Chart({ ...view, ...size, isEven: this.page.isEven });
    this.describe = view.describe;
    plot.replaceChildren(this.chart?.element ?? html("p", {}, "No run lies in this range."));
    title.replaceChildren(view.title + (view.y.isLogarithmic ? " · log scale" : ""), ...extent);
    const offScale = plot.querySelector(".off-scale") && legendItem("off-scale", "off the scale");
    const focused = legend.querySelector(":focus")?.value;
    legend.replaceChildren(...[...view.legend, offScale].filter(Boolean));
    if (members) legend.append(variantsTable(members, this.hiddenVariants));
    if (focused) legend.querySelector(`[value="${focused}"]`)?.focus();
    for (const tab of tabs.children) tab.ariaPressed = tab.value === this.view;
    this.showPinned();
  }

  // A chart always says how many of the runs it shows.
  async extent(shown) {
    const { length } = await this.points;
    if (shown.length === length) {
      return this.view === "series"
        ? [` · ${length > 1 ? "all " : ""}${counted(length, "run")}`]
        : [];
    }
    const showAll = html("button", { type: "button", class: "link" }, "Show all");
    showAll.addEventListener("click", () => {
      this.page.chooseRange({ range: "all" }, this);
      this.parts.plot.focus();
    });
    return [` · ${shown.length.toLocaleString("en-US")} of ${counted(length, "run")} `, showAll];
  }

  addFigure() {
    const family = packed.families[this.series.family] ?? [];
    const views = family.length
      ? { series: "This series", variants: `${family.length} variants`, ratio: "Ratio" }
      : {};
    const buttons = Object.entries(views).map(([value, words]) =>
      html("button", { type: "button", value }, words),
    );
    const label = `${this.name.textContent} over time. The arrow keys pin a run.`;
    const parts = {
      title: html("p", { class: "chart-title" }),
      tabs: html("div", { class: "tabs" }, ...buttons),
      plot: html("div", { class: "plot", tabindex: 0, role: "application", "aria-label": label }),
      caption: html("figcaption", { "aria-live": "polite" }),
      legend: html("div", { class: "key" }),
    };
    const { title, tabs, plot, caption, legend } = parts;
    this.element
      .querySelector("figure")
      .append(html("div", { class: "chart-head" }, title, tabs), plot, caption, legend);
    for (const button of buttons) {
      button.addEventListener("click", () => {
        this.view = button.value;
        this.page.remember(this);
        this.drawChart();
      });
    }
    legend.addEventListener("change", ({ target }) => {
      this.hiddenVariants[target.checked ? "delete" : "add"](target.value);
      this.drawChart();
    });
    plot.addEventListener("keydown", (event) => this.onKey(event));
    // Browsers limit how often the address may change, so a key that is held changes it once.
    plot.addEventListener("keyup", ({ key }) => key in KEYS && this.page.remember(this));
    for (const type of ["pointerdown", "pointermove", "pointerup", "pointerleave"]) {
      plot.addEventListener(type, (event) => this.chart && this.onPointer(event));
    }
    new ResizeObserver(() => {
      if (this.chart && this.chart.width !== plot.clientWidth) this.drawChart();
    }).observe(plot);
    return parts;
  }

  onKey(event) {
    if (!this.chart || event.altKey || event.ctrlKey || event.metaKey) return;
    const { numbers } = this.chart;
    const at = numbers.indexOf(this.pinned);
    const step = KEYS[event.key];
    if (event.key === "Escape") this.pin(undefined);
    if (step === undefined) return;
    event.preventDefault();
    const next = at < 0 && Number.isFinite(step) ? Infinity : at + step;
    this.pinned = numbers[Math.min(Math.max(next, 0), numbers.length - 1)];
    this.showPinned();
  }

  onPointer(event) {
    const [x, y] = this.chart.locate(event);
    const run = this.chart.nearestRun(x, y);
    const isDragging =
      event.pointerType === "mouse" && Math.abs(x - this.pressedAt) >= LEAST_DRAG_PX;
    if (event.type === "pointerdown" && event.button === 0) {
      this.pressedAt = x;
      this.parts.plot.setPointerCapture(event.pointerId);
    } else if (event.type === "pointermove" && isDragging) {
      this.chart.showSelection(this.pressedAt, x);
    } else if (event.type === "pointerup" && isDragging) {
      const [from, to] = [this.chart.nearestRun(this.pressedAt, y), run]
        .map((end) => isoDay(runs[end].at))
        .sort();
      this.page.chooseRange({ range: "dates", from, to }, this);
    } else if (event.type === "pointerup" && this.pressedAt !== undefined) {
      this.pin(run);
    }
    if (event.type === "pointerup" || event.type === "pointerleave") this.pressedAt = undefined;
    this.showTooltip(event.type === "pointermove" && !isDragging ? run : undefined);
  }

  showTooltip(run) {
    const { plot } = this.parts;
    plot.querySelector(".tooltip")?.remove();
    this.chart.showCursor("pointer", run);
    if (run === undefined) return;
    const { time, revision } = runs[run];
    const lines = this.describe(run).map((words) => html("b", {}, words));
    const tooltip = html(
      "div",
      { class: "tooltip" },
      ...lines,
      [formatDay(time), revision].filter(Boolean).join(" · "),
    );
    plot.append(tooltip);
    const x = this.chart.x(run);
    tooltip.style.left = `${Math.max(0, x > this.chart.width / 2 ? x - tooltip.offsetWidth - 12 : x + 12)}px`;
  }

  pin(run) {
    this.pinned = run;
    this.page.remember(this);
    this.showPinned();
  }

  showPinned() {
    const { caption, plot } = this.parts;
    this.chart?.showCursor("pinned", this.pinned);
    if (!this.chart?.numbers.includes(this.pinned)) {
      return caption.replaceChildren(html("span", { class: "quiet" }, HINT));
    }
    const { id, time, revision, commitUrl, dagsterUrl } = runs[this.pinned];
    const unpin = html("button", { type: "button", class: "link" }, "Unpin");
    unpin.addEventListener("click", () => {
      this.pin(undefined);
      plot.focus();
    });
    const parts = [
      ...this.describe(this.pinned).map((words) => html("b", {}, words)),
      html("span", { title: `Run ${id}` }, `${formatDay(time)}, ${formatClock(time)} UTC`),
      revision &&
        (commitUrl ? html("a", { href: commitUrl }, revision) : html("span", {}, revision)),
      dagsterUrl && html("a", { href: dagsterUrl }, "Run in Dagster"),
      html("a", { href: this.page.addressOf(this) }, "Link to this run"),
      unpin,
    ];
    caption.replaceChildren(...parts.filter(Boolean).flatMap((part) => [part, " "]));
  }
}
