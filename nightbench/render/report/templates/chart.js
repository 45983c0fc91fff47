// Draws lines over time as SVG, and finds the point under the pointer. It knows no series.

const MARGIN = { top: 26, right: 10, bottom: 24 };
const CHARACTER_PX = 7;
const DOT_SPACING_PX = 5;
const FEW_POINTS = 20;
const LEAST_PAUSE_PX = 24;

// A line is { style, points, read }, where `read` gives a point's value. Its style names its
// classes in the style sheet: `interval` is filled between two ends, and `outside` has dots alone.
class Chart {
  // `marks` are the changes, the most important first. `failures` are the numbers of runs.
  constructor({ lines, y, isEven, width, height, marks = [], failures = [], band = null }) {
    const plotted = lines.flatMap((line) => line.points.map((point) => point.run));
    const numbers = [...new Set([...plotted, ...failures])].sort((a, b) => a - b);
    this.left = 12 + CHARACTER_PX * Math.max(2, ...y.ticks.map(([, label]) => label.length));
    this.right = width - MARGIN.right;
    this.bottom = height - MARGIN.bottom;
    this.xAxis = (isEven ? evenAxis : timeAxis)(numbers, this.right - this.left);
    Object.assign(this, { lines, numbers, width, yAxis: y, cursors: {} });
    this.element = svg("svg", { width, height, "aria-hidden": true });
    this.drawAxes();
    if (band) this.drawBand(band);
    this.drawMarks(marks.filter((mark) => numbers.includes(mark.run)));
    for (const line of lines) this.drawLine(line);
    for (const run of failures)
      this.add("text", { class: "failure", x: this.x(run), y: this.bottom - 2 }, "✕");
  }

  add(...parts) {
    return this.element.appendChild(svg(...parts));
  }

  across(share) {
    return Number((this.left + 6 + share * (this.right - this.left - 12)).toFixed(1));
  }

  down(share) {
    const within = Math.min(Math.max(share, 0), 1);
    return Number((this.bottom - within * (this.bottom - MARGIN.top)).toFixed(1));
  }

  x(run) {
    return this.across(this.xAxis.share(run));
  }

  y(value) {
    return this.down(this.yAxis.share(value));
  }

  drawAxes() {
    for (const [share, label] of this.yAxis.ticks) {
      const y = this.down(share);
      this.add("line", { class: "grid", x1: this.left, x2: this.right, y1: y, y2: y });
      this.add("text", { class: "y", x: this.left - 6, y }, label);
    }
    this.add("path", { class: "edge", d: `M${this.left} ${this.bottom}H${this.right}` });
    for (const [share, label] of this.xAxis.ticks) {
      const x = this.across(share);
      this.add("path", { class: "edge tick", d: `M${x} ${this.bottom}v4` });
      this.add("text", { class: "x", x: this.centred(x, label), y: this.bottom + 17 }, label);
    }
  }

  // Return where to centre a label so that all of it is inside the chart.
  centred(x, label) {
    const half = (label.length * CHARACTER_PX) / 2 + 4;
    return Math.min(Math.max(x, half), this.width - half);
  }

  drawBand({ since, low, high }) {
    const first = this.numbers.find((number) => number >= since);
    if (first === undefined) return;
    const [x, y] = [this.x(first), this.y(high)];
    this.add("rect", { class: "band", x, y, width: this.right - x, height: this.y(low) - y });
  }

  // Every change has a line. Where their labels would collide, the more important is written.
  drawMarks(marks) {
    const taken = [];
    for (const { run, kind, label } of marks) {
      const x = this.x(run);
      const [centre, half] = [this.centred(x, label), (label.length * CHARACTER_PX) / 2 + 4];
      const hasRoom = taken.every(([other, room]) => Math.abs(other - centre) >= room + half);
      const y1 = MARGIN.top - (hasRoom ? 6 : 0);
      this.add("line", { class: `mark ${kind}`, x1: x, x2: x, y1, y2: this.bottom });
      if (!hasRoom) continue;
      taken.push([centre, half]);
      this.add("text", { class: `mark ${kind}`, x: centre, y: MARGIN.top - 11 }, label);
    }
  }

