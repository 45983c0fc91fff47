// The axes of a chart over time. Each gives a position from 0 to 1, and its labelled ticks.

// A steady series must look steady, and not have its noise blown up to the chart's height.
const LEAST_SPAN = 0.25;
const LOGARITHMIC_FROM = 20;
const FEWEST_FOR_AN_OUTLIER = 7;
const MOST_VALUE_TICKS = 6;
const LONGEST_AXIS_UNIT = 3;
const TIME_TICK_PX = 84;

const extent = (values) => [
  values.reduce((least, value) => Math.min(least, value), Infinity),
  values.reduce((most, value) => Math.max(most, value), -Infinity),
];

// Return the values that an axis must include: the latest, and all but lone spikes.
function lastingValues(values) {
  if (values.length < FEWEST_FOR_AN_OUTLIER) return values;
  const medianOfThree = (a, b, c) => Math.max(Math.min(a, b), Math.min(Math.max(a, b), c));
  const medians = values
    .slice(2)
    .map((value, at) => medianOfThree(values[at], values[at + 1], value));
  return [...medians, values.at(-1)];
}

// The axis covers all of `needed`, and those of `optional` that lie near them.
function valueAxis(needed, optional, unit) {
  const [least, most] = needed.length ? extent(needed) : [0, 0];
  // The arithmetic is in multiples of `size`, so that no finite value makes it overflow.
  const size = Math.max(Math.abs(least), Math.abs(most), 1e-300);
  const reach = Math.max(most / size - least / size, LEAST_SPAN);
  const isLogarithmic = least > 0 && most / least > LOGARITHMIC_FROM;
  const near = optional.filter((value) =>
    isLogarithmic
      ? value > least / 3 && value / 3 < most
      : value / size >= least / size - reach && value / size <= most / size + reach,
  );
  const ends = extent([least, most, ...near]);
  if (isLogarithmic) return logarithmicAxis(...ends.map(Math.log10), unit);
  if (!least && !most) return linearAxis(-0.2, 1, 1, unit);
  const [low, high] = ends.map((end) => end / size);
  const padding = Math.max((high - low) * 0.08, (LEAST_SPAN - (high - low)) / 2);
  return linearAxis(
    low >= 0 ? Math.max(low - padding, 0) : low - padding,
    high + padding,
    size,
    unit,
  );
}

function linearAxis(low, high, size, unit) {
  const scale = unitScale(size, unit);
  const shownSize = size / scale[0];
  const rough = ((high - low) / MOST_VALUE_TICKS) * shownSize;
  const power = 10 ** Math.floor(Math.log10(rough));
  const step = (power * [1, 2, 5, 10].find((times) => power * times >= rough)) / shownSize;
  const ticks = [];
  for (let count = Math.ceil(low / step); count * step <= high; count++) {
    ticks.push([(count * step - low) / (high - low), tickLabel(count * step * size + 0, scale)]);
  }
  return { share: (value) => (value / size - low) / (high - low), ticks };
}

function logarithmicAxis(least, most, unit) {
  const [low, high] = [least - (most - least) * 0.06, most + (most - least) * 0.06];
  const share = (value) => (value > 0 ? (Math.log10(value) - low) / (high - low) : -1);
  const multiples = high - low < 2.3 ? [1, 2, 5] : high - low < 3.2 ? [1, 3] : [1];
  const ticks = [];
  for (
    let power = Math.floor(low);
    power < high;
    power += Math.ceil((high - low) / MOST_VALUE_TICKS)
  ) {
    for (const value of multiples.map((multiple) => multiple * 10 ** power)) {
      const at = share(value);
      if (at >= 0 && at <= 1) ticks.push([at, tickLabel(value, unitScale(value, unit))]);
    }
  }
  return { share, ticks, isLogarithmic: true };
}

// A long unit stands once, above the chart, but a prefix is never left out.
function tickLabel(value, [factor, unit]) {
  const [shown, amount] = [value / factor, unit.split(/[/ ]/)[0]];
  const isLarge = Math.abs(shown) >= 1e6 && Math.abs(shown) < 1e15;
  const number = isLarge
    ? shown.toLocaleString("en-US", { notation: "compact", maximumSignificantDigits: 3 })
    : formatNumber(shown);
  const hasUnit = amount && (amount.length <= LONGEST_AXIS_UNIT || factor !== 1);
  return hasUnit ? `${number}${amount === "×" ? "" : " "}${amount}` : number;
}

// `numbers` are the runs that the chart shows, in their order.
function timeAxis(numbers, width) {
  const [first, last] = [runs[numbers[0]].at, runs[numbers.at(-1)].at];
  if (first === last) return evenAxis(numbers, width);
  const shareOf = (time) => (time - first) / (last - first);
  const ticks = calendarTicks(first, last, Math.max(2, width / TIME_TICK_PX));
  return {
    share: (number) => shareOf(runs[number].at),
    ticks: ticks.map(([time, label]) => [shareOf(time), label]),
  };
}

function evenAxis(numbers, width) {
  const last = numbers.length - 1;
  const shares = new Map(numbers.map((number, rank) => [number, last ? rank / last : 0.5]));
  const every = Math.ceil(numbers.length / Math.max(2, Math.floor(width / TIME_TICK_PX / 1.3)));
  const labelled = numbers.filter((_, rank) => rank % every === 0);
  return {
    share: (number) => shares.get(number),
    ticks: labelled.map((number) => [shares.get(number), formatDay(runs[number].at)]),
  };
}

// Return at most about `most` round times with their labels: minutes, hours, days, months or years.
function calendarTicks(first, last, most) {
  const rough = (last - first) / most;
  const minutes = [1, 2, 5, 10, 30, 60, 120, 180, 360, 720, 1440, 2880, 5760, 10080, 20160];
  const step = minutes.map((count) => count * 60_000).find((length) => length >= rough);
  const ticks = [];
  if (step) {
    for (let time = Math.ceil(first / step) * step; time <= last; time += step) {
      const date = formatDay(time).replace(/ \d+$/, "");
      const clock = ticks.length ? formatClock(time) : `${date}, ${formatClock(time)}`;
      ticks.push([time, time % DAY_MS ? clock : date]);
    }
  } else {
    const roughMonths = rough / (30.4 * DAY_MS);
    const months =
      [1, 2, 3, 6].find((count) => count >= roughMonths) ?? 12 * Math.ceil(roughMonths / 12);
    const year = new Date(first).getUTCFullYear();
    for (let month = 0; Date.UTC(year, month) <= last; month += months) {
      const time = Date.UTC(year, month);
      if (time >= first)
        ticks.push([
          time,
          formatDay(time)
            .split(" ")
            .slice(months < 12 ? 1 : 2)
            .join(" "),
        ]);
    }
  }
  return ticks.length ? ticks : [[first, `${formatDay(first)}, ${formatClock(first)}`]];
}
