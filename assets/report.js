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
const PART_COLOURS = ["#3d5a80", "#ee9b4b", "#e9c46a", "#5fb0a5", "#c8553d", "#9a86c4", "#cfd6de", "#b3261e"];
const LABEL_COLOUR = "#5b6675";
const GRID_LINE_COLOUR = "#e8ebef";

const threeDigits = (value) => String(Number(value.toPrecision(3)));
// Writes a value in the largest of `units` that suits it. Each unit is `base` times the one before it.
const scaled = (value, base, units) => {
  const power = Math.max(0, Math.min(units.length - 1, Math.floor(Math.log(Math.abs(value) || 1) / Math.log(base) + 1e-9)));
  return `${threeDigits(value / base ** power)} ${units[power]}`;
};
const FORMATS = {
  ns: (value) => (value ? scaled(value, 1000, ["ns", "us", "ms", "s"]) : "0"),
  gbps: (value) => (value ? scaled(value, 1000, ["Gb/s", "Tb/s", "Pb/s"]) : "0"),
  bytes: (value) => scaled(value, 1024, ["B", "KiB", "MiB", "GiB", "TiB"]),
  count: (value) => String(Number(value.toPrecision(6))),
  share: (value) => `${threeDigits(100 * value)}%`,
  ratio: (value) => `${value.toFixed(2)}x`,
};
const format = (unit) => (value) => (typeof value === "number" ? FORMATS[unit](value) : "-");
const escaped = echarts.format.encodeHTML;

function colours(names) {
  let others = 0;
  return names.map((name) => FABRIC_COLOURS[FABRICS.indexOf(name)] ?? OTHER_COLOURS[others++ % OTHER_COLOURS.length]);
}

function axis({ name = "", unit, is_log = false, labels = [] }, narrow) {
  const common = {
    name, nameLocation: "middle", nameGap: 26, nameTextStyle: { color: LABEL_COLOUR },
    axisLine: { lineStyle: { color: "#b8c0ca" } }, splitLine: { lineStyle: { color: GRID_LINE_COLOUR } },
  };
  if (labels.length) return { ...common, type: "category", data: labels, axisLabel: { color: LABEL_COLOUR, hideOverlap: true } };
  const axisLabel = { color: LABEL_COLOUR, hideOverlap: true, formatter: format(unit) };
  return { ...common, type: is_log ? "log" : "value", logBase: unit === "bytes" ? 32 : 10, splitNumber: narrow ? 3 : 5, axisLabel };
}

const GRID = { left: 4, right: 16, top: 14, bottom: 6, outerBoundsMode: "same", outerBoundsContain: "all" };

// `bars`, `lines` and `heat` each return ECharts' options for one kind of plot, with its `height` and its `legend`.
function bars({ unit, labels, series }, narrow) {
  const isSingleSeries = series.length === 1;
  const palette = colours(labels);
  const used = series.map((entry, index) => ({ ...entry, colour: PART_COLOURS[index] })).filter((entry) => isSingleSeries || entry.data.some((value) => value > 0));
  return {
    height: 50 + 30 * labels.length,
    legend: isSingleSeries ? [] : used,
    grid: { ...GRID, right: isSingleSeries ? 72 : 16 },
    tooltip: { trigger: "axis", axisPointer: { type: "shadow" }, valueFormatter: format(unit), confine: true },
    xAxis: { ...axis({ unit }, narrow), max: unit === "share" ? 1 : undefined },
    yAxis: { type: "category", data: labels, inverse: true, axisTick: { show: false }, axisLine: { show: false }, axisLabel: { color: "#1b2430", interval: 0 } },
    series: used.map(({ name, data, colour }) => ({
      type: "bar", name, stack: "all", barWidth: 20, color: colour,
      data: isSingleSeries ? data.map((value, index) => ({ value, itemStyle: { color: palette[index] } })) : data,
      label: isSingleSeries
        ? { show: true, position: "right", formatter: ({ value }) => format(unit)(value) }
        : { show: unit === "share", fontSize: 11, formatter: ({ value }) => (value >= (narrow ? 0.14 : 0.04) ? `${Math.round(100 * value)}%` : "") },
    })),
  };
}

function lines({ x, y, series, marks, has_dots }, narrow) {
  const palette = colours(series.map((entry) => entry.name));
  const xLabel = (value) => x.labels[value] ?? format(x.unit)(value);
  const markLine = {
    silent: true, symbol: "none", lineStyle: { color: "#b3261e", type: "dashed" },
    data: marks.map(([at, name]) => ({ xAxis: at, label: { formatter: () => name, position: "insideStartTop", color: "#b3261e" } })),
  };
  const range = ({ is_log }) => (is_log ? { min: "dataMin", max: "dataMax" } : { scale: true });
  return {
    height: narrow ? 250 : 290,
    legend: series.length > 1 ? series.map(({ name }, index) => ({ name, colour: palette[index] })) : [],
    grid: { ...GRID, top: y.name ? 32 : 14 },
    tooltip: {
      trigger: "axis", confine: true,
      formatter: (points) => points.map(({ marker, seriesName, value }) => `${marker}${escaped(seriesName)} at ${escaped(xLabel(value[0]))}: <b>${format(y.unit)(value[1])}</b>`).join("<br>"),
    },
    xAxis: { ...axis(x, narrow), ...(x.labels.length ? {} : range(x)) },
    yAxis: {
      ...axis(y, narrow), nameLocation: "end", nameGap: 14, nameTextStyle: { color: LABEL_COLOUR, align: "left" },
      ...(y.unit === "ratio" ? { min: 1 } : {}),
    },
    series: series.map(({ name, data }, index) => ({
      type: "line", name, data, color: palette[index], showSymbol: has_dots, symbol: "circle", symbolSize: 6,
      markLine: index === 0 && marks.length ? markLine : undefined,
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
  const options = () => ({ bars, lines, heat })[plot.kind](plot, element.clientWidth < 420);
  element.style.height = `${options().height}px`;
  const chart = echarts.init(element, null, { renderer: "svg" });
  const draw = () => {
    chart.resize();
    chart.setOption({ ...options(), height: undefined, legend: { show: false }, animation: false, textStyle: { fontFamily: getComputedStyle(element).fontFamily } });
  };
  element.previousElementSibling.append(legend(options().legend, chart));
  draw();
  new ResizeObserver(draw).observe(element);
}