  // Split points where no run lies for ten times as long as usual.
  stretches(points) {
    const gaps = points.slice(1).map((point, at) => this.x(point.run) - this.x(points[at].run));
    const longest = Math.max(LEAST_PAUSE_PX, 10 * quantile(gaps, 0.5));
    const starts = [0, ...gaps.flatMap((gap, at) => (gap > longest ? [at + 1] : []))];
    return starts.map((start, at) => points.slice(start, starts[at + 1]));
  }

  drawLine({ style, points, read }) {
    if (!points.length) return;
    const places = (some, value = read) =>
      some.map((point) => `${this.x(point.run)} ${this.y(value(point))}`);
    const stretches = this.stretches(points);
    if (style === "interval") {
      const outline = (some) => [
        ...places(some, (point) => point.low),
        ...places(some, (point) => point.high).reverse(),
      ];
      this.add("path", {
        class: style,
        d: stretches.map((some) => `M${outline(some).join(" ")}z`).join(""),
      });
      return;
    }
    const placed = places(points);
    const span = this.x(points.at(-1).run) - this.x(points[0].run);
    const isSparse = points.length < FEW_POINTS || points.length * DOT_SPACING_PX < span;
    if (style !== "outside") {
      const d = stretches.map((some) => `M${places(some).join(" ")}`).join("");
      this.add("path", { class: `line ${style} ${isSparse ? "" : "dense"}`, d });
    }
    const dotted =
      isSparse || style === "outside"
        ? placed
        : places(stretches.filter((some) => some.length < 3).flat());
    if (dotted.length) this.add("path", { class: `dots ${style}`, d: `M${dotted.join("h0M")}h0` });
    const arrows = points.flatMap((point, index) => {
      const share = this.yAxis.share(read(point));
      const side = share > 1 + 1e-9 ? 1 : share < -1e-9 ? -1 : 0;
      return side ? [`M${placed[index]}m0 ${-3 * side}l3.5 ${6 * side}h-7z`] : [];
    });
    if (arrows.length) this.add("path", { class: `off-scale ${style}`, d: arrows.join("") });
  }

  // Return the pointer's place on the chart, in its pixels.
  locate(event) {
    const box = this.element.getBoundingClientRect();
    return [event.clientX - box.left, event.clientY - box.top];
  }

  // Where runs are dense, the pointer's height chooses among those near it, so a spike is easy to hit.
  nearestRun(x, y) {
    const distances = new Map(this.numbers.map((run) => [run, Math.abs(this.x(run) - x) + 8]));
    for (const { points, read } of this.lines.filter((line) => line.read)) {
      for (const point of points) {
        const above = Math.min(Math.abs(this.y(read(point)) - y) / 8, 8);
        const distance = Math.abs(this.x(point.run) - x) + above;
        distances.set(point.run, Math.min(distance, distances.get(point.run)));
      }
    }
    return [...distances].reduce((best, other) => (other[1] < best[1] ? other : best))[0];
  }

  // `name` is that of the cursor: the pointer and the pinned run each have one.
  showCursor(name, run) {
    this.cursors[name]?.remove();
    if (!this.numbers.includes(run)) return;
    const x = this.x(run);
    const rings = this.lines.flatMap(({ points, read }) => {
      const point = read && points.find((point) => point.run === run);
      return point ? [svg("circle", { cx: x, cy: this.y(read(point)), r: 4 })] : [];
    });
    const line = svg("line", { x1: x, x2: x, y1: MARGIN.top, y2: this.bottom });
    this.cursors[name] = this.add("g", { class: name }, line, ...rings);
  }

  showSelection(from, to) {
    this.selection?.remove();
    const box = {
      x: Math.min(from, to),
      width: Math.abs(to - from),
      height: this.bottom - MARGIN.top,
    };
    this.selection = this.add("rect", { class: "selection", y: MARGIN.top, ...box });
  }
}
