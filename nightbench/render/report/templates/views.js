// What a series' chart can show: the series, its variants, or their ratios to it.
// Each view returns the chart's lines and axis, its legend, and the words for one run.

const COLOURS = 7;
const measured = (point) => point.value;
const estimated = (point) => point.estimate;
const legendItem = (style, words) => html("span", {}, html("i", { class: style }), words);

// Return a series' points with the values of its main line: the estimates, as far as they reach.
function mainLine(points) {
  const [first, last] = [points.findIndex(hasEstimate), points.findLastIndex(hasEstimate)];
  const main = points.flatMap((point, index) => {
    if (hasEstimate(point)) return [{ run: point.run, value: point.estimate }];
    return point.inBaseline && (index < first || index > last) ? [point] : [];
  });
  return main.length ? main : points;
}

function seriesView(series, points, marks, failures) {
  const { unit, band } = series;
  const estimates = points.filter(hasEstimate);
  const inside = points.filter((point) => point.inBaseline);
  const outside = points.filter((point) => !point.inBaseline);
  const parts = [...Map.groupBy(estimates, (point) => point.part).values()];
  const rawStyle = estimates.length ? "behind" : "main";
  const lines = [
    ...parts.map((part) => ({ style: "interval", points: part })),
    { style: rawStyle, points: inside, read: measured },
    { style: "outside", points: outside, read: measured },
    ...parts.map((part) => ({ style: "main estimate", points: part, read: estimated })),
  ];
  // Neither a band nor an interval sets the axis, and a busy machine's values only in part.
  const values = points.map(measured);
  const main = estimates.length ? mainLine(points).map(measured) : values;
  const middle = estimates.length ? [quantile(values, 0.25), quantile(values, 0.75)] : [];
  const needed = [...estimates.map(estimated), ...lastingValues(main), ...middle];
  const y = valueAxis(needed, values, unit);
  const legend = [
    estimates.length && legendItem("main estimate", "estimate from side-by-side ratios"),
    estimates.length && legendItem("interval", "its confidence interval"),
    inside.length && legendItem(rawStyle, "measured"),
    outside.length && legendItem("outside", "other branch, or excluded"),
    band && legendItem("band", "usual range at the baseline"),
    failures.length && legendItem("failure", "failed"),
    parts.length > 1 && html("span", {}, "Separate thick lines were not compared with each other."),
  ];

  function describe(run) {
    const point = points.find((point) => point.run === run);
    if (!point) return ["failed"];
    const [value, estimate, low, high] = [point.value, point.estimate, point.low, point.high].map(
      (number) => formatQuantity(number, unit),
    );
    const interval = low === high ? "" : ` (between ${low} and ${high})`;
    return [
      `measured ${value}${point.inBaseline ? "" : ", not in the baseline"}`,
      hasEstimate(point) && `estimated ${estimate}${interval}`,
    ].filter(Boolean);
  }
  return { lines, y, marks, failures, band, legend, describe, title: series.axisTitle };
}

// Variants on other interpreters or testbeds have runs of their own. A point is compared with
// the same run, or else with a run of the same commit, or else, if it has no commit, of the same day.
function ratiosTo(reference, points) {
  const keysOf = ({ run }) => [`run ${run}`, runs[run].commit ?? `day ${isoDay(runs[run].time)}`];
  const known = Map.groupBy(
    reference.flatMap((point) => keysOf(point).map((key) => [key, point])),
    ([key]) => key,
  );
  return points.flatMap((point) => {
    const candidates =
      keysOf(point)
        .map((key) => known.get(key))
        .find(Boolean) ?? [];
    const apart = (other) => Math.abs(runs[other.run].time - runs[point.run].time);
    const [match] = candidates.map(([, other]) => other).sort((a, b) => apart(a) - apart(b));
    const value = point.value / match?.value;
    return Number.isFinite(value) ? [{ run: point.run, value, against: match.run }] : [];
  });
}

// `members` are { series, points, ratios, colour }, with their values in the first one's unit.
function variantsView(members, showsRatios) {
  const unit = showsRatios ? "×" : members[0].series.unit;
  // The first variant's ratio is always 1, so it is drawn only as far as the others have one.
  const compared = new Set(
    members.slice(1).flatMap(({ ratios }) => ratios.map((ratio) => ratio.against)),
  );
  const lines = members.map(({ points, ratios, colour }, place) => ({
    style: `variant colour-${colour}`,
    points: showsRatios ? ratios.filter(({ run }) => place || compared.has(run)) : points,
    read: measured,
  }));
  const values = lines.map((line) => line.points.map(measured));
  const y = valueAxis(values.flatMap(lastingValues), values.flat(), unit);

  function describe(run) {
    // The variants' own runs of one commit are told together.
    const ratios = members.flatMap((member) => member.ratios);
    const reference = ratios.find((ratio) => ratio.run === run)?.against;
    return members.flatMap(({ series, points, ratios }, place) => {
      const ratio =
        ratios.find((ratio) => ratio.run === run) ??
        ratios.find((ratio) => ratio.against === reference);
      const point = points.find((point) => point.run === (ratio?.run ?? run));
      const times = place && ratio ? ` (${formatRatio(ratio.value)})` : "";
      return point
        ? [`${series.variant}: ${formatQuantity(point.value, members[0].series.unit)}${times}`]
        : [];
    });
  }
  const { axisTitle, variant } = members[0].series;
  const title = showsRatios ? `divided by ${variant}, where both ran` : `measured ${axisTitle}`;
  return { lines, y, legend: [], describe, title };
}

// The table is the legend of the variants' chart. Its boxes choose the lines that are drawn.
function variantsTable(members, hidden) {
  const [own] = members;
  const rows = members.map(({ series, points, ratios, colour }) => {
    const box = html("input", {
      type: "checkbox",
      value: series.anchor,
      "aria-label": `Draw ${series.variant}`,
    });
    Object.assign(box, { checked: !hidden.has(series.anchor), disabled: series === own.series });
    const name =
      series === own.series
        ? series.variant
        : html("a", { href: `#${series.anchor}` }, series.variant);
    const ratio = ratios.length
      ? [
          formatRatio(quantile(ratios.map(measured), 0.5)),
          `median of ${counted(ratios.length, "run")}`,
        ]
      : ["", "no run or commit in common"];
    const [times, basis] = series === own.series ? ["1×", "this series"] : ratio;
    return html(
      "tr",
      {},
      html("td", {}, html("div", {}, box, html("i", { class: `variant colour-${colour}` }), name)),
      html(
        "td",
        { class: "number" },
        points.length ? formatQuantity(points.at(-1).value, own.series.unit) : "",
      ),
      html("td", { class: "number" }, html("b", {}, times)),
      html("td", { class: "quiet" }, basis),
    );
  });
  const heads = [
    html("th", {}, "Variant"),
    ...["Last run", "Ratio"].map((text) => html("th", { class: "number" }, text)),
  ];
  return html("table", { class: "variants" }, html("tr", {}, ...heads, html("th")), ...rows);
}
