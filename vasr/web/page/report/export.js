// The listed problems as a CSV file.

import { createElement } from "../shared/dom.js";
import { content, contextSize, hasFileNames, isSample, problems, runs } from "./data.js";

const BYTE_ORDER_MARK = "\ufeff"; // Excel reads UTF-8 only after one

function formatCsvCell(text) {
  // A leading apostrophe keeps a spreadsheet from running a name as a formula.
  const escaped = /^(\s*[=+\-@]|[\t\r\n])/.test(text) ? `'${text}` : text;
  return `"${escaped.replaceAll('"', '""')}"`;
}

/** Return an image's name, or a candidate panel's number. */
function getCellName(problem, cellIndex) {
  return hasFileNames ? content.names[problem.cells[cellIndex]] : String(cellIndex - contextSize);
}

/** Return the columns that name the context's images, as in the data's table. */
function listContextColumns() {
  const listNames = (i) => problems[i].cells.slice(0, contextSize).map((image) => content.names[image]);
  if (!hasFileNames) return [];
  if (contextSize !== 3) return [["context", (i) => JSON.stringify(listNames(i))]];
  return ["A_img", "B_img", "C_img"].map((title, cellIndex) => [title, (i) => listNames(i)[cellIndex]]);
}

/** Return each column's title, and the function that gives its text for an index into `problems`. */
function listExportColumns() {
  const getCandidateName = (i, k) => (k < 0 ? "" : getCellName(problems[i], contextSize + k));
  const sample = ["sample", () => `${problems.length} of ${content.n} problems`];
  return [
    ["id", (i) => problems[i].id],
    ["relation", (i) => problems[i].relations.map(([, label]) => label).join("; ")],
    ...listContextColumns(),
    ["answer", (i) => getCandidateName(i, problems[i].answer)],
    ...runs.map((run) => [run.label, (i) => getCandidateName(i, run.choices[i][0] ?? -1)]),
    ...(isSample ? [sample] : []),
  ];
}

export function exportCsv(indices) {
  const columns = listExportColumns();
  const header = columns.map(([title]) => title);
  const rows = indices.map((i) => columns.map(([, getText]) => getText(i)));
  const lines = [header, ...rows].map((row) => `${row.map(formatCsvCell).join(",")}\r\n`);
  const file = new Blob([BYTE_ORDER_MARK, ...lines], { type: "text/csv" });
  const name = isSample ? "problems-sample.csv" : "problems.csv";
  createElement("a", { href: URL.createObjectURL(file), download: name }).click();
}
