// Draws each chart from the plot in its `data-plot`, which src/report/html/chart.rs describes.
"use strict";

const FABRICS = document.body.dataset.fabrics.split(",");
// The colours of the built-in fabrics, in the order of FABRICS: cool for the flit fabrics and warm for Ethernet.
const FABRIC_COLOURS = ["#1f5fbf", "#62aee8", "#2f9e6e", "#d9480f", "#f0a11a", "#a63a8c"];
// The colours of any other series, such as variants.
const OTHER_COLOURS = [
  "#364152", "#12a5b0", "#8c6d31", "#7b61d9", "#e2648f", "#7f9c1f",
  "#9aa5b1", "#b3261e", "#0b6e4f", "#c9a227", "#5c7cfa", "#d97757",
];
// The colours of the parts of a stacked bar.
const PART_COLOURS = ["#3d5a80", "#ee9b4b", "#e9c46a", "#5fb0a5", "#c8553d", "#9a86c4", "#cfd6de", "#6b7480"];
const LABEL_COLOUR = "#5b6675";
const GRID_LINE_COLOUR = "#e8ebef";

const threeDigits = (value) => String(Number(value.toPrecision(3)));
// Writes a value in the largest of `units` that suits it. Each unit is `base` times the one before it.
const scaled = (value, base, units) => {
  const power = Math.max(0, Math.min(units.length - 1, Math.floor(Math.log(Math.abs(value) || 1) / Math.log(base) + 1e-9)));
  return `${threeDigits(value / base ** power)} ${units[power]}`;
};
const withSuffix = (value) => scaled(value, 1000, ["", "k", "M", "B"]).replace(" ", "");
const FORMATS = {
  ns: (value) => (value ? scaled(value, 1000, ["ns", "us", "ms", "s"]) : "0"),
  gbps: (value) => (value ? scaled(value, 1000, ["Gb/s", "Tb/s", "Pb/s"]) : "0"),
  bytes: (value) => scaled(value, 1024, ["B", "KiB", "MiB", "GiB", "TiB"]),
  count: (value) => String(Number(value.toPrecision(6))),
  share: (value) => `${threeDigits(100 * value)}%`,
  ratio: (value) => `${value.toFixed(2)}x`,
  number: withSuffix,
  memory: (value) => (value ? `${threeDigits(value / 2 ** 30)} GiB` : "0"),
  usd: (value) => `$${withSuffix(value)}`,
  watts: (value) => (value ? scaled(value, 1000, ["W", "kW", "MW", "GW"]) : "0"),
};
const format = (unit) => (value) => (typeof value === "number" ? FORMATS[unit](value) : "-");
const escaped = echarts.format.encodeHTML;

function colours(names) {
  let others = 0;
  return names.map((name) => FABRIC_COLOURS[FABRICS.indexOf(name)] ?? OTHER_COLOURS[others++ % OTHER_COLOURS.length]);
}

function axis({ name = "", unit, is_log = false, ticks = [] }, narrow) {
  const common = {
    name, nameLocation: "middle", nameGap: 26, nameTextStyle: { color: LABEL_COLOUR },
    axisLine: { lineStyle: { color: "#b8c0ca" } }, splitLine: { lineStyle: { color: GRID_LINE_COLOUR } },
  };
  const axisLabel = { color: LABEL_COLOUR, hideOverlap: true };
  const type = is_log ? "log" : "value";
  if (ticks.length) {
    const customValues = ticks.map(([position]) => position);
    // A logarithmic axis hands back positions that are slightly off.
    const nearest = (value) => ticks.reduce((best, tick) => (Math.abs(tick[0] - value) < Math.abs(best[0] - value) ? tick : best))[1];
    return { ...common, type, splitLine: { show: false }, axisTick: { customValues }, axisLabel: { ...axisLabel, customValues, formatter: nearest } };
  }
  return { ...common, type, logBase: unit === "bytes" ? 32 : 10, splitNumber: narrow ? 3 : 5, axisLabel: { ...axisLabel, formatter: format(unit) } };
}

