// Confidence intervals, as text and as bars.

import { createSvgElement } from "../shared/dom.js";
import { formatPercent } from "../shared/format.js";
import { getRunColour } from "./components.js";
import { chance } from "./data.js";

export function formatInterval([low, high]) {
  return `${(100 * low).toFixed(1)} – ${formatPercent(high)}`;
}

/** 0.123 is "+12.3". */
export function formatPoints(gap) {
  const magnitude = Math.abs(100 * gap).toFixed(1);
  if (Number(magnitude) === 0) return magnitude;
  return gap < 0 ? `−${magnitude}` : `+${magnitude}`;
}

/** Return a drawing of a value and its interval, on a scale from `from` to `to`, with a dashed line at `reference`. */
export function createIntervalBar({ value, ci95, colour, reference = chance, from = 0, to = 1 }) {
  const getX = (point) => formatPercent((point - from) / (to - from), 2);
  return createSvgElement(
    "svg",
    { class: "bar", "aria-hidden": "true", style: { color: colour } },
    createSvgElement("line", { class: "track", x1: "0%", x2: "100%", y1: "50%", y2: "50%" }),
    createSvgElement("line", { class: "reference", x1: getX(reference), x2: getX(reference), y1: "0%", y2: "100%" }),
    createSvgElement("line", { class: "interval", x1: getX(ci95[0]), x2: getX(ci95[1]), y1: "50%", y2: "50%" }),
    createSvgElement("circle", { cx: getX(value), cy: "50%", r: 4.5 }),
  );
}

export function createAccuracyBar(run, { accuracy, ci95 }) {
  return createIntervalBar({ value: accuracy, ci95, colour: getRunColour(run) });
}
