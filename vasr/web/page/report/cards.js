// One problem's images and choices, for the list and for the dialog. `i` is its index in `problems`.

import { createButton, createElement, isPresent } from "../shared/dom.js";
import { formatPercent } from "../shared/format.js";
import { createAnalogyRow, createMissingTile, createTile } from "../shared/tiles.js";
import { createRunLabel, createTable } from "./components.js";
import { content, contextSize, hasFileNames, isRight, isTie, isWrong, problems, runs, task, urlState } from "./data.js";

export function getProblemTitle(i) {
  return hasFileNames ? `Row ${problems[i].id}` : problems[i].id;
}

export function createProblemCard(i, state) {
  const showProblem = () => urlState.pushDialogState({ problem: problems[i].id });
  const button = createButton("Enlarge", showProblem, { "aria-label": `Enlarge ${getProblemTitle(i)}` });
  const body = createProblemBody(i, state.run, state.answers === "hidden");
  for (const frame of body.querySelectorAll(".frame")) frame.addEventListener("click", showProblem);
  return createElement(
    "article",
    { class: "card", "data-id": problems[i].id },
    createElement("div", { class: "card-header" }, createElement("h2", {}, getProblemTitle(i)), button),
    body,
  );
}

/** Return the tiles, with the choice of `run` marked. `hideAnswer` also hides the relations, choices and file names. */
export function createProblemBody(i, run, hideAnswer) {
  const createCell = (cellIndex, options) => createCellTile(i, cellIndex, !hideAnswer, options);
  const candidates = Array.from({ length: task.candidates }, (_, k) => {
    const [mark, word] = hideAnswer ? [] : getCandidateMark(i, k, run);
    return createCell(contextSize + k, { mark, caption: word ? `#${k} ${word}` : `#${k}` });
  });
  const classes = [
    "problem",
    contextSize === 3 ? "row" : "matrix",
    !hasFileNames && "panels",
    hideAnswer && "answer-hidden",
  ];
  return createElement(
    "div",
    { class: classes.filter(Boolean).join(" ") },
    createContextTiles(createCell),
    createElement(
      "div",
      {},
      createElement("p", { class: "choice-heading" }, "Candidates"),
      createElement("div", { class: "tiles candidates" }, candidates),
    ),
    !hideAnswer && createElement("div", { class: "solution" }, createChoicesTable(i), createRelationList(i)),
  );
}

function createCellTile(i, cellIndex, showsFileName, options) {
  const imageIndex = problems[i].cells[cellIndex];
  const cellName = cellIndex < contextSize ? `Panel ${cellIndex + 1}` : `Candidate ${cellIndex - contextSize}`;
  const name = showsFileName && hasFileNames ? content.names[imageIndex] : cellName;
  return createTile({ src: content.images[imageIndex], name, ...options });
}

function createContextTiles(createCell) {
  if (contextSize === 3) {
    return createAnalogyRow(...["A", "B", "C"].map((caption, cellIndex) => createCell(cellIndex, { caption })));
  }
  const tiles = Array.from({ length: contextSize }, (_, cellIndex) => createCell(cellIndex));
  return createElement(
    "div",
    { class: "tiles context", style: { "--columns": task.columns } },
    tiles,
    createMissingTile(),
  );
}

/** Return the tile mark of candidate `k` and the word for its caption, or [] if it has none. */
function getCandidateMark(i, k, run) {
  const { cells, answer } = problems[i];
  // Compare images, not indices: a duplicated answer is correct at both indices.
  if (answer >= 0 && cells[contextSize + k] === cells[contextSize + answer]) return ["right", "answer"];
  if (!run.choices[i].includes(k)) return [];
  if (isTie(run, i)) return ["chosen", "tied"];
  return answer < 0 ? ["chosen", "chosen"] : ["wrong", "wrong"];
}

function createRelationList(i) {
  const items = problems[i].relations.filter(([, label]) => label).map(([, label]) => createElement("li", {}, label));
  return createElement("ul", { class: "labels", "aria-label": "Relations" }, items);
}

function createChoicesTable(i) {
  const formatConfidence = (run) => (isPresent(run.confidence?.[i]) ? formatPercent(run.confidence[i], 0) : "–");
  const rows = runs.map((run) => [createRunLabel(run), formatChoice(run, i), formatConfidence(run)]);
  return createTable("choices", ["Run", "Choice", "Confidence"], rows);
}

function formatChoice(run, i) {
  const numbers = run.choices[i].map((k) => `#${k}`);
  if (numbers.length === 0) return "no answer";
  if (isTie(run, i)) {
    return numbers.length === task.candidates ? "tie of all" : `tie of ${numbers.join(", ")}`;
  }
  if (isRight(run, i)) return createElement("span", { class: "is-right" }, `${numbers[0]} ✓ right`);
  if (run.credit[i] > 0) return `${numbers[0]}, ${formatPercent(run.credit[i], 0)} right`; // several raters
  if (isWrong(run, i)) return createElement("span", { class: "is-wrong" }, `${numbers[0]} ✗ wrong`);
  return numbers[0];
}
