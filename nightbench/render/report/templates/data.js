// Reads what packing.py wrote into the page, and formats its numbers and times.

const DAY_MS = 24 * 3600 * 1000;
const MONTHS = "Jan Feb Mar Apr May Jun Jul Aug Sep Oct Nov Dec".split(" ");
const packed = JSON.parse(document.getElementById("data").textContent);
const runs = packed.runs.map(([id, at, time, commit, revision, commitUrl, dagsterUrl]) => ({
  id,
  at,
  time,
  commit,
  revision,
  commitUrl,
  dagsterUrl,
}));
const runNumbers = new Map(runs.map((run, number) => [run.id, number]));

// An array is stored as the first bytes of its numbers, then their second bytes, and so on.
async function unpack(number) {
  const [length, text] = packed.arrays[number];
  const compressed = new Blob([Uint8Array.from(atob(text), (letter) => letter.charCodeAt(0))]);
  const stream = compressed.stream().pipeThrough(new DecompressionStream("deflate"));
  const bytes = new Uint8Array(await new Response(stream).arrayBuffer());
  const whole = new DataView(new ArrayBuffer(8 * length));
  bytes.forEach((byte, at) => whole.setUint8(8 * (at % length) + Math.floor(at / length), byte));
  return Array.from({ length }, (_, index) => whole.getFloat64(8 * index));
}

// A point has a run's number and its measured value, and may have an estimate with an interval.
// No comparison joins the estimates of two parts.
async function readPoints(series) {
  const [numbers, values, inBaseline, estimates, margins, parts] = await Promise.all(
    series.arrays.map(unpack),
  );
  return numbers.map((run, index) => ({
    run,
    value: values[index],
    inBaseline: Boolean(inBaseline[index]),
    estimate: estimates?.[index] ?? NaN,
    low: estimates?.[index] * Math.exp(-margins?.[index]),
    high: estimates?.[index] * Math.exp(margins?.[index]),
    part: parts?.[index],
  }));
}

const hasEstimate = (point) => Number.isFinite(point.estimate);

// The rules are those of formats/units.py, which also supplies the prefixes.
function unitScale(value, unit) {
  const size = Math.abs(value);
  const readsWell = unit !== "s" && unit !== "B" && size >= 1 && size < 999.5;
  if (!unit || !size || readsWell) return [1, unit];
  const scales = packed.scales[unit] ?? [[1, unit]];
  return scales.find(([factor]) => size >= 0.9995 * factor) ?? scales.at(-1);
}

function formatNumber(value, digits = 3) {
  const size = Math.abs(value);
  if (size >= 1e15 || (size && size < 1e-4))
    return Number(value.toPrecision(digits)).toExponential();
  const precision =
    size >= 10 ** (digits - 1)
      ? { maximumFractionDigits: 0 }
      : { maximumSignificantDigits: digits };
  return value.toLocaleString("en-US", { ...precision, roundingMode: "halfEven" });
}

function formatQuantity(value, unit) {
  const [factor, prefixed] = unitScale(value, unit);
  return `${formatNumber(value / factor)} ${prefixed}`.trimEnd();
}

const formatRatio = (ratio) => `${formatNumber(ratio)}×`;
const counted = (number, noun) =>
  `${number.toLocaleString("en-US")} ${noun}${number === 1 ? "" : "s"}`;
const isoDay = (time) => new Date(time).toISOString().slice(0, 10);
const formatClock = (time) => new Date(time).toISOString().slice(11, 16);

function formatDay(time) {
  const date = new Date(time);
  return `${date.getUTCDate()} ${MONTHS[date.getUTCMonth()]} ${date.getUTCFullYear()}`;
}

function quantile(values, share) {
  const sorted = Float64Array.from(values).sort();
  const at = share * (sorted.length - 1);
  return sorted[Math.floor(at)] / 2 + sorted[Math.ceil(at)] / 2;
}

// Children that are strings become text, never markup.
function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...children.filter(Boolean));
  return element;
}

const html = (tag, attributes = {}, ...children) =>
  fill(document.createElement(tag), attributes, children);
const svg = (tag, attributes = {}, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
