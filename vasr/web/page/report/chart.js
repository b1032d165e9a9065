// A line chart of one metric over epochs.

import { createElement, createSvgElement } from "../shared/dom.js";
import { getRunColour } from "./components.js";
import { getBestEpoch } from "./data.js";

// A chart's size, and the edges of its plot, in the units of its viewBox.
const CHART = { width: 350, height: 230, left: 46, right: 336, top: 10, bottom: 190 };
const PLOT_PADDING = 7; // around the plot, so that a point on its edge is drawn whole
const MAX_TICK_STEPS = 5; // at most, before the ends are rounded outwards

/** Return round numbers at even steps, from at most `low` to at least `high`. */
function computeTicks(low, high, minStep = 0) {
  const span = high - low || high || 1;
  const minSpacing = Math.max(span / MAX_TICK_STEPS, minStep);
  const power = 10 ** Math.floor(Math.log10(minSpacing));
  const step = power * [1, 2, 5, 10].find((multiple) => power * multiple >= minSpacing);
  const last = Math.max(Math.ceil(high / step), 1);
  const first = Math.min(Math.floor(low / step), last - 1);
  // Twelve digits remove the floating-point error, as in 0.30000000000000004.
  return Array.from({ length: last - first + 1 }, (_, i) => Number(((first + i) * step).toPrecision(12)));
}

/** Return a function that maps the first tick to `start` and the last to `end`. */
function createLinearScale(ticks, start, end) {
  return (value) => start + ((end - start) * (value - ticks[0])) / (ticks.at(-1) - ticks[0]);
}

/** Return the chart of `visibleRuns`. Its axes cover epochs up to `lastEpoch`, and the metric's `values`. */
export function createChart(metric, visibleRuns, lastEpoch, values) {
  const { width, height, left, right, top, bottom } = CHART;
  const xTicks = computeTicks(0, lastEpoch, lastEpoch >= 1 ? 1 : 0);
  const yTicks = computeTicks(metric.factor * Math.min(...values), metric.factor * Math.max(...values));
  const getX = createLinearScale(xTicks, left, right);
  const getY = createLinearScale(yTicks, bottom, top);
  const getPoint = (entry) => {
    const y = getY(metric.factor * (entry[metric.key] ?? Infinity));
    return { x: getX(entry.epoch), y: Math.max(y, top), isOffScale: y < top - 0.5 };
  };

  const axes = [
    yTicks.map((tick) =>
      createSvgElement("line", { class: "track", x1: left, x2: right, y1: getY(tick), y2: getY(tick) }),
    ),
    yTicks.map((tick) =>
      createSvgElement(
        "text",
        { class: "y-tick", x: left - PLOT_PADDING, y: getY(tick) },
        formatTick(tick) + metric.unit,
      ),
    ),
    xTicks.map((tick) => createSvgElement("text", { class: "x-tick", x: getX(tick), y: bottom + 20 }, tick)),
    createSvgElement("text", { x: (left + right) / 2, y: height - 4 }, "epoch"),
  ];
  // The first run is drawn last, over the others.
  const curves = visibleRuns.map((run) => createCurve(run, metric, getPoint)).reverse();
  const drawing = createSvgElement(
    "svg",
    { viewBox: `0 0 ${width} ${height}`, role: "img", "aria-label": metric.title },
    axes,
    clipToPlot(curves),
  );
  const best = visibleRuns.length === 1 && getBestEpoch(visibleRuns[0]);
  const bestValue = best && ` ${metric.format(best[metric.key])} at epoch ${best.epoch}`;
  const caption = createElement(
    "figcaption",
    {},
    createElement("strong", {}, metric.title),
    createElement("span", { class: "muted" }, bestValue),
  );
  return createElement("figure", { class: "chart" }, caption, drawing);
}

function formatTick(tick) {
  return Math.abs(tick) < 1e5 ? String(tick) : tick.toExponential();
}

/** A nested <svg> clips its overflow. With this viewBox, it has the outer one's coordinates. */
function clipToPlot(children) {
  const x = CHART.left - PLOT_PADDING;
  const y = CHART.top - PLOT_PADDING;
  const width = CHART.right + PLOT_PADDING - x;
  const height = CHART.bottom + PLOT_PADDING - y;
  return createSvgElement("svg", { x, y, width, height, viewBox: `${x} ${y} ${width} ${height}` }, children);
}

function createCurve(run, metric, getPoint) {
  const dots = run.history.map((entry) => {
    const { x, y, isOffScale } = getPoint(entry);
    const isBest = entry === getBestEpoch(run);
    const tooltip = createSvgElement(
      "title",
      {},
      `${run.label}, epoch ${entry.epoch}: ${metric.format(entry[metric.key])}`,
    );
    const dot = createSvgElement("circle", { class: isBest && "best", cx: x, cy: y, r: isBest ? 5 : 2 });
    const triangle = isOffScale && createSvgElement("path", { class: "off-scale", d: `M${x} ${y - 6}l6 10h-12z` });
    return createSvgElement("g", {}, tooltip, dot, triangle);
  });
  const points = run.history.map(getPoint).map(({ x, y }) => `${x},${y}`);
  return createSvgElement(
    "g",
    { class: run.control ? "curve control" : "curve", style: { color: getRunColour(run) } },
    createSvgElement("polyline", { points: points.join(" ") }),
    dots,
  );
}
