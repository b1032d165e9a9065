// The view of accuracy by relation.

import { createElement, getElement, setChildren } from "../shared/dom.js";
import { formatPercent, formatPlural } from "../shared/format.js";
import { createProblemsLink, createTable } from "./components.js";
import { getRelationKey, runs } from "./data.js";
import { createAccuracyBar, formatInterval } from "./intervals.js";

export function renderRelations(state) {
  const cards = Object.keys(state.run.breakdown).map((group) => createRelationCard(group, state.run));
  setChildren(getElement("breakdown"), cards);
}

function createRelationCard(group, sortRun) {
  const scores = sortRun.breakdown[group];
  const labels = Object.keys(scores).sort((a, b) => scores[b].accuracy - scores[a].accuracy);
  const rows = labels.map((label) => {
    const link = createProblemsLink({ relation: getRelationKey([group, label]) }, label || "(no label)");
    const count = createElement("div", { class: "muted small" }, formatPlural(scores[label].n, "problem"));
    return [[link, count], ...runs.map((run) => createScoreCell(run, run.breakdown[group][label]))];
  });
  const title = group === "different_key" ? "relation" : group; // VASR's name for that column
  const titles = [title, ...runs.map((run) => run.label)];
  return createElement(
    "div",
    { class: "card" },
    createElement("h2", {}, `Accuracy by ${title}`),
    createElement("p", { class: "muted small" }, "With 95% intervals. The dashed line is chance."),
    createElement(
      "div",
      { class: "scroll-x", tabindex: 0, role: "group", "aria-label": `Accuracy by ${title}` },
      createTable("breakdown stacked", titles, rows),
    ),
  );
}

function createScoreCell(run, score) {
  const interval = createElement("span", { class: "muted small" }, formatInterval(score.ci95));
  return [createElement("strong", {}, formatPercent(score.accuracy)), " ", interval, createAccuracyBar(run, score)];
}