// Puts the name of a y axis above it.
const NAME_ON_TOP = { nameLocation: "end", nameGap: 14, nameTextStyle: { color: LABEL_COLOUR, align: "left" } };
const GRID = { left: 4, right: 16, top: 14, bottom: 6, outerBoundsMode: "same", outerBoundsContain: "all" };

// `bars`, `lines`, `dots` and `heat` each return ECharts' options for one kind of plot, with its `height` and its `legend`.
function bars({ unit, labels, series }, narrow, width) {
  const isSingleSeries = series.length === 1;
  const palette = colours(labels);
  const used = series.map((entry, index) => ({ ...entry, colour: PART_COLOURS[index] })).filter((entry) => isSingleSeries || entry.data.some((value) => value > 0));
  const totals = labels.map((_, row) => used.reduce((total, { data }) => total + data[row], 0));
  const longest = unit === "share" ? 1 : Math.max(...totals);
  // A label takes at most a third of the width, and breaks into lines. A character is about 7 pixels wide.
  const longestLabel = 7 * Math.max(...labels.map((label) => label.length));
  const labelWidth = Math.min(longestLabel, width / 3);
  const labelLines = longestLabel > labelWidth ? Math.ceil((1.2 * longestLabel) / labelWidth) : 1;
  // A part is labelled with its share of its bar, or with its size if it is memory.
  const partLabel = ({ value, dataIndex }) => {
    const percent = (100 * value) / (unit === "share" ? 1 : totals[dataIndex]);
    const text = unit === "memory" ? format(unit)(value) : `${percent > 98 ? threeDigits(percent) : Math.round(percent)}%`;
    return (value / longest) * (width - labelWidth - 72) >= 7 * text.length + 10 ? text : "";
  };
  // The axis of memory ends at the largest capacity, and counts in powers of two.
  const memoryScale = { max: longest, interval: 2 ** Math.ceil(Math.log2(longest / (narrow ? 2 : 8))) };
  const hasTotals = !isSingleSeries && unit !== "share";
  const totalLabels = {
    type: "bar", stack: "all", data: totals.map(() => 0), silent: true, tooltip: { show: false },
    label: { show: true, position: "right", formatter: ({ dataIndex }) => (totals[dataIndex] ? format(unit)(totals[dataIndex]) : "") },
  };
  return {
    height: 50 + (16 + 14 * labelLines) * labels.length,
    legend: isSingleSeries ? [] : used,
    grid: { ...GRID, right: isSingleSeries || hasTotals ? 72 : 16 },
    tooltip: { trigger: "axis", axisPointer: { type: "shadow" }, valueFormatter: format(unit), confine: true },
    xAxis: { ...axis({ unit }, narrow), ...{ share: { max: 1 }, memory: memoryScale }[unit] },
    yAxis: {
      type: "category", data: labels, inverse: true, axisTick: { show: false }, axisLine: { show: false },
      axisLabel: { color: "#1b2430", interval: 0, lineHeight: 14, width: labelLines > 1 ? labelWidth : null, overflow: labelLines > 1 ? "break" : "none" },
    },
    series: used.map(({ name, data, colour }) => ({
      type: "bar", name, stack: "all", barWidth: 20, color: colour,
      data: isSingleSeries ? data.map((value, index) => ({ value, itemStyle: { color: palette[index] } })) : data,
      label: isSingleSeries
        ? { show: true, position: "right", formatter: ({ value }) => format(unit)(value) }
        : { show: true, fontSize: 11, formatter: partLabel },
    })).concat(hasTotals ? [totalLabels] : []),
  };
}

// Draws a dashed line at each mark of the two axes.
function markLine(x, y, xLabelPosition) {
  const label = (name, position) => ({ formatter: () => name, position, color: "#b3261e" });
  const data = [
    ...x.marks.map(([at, name]) => ({ xAxis: at, label: label(name, xLabelPosition) })),
    ...y.marks.map(([at, name]) => ({ yAxis: at, label: label(name, "insideEndBottom") })),
  ];
  return data.length ? { silent: true, symbol: "none", lineStyle: { color: "#b3261e", type: "dashed" }, data } : undefined;
}

