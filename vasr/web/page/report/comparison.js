// The view of the gap between two runs, and of each run's accuracy. Both cover every problem.

import { createElement, getElement, setChildren } from "../shared/dom.js";
import { formatPercent, formatPlural } from "../shared/format.js";
import { createProblemsLink, createRunLabel, createTable, getRunColour } from "./components.js";
import { getGap, runs } from "./data.js";
import { createAccuracyBar, createIntervalBar, formatInterval, formatPoints } from "./intervals.js";

export function renderComparison(state) {
  const titles = ["Run", "Accuracy", "95% interval", "0 to 100%"];
  setChildren(getElement("accuracies"), createTable("accuracies", titles, runs.map(createAccuracyRow)));
  getElement("pair").hidden = !state.other;
  if (state.other) renderGap(state.run, state.other);
}

function createAccuracyRow(run) {
  const reasoner = run.control ? `${run.reasoner} (control)` : run.reasoner;
  const name = createRunLabel(run, createProblemsLink({ run: run.label }, run.label));
  const details = createElement(
    "div",
    { class: "muted small" },
    [reasoner, run.inputs, describeTraining(run)].filter(Boolean).join(" · "),
  );
  return [
    [name, details],
    createElement("strong", {}, formatPercent(run.accuracy)),
    formatInterval(run.ci95),
    createAccuracyBar(run, run),
  ];
}

/** Return "" for another system's answers, whose training data is unknown. */
function describeTraining(run) {
  if (!run.data) return "";
  return run.trained ? `trained on ${run.data}` : "not trained";
}

function renderGap(run, other) {
  const { gap, ci95, onlyRun, onlyOther } = getGap(run, other);
  const [low, high] = ci95;
  const limit = Math.max(Math.ceil(10 * Math.max(-low, high)), 1) / 10; // of the scale: the next multiple of ten points
  const bar = createIntervalBar({ value: gap, ci95, colour: getRunColour(run), reference: 0, from: -limit, to: limit });
  const ticks = [-limit, 0, limit].map((tick) => createElement("span", {}, formatPoints(tick)));
  setChildren(
    getElement("gap"),
    createElement(
      "p",
      {},
      createElement("strong", { class: "headline" }, `${formatPoints(gap)} points`),
      ` for ${run.label} against ${other.label}; 95% interval ${formatPoints(low)} to ${formatPoints(high)}.`,
    ),
    createElement(
      "div",
      { class: "gap-scale" },
      bar,
      createElement("div", { class: "ticks muted small", "aria-hidden": "true" }, ticks),
    ),
    createElement("p", {}, describeGap(run, other, ci95)),
    createElement("ul", {}, createErrorItem(run, other, onlyOther), createErrorItem(other, run, onlyRun)),
  );
}

function describeGap(run, other, [low, high]) {
  if (low <= 0 && 0 <= high) return "The interval includes zero: these problems do not tell the two runs apart.";
  const better = low > 0 ? run : other;
  return `The interval excludes zero: ${better.label} is the better run on problems like these.`;
}

function createErrorItem(wrong, right, count) {
  const filters = { run: wrong.label, other: right.label, show: "only-wrong" };
  const text = `${formatPlural(count, "problem")} that ${wrong.label} gets wrong and ${right.label} right`;
  return createElement("li", {}, count > 0 ? createProblemsLink(filters, text) : text);
}
