// The view of learning curves.

import { createElement, getElement, isPresent, setChildren } from "../shared/dom.js";
import { formatPercent } from "../shared/format.js";
import { createChart } from "./chart.js";
import { createRunLabel, createTable } from "./components.js";
import { chance, getBestEpoch, trainedRuns, urlState } from "./data.js";

const MAX_LOSS_RATIO = 3; // a loss above this multiple of the typical one is off the scale

/** A loss is null if it was NaN or infinite. */
function formatLoss(loss) {
  if (loss === null) return "not finite";
  return loss < 1e5 ? loss.toFixed(3) : loss.toExponential(1);
}

const METRICS = [
  { key: "dev_accuracy", title: "Dev accuracy", format: formatPercent, unit: "%", factor: 100, isLoss: false },
  { key: "dev_loss", title: "Dev loss", format: formatLoss, unit: "", factor: 1, isLoss: true },
  { key: "train_loss", title: "Training loss", format: formatLoss, unit: "", factor: 1, isLoss: true },
];

export function renderCurves(state) {
  const visibleRuns = state.curve ? [state.curve] : trainedRuns;
  // A control may train for longer, or to a far larger loss, and would flatten the other curves.
  const nonControls = visibleRuns.filter((run) => !run.control);
  const scaleRuns = nonControls.length > 0 ? nonControls : visibleRuns;
  const lastEpoch = Math.max(...scaleRuns.map((run) => run.history.at(-1).epoch));
  const charts = METRICS.map((metric) =>
    createChart(metric, visibleRuns, lastEpoch, listScaleValues(metric, scaleRuns, !state.curve)),
  );

  setChildren(
    getElement("legend"),
    visibleRuns.map((run) => createRunLabel(run)),
  );
  setChildren(getElement("charts"), charts);
  setChildren(
    getElement("chart-note"),
    "A ring marks the best epoch by dev accuracy, whose weights were saved.",
    scaleRuns.length < visibleRuns.length && " Controls are dashed, and cut off where they leave the others' scale.",
    charts.some((chart) => chart.querySelector(".off-scale")) &&
      " A triangle marks a value that is above the scale or not finite; choose its run to see it.",
  );
  setChildren(
    getElement("epochs"),
    visibleRuns.length === 1 ? createEpochsTable(visibleRuns[0]) : createBestEpochsTable(visibleRuns),
  );
}

/** Return the values that the y axis must cover. With `dropsOutliers`, a diverged loss is not among them. */
function listScaleValues(metric, scaleRuns, dropsOutliers) {
  const curves = scaleRuns.map((run) => run.history.map((entry) => entry[metric.key]).filter(isPresent));
  if (!metric.isLoss) return [chance, ...curves.flat()];
  const chanceLoss = -Math.log(chance);
  const finiteCurves = curves.filter((curve) => curve.length > 0);
  if (finiteCurves.length === 0) return [chanceLoss];
  // A run that diverges has its typical loss in its first epoch, and one that recovers from a spike in its median.
  const typicalLosses = finiteCurves.map((curve) => Math.min(curve[0], computeLowerMedian(curve)));
  const limit = MAX_LOSS_RATIO * Math.max(chanceLoss, computeLowerMedian(typicalLosses));
  return curves.flat().filter((loss) => !dropsOutliers || loss <= limit);
}

function computeLowerMedian(values) {
  return values.toSorted((a, b) => a - b)[Math.floor((values.length - 1) / 2)];
}

function formatMetrics(entry) {
  return METRICS.map(({ key, format }) => format(entry[key]));
}

function createBestEpochsTable(visibleRuns) {
  const rows = visibleRuns.map((run) => {
    const link = createElement("a", { href: urlState.getHref({ curve: run.label }) }, run.label);
    const best = getBestEpoch(run);
    return [createRunLabel(run, link), `${best.epoch} of ${run.history.at(-1).epoch}`, ...formatMetrics(best)];
  });
  const titles = ["Run", "Best epoch", ...METRICS.map(({ title }) => title)];
  return [createElement("h2", {}, "At the best epoch"), createTable("values stacked", titles, rows)];
}

function createEpochsTable(run) {
  const rows = run.history.map((entry) => {
    const cells = formatMetrics(entry);
    if (entry !== getBestEpoch(run)) return [entry.epoch, ...cells];
    return [`${entry.epoch} (best)`, ...cells].map((cell) => createElement("strong", {}, cell));
  });
  const titles = ["Epoch", ...METRICS.map(({ title }) => title)];
  return [createElement("h2", {}, `Every epoch of ${run.label}`), createTable("values", titles, rows)];
}