function lines({ x, y, series, has_dots }, narrow) {
  const palette = colours(series.map((entry) => entry.name));
  const range = ({ is_log }) => (is_log ? { min: "dataMin", max: "dataMax" } : { scale: true });
  return {
    height: narrow ? 250 : 290,
    legend: series.length > 1 ? series.map(({ name }, index) => ({ name, colour: palette[index] })) : [],
    grid: { ...GRID, top: y.name ? 32 : 14 },
    tooltip: {
      trigger: "axis", confine: true,
      formatter: (points) => points.map(({ marker, seriesName, value }) => `${marker}${escaped(seriesName)} at ${format(x.unit)(value[0])}: <b>${format(y.unit)(value[1])}</b>`).join("<br>"),
    },
    xAxis: { ...axis(x, narrow), ...range(x) },
    yAxis: { ...axis(y, narrow), ...NAME_ON_TOP, ...(y.unit === "ratio" ? { min: 1 } : {}) },
    series: series.map(({ name, data }, index) => ({
      type: "line", name, data, color: palette[index], showSymbol: has_dots, symbol: "circle", symbolSize: 6,
      markLine: index === 0 ? markLine(x, y, "insideStartTop") : undefined,
    })),
  };
}

function dots({ x, y, series, are_joined }, narrow) {
  const palette = colours(series.map((entry) => entry.name));
  // Leaves room beyond the first and the last tick, so that no dot lies on the other axis.
  const padded = ({ ticks, is_log }) => {
    const ends = [...ticks.map(([position]) => position), ...series.flatMap(({ data }) => data.map((dot) => dot.x))];
    const min = ends.reduce((a, b) => Math.min(a, b));
    const max = ends.reduce((a, b) => Math.max(a, b));
    const margin = is_log ? (max / min) ** 0.04 : 0.04 * (max - min) || 1;
    return is_log ? { min: min / margin, max: max * margin } : { min: min - margin, max: max + margin };
  };
  const describe = ({ marker, seriesName, data: { note, value } }) => {
    const title = series.length > 1 && seriesName !== note ? `${seriesName}, ${note}` : note;
    const across = x.ticks.length ? "" : ` at ${format(x.unit)(value[0])}`;
    return `${marker}${escaped(title)}: <b>${format(y.unit)(value[1])}</b>${across}`;
  };
  const ring = (colour) => ({ symbolSize: 15, itemStyle: { color: "#fff", borderColor: colour, borderWidth: 3 } });
  return {
    height: (narrow ? 260 : 310) + (y.name ? 50 : 0),
    // A series without dots is there only so that the others have the same colours in every chart.
    legend: series.length > 1 ? series.map(({ name, data }, index) => ({ name, data, colour: palette[index] })).filter(({ data }) => data.length) : [],
    grid: { ...GRID, top: y.name ? 18 : 28, right: x.ticks.length ? 16 : 40 },
    tooltip: { trigger: "item", confine: true, formatter: describe },
    xAxis: { ...axis(x, narrow), ...(x.ticks.length ? padded(x) : {}) },
    yAxis: { ...axis(y, narrow), ...NAME_ON_TOP, nameGap: 26, axisLine: { show: false, onZero: false }, axisTick: { show: false } },
    series: series.map(({ name, data }, index) => ({
      type: "line", name, color: palette[index], symbol: "circle", symbolSize: are_joined ? 7 : 12, showAllSymbol: true,
      lineStyle: { width: are_joined ? 2 : 0 }, labelLayout: { hideOverlap: true }, markLine: index === 0 ? markLine(x, y, "end") : undefined,
      data: data.map((dot) => ({
        value: [dot.x, dot.y], note: dot.note, ...(dot.is_ringed ? ring(palette[index]) : {}),
        label: { show: dot.label !== "", formatter: () => dot.label, color: "#1b2430", fontSize: 11, fontWeight: dot.is_ringed ? "bold" : "normal" },
      })),
    })),
  };
}

