// Elements that several of the report's views use.

import { createElement } from "../shared/dom.js";
import { runs, urlState } from "./data.js";

const COLOURS = ["#2f6fde", "#e07b00", "#1a9e6b", "#c2429a", "#7a5ae0", "#00a3b4", "#a8812a", "#d1453b"];
const CONTROL_COLOUR = "#8893a0";

export function getRunColour(run) {
  return run.control ? CONTROL_COLOUR : COLOURS[runs.indexOf(run) % COLOURS.length];
}

/** Return a run's label after a dot of its colour. */
export function createRunLabel(run, label = run.label) {
  return createElement("span", { class: "run-name", style: { "--colour": getRunColour(run) } }, label);
}

/** Return a link to the list of problems, with these filters and no others. */
export function createProblemsLink(filters, ...children) {
  const href = urlState.getHref({ view: "problems", show: "all", relation: "", page: "1", ...filters });
  return createElement("a", { href }, children);
}

/** Return a table. On a phone, report.css stacks its cells, each under its `data-title`. */
export function createTable(className, titles, rows) {
  const header = createElement(
    "tr",
    {},
    titles.map((title) => createElement("th", { scope: "col" }, title)),
  );
  const body = rows.map(([name, ...cells]) =>
    createElement(
      "tr",
      {},
      createElement("th", { scope: "row" }, name),
      cells.map((cell, column) => createElement("td", { "data-title": titles[column + 1] }, cell)),
    ),
  );
  return createElement(
    "table",
    { class: className },
    createElement("thead", {}, header),
    createElement("tbody", {}, body),
  );
}