function heat({ unit, x, columns, series }, narrow) {
  const isRanking = unit === "ratio";
  const data = series.flatMap((row, y) => row.data.map((value, column) => [column, y, value])).filter((cell) => cell[2] !== null);
  const scale = isRanking
    ? { min: 1, max: 1.5, show: false, inRange: { color: ["#8fd0ae", "#e9f3d9", "#fbe9c6", "#f6c9a0", "#eea283"] } }
    : { min: 0, max: 1, text: ["100%", "0"], inRange: { color: ["#f2f6fb", "#9dc3ea", "#1f5fbf", "#14213d"] } };
  const rowHeight = isRanking ? 38 : Math.max(4, Math.min(20, 220 / series.length));
  const plain = { type: "category", axisTick: { show: false }, axisLine: { show: false } };
  return {
    height: (isRanking ? 60 : 90) + rowHeight * series.length,
    legend: [],
    grid: { ...GRID, right: 4, bottom: isRanking ? 6 : 34 },
    tooltip: { confine: true, formatter: ({ value: [column, y, value] }) => `${escaped(`${x} ${columns[column]}, ${series[y].name}`)}: <b>${format(unit)(value)}</b>` },
    visualMap: { ...scale, orient: "horizontal", left: "center", bottom: 0, itemWidth: 10, textStyle: { color: LABEL_COLOUR } },
    xAxis: {
      ...plain, data: columns, name: x, nameLocation: "middle", nameGap: 24, nameTextStyle: { color: LABEL_COLOUR }, position: isRanking ? "top" : "bottom",
      axisLabel: isRanking ? { color: "#1b2430", interval: 0, fontSize: 11, rotate: narrow || columns.length > 6 ? 45 : 0 } : { color: LABEL_COLOUR },
    },
    yAxis: { ...plain, data: series.map((row) => row.name), inverse: true, axisLabel: { color: LABEL_COLOUR, fontSize: 11, width: narrow ? 96 : 104, lineHeight: 13, overflow: "break" } },
    series: [{
      type: "heatmap", data, progressive: 0, itemStyle: { borderColor: "#fff", borderWidth: isRanking ? 2 : 0.5 },
      label: { show: isRanking, color: "#1b2430", fontSize: narrow ? 11 : 13, formatter: ({ value }) => value[2].toFixed(2) },
    }],
  };
}

// Builds the legend in HTML, which wraps to any width. A legend that ECharts draws does not.
function legend(entries, chart) {
  const container = Object.assign(document.createElement("div"), { className: "legend" });
  for (const { name, colour } of entries) {
    const button = document.createElement("button");
    const swatch = document.createElement("i");
    swatch.style.background = colour;
    button.append(swatch, name);
    button.onclick = () => {
      button.setAttribute("aria-pressed", button.getAttribute("aria-pressed") === "false");
      chart.dispatchAction({ type: "legendToggleSelect", name });
    };
    container.append(button);
  }
  return container;
}

for (const element of document.querySelectorAll(".chart")) {
  const plot = JSON.parse(element.dataset.plot);
  const options = () => ({ bars, lines, dots, heat })[plot.kind](plot, element.clientWidth < 420, element.clientWidth);
  element.style.height = `${options().height}px`;
  const chart = echarts.init(element, null, { renderer: "svg" });
  const draw = () => {
    element.style.height = `${options().height}px`;
    chart.resize();
    chart.setOption({ ...options(), height: undefined, legend: { show: false }, animation: false, textStyle: { fontFamily: getComputedStyle(element).fontFamily } });
  };
  element.previousElementSibling.append(legend(options().legend, chart));
  draw();
  new ResizeObserver(draw).observe(element);
}
