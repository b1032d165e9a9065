// The content that report_content.py wrote into the page, and the URL state.

import { getElement } from "../shared/dom.js";
import { UrlState } from "../shared/url_state.js";

export const content = JSON.parse(getElement("content").textContent);
export const { task, problems } = content;
export const chance = 1 / task.candidates;
export const contextSize = task.rows * task.columns - 1;
export const hasAnswers = content.answered > 0;
export const hasFileNames = content.names !== null;
export const isSample = problems.length < content.n;

// The best first, and controls last.
export const runs = [...content.runs].sort((a, b) => a.control - b.control || (b.accuracy ?? 0) - (a.accuracy ?? 0));
export const trainedRuns = runs.filter((run) => run.history.length > 0);

const DEFAULT_STATE = {
  view: "", // the first that the report has
  run: "", // a run's label; the best by default
  other: "", // the run that it is compared with; the next best by default
  curve: "", // the run whose curves are shown alone
  show: "all", // a key of FILTERS
  relation: "", // as `getRelationKey` gives it
  answers: "shown", // or "hidden"
  page: "1",
  problem: "", // the id of the problem in the dialog
  answer: "", // "shown" or "hidden", for that problem alone
};
export const urlState = new UrlState(DEFAULT_STATE);

export function findRun(label) {
  return runs.find((run) => run.label === label);
}

/** Return the history entry of the epoch whose weights were saved. */
export function getBestEpoch(run) {
  return run.history[run.best_epoch - 1];
}

export function getRelationKey([group, label]) {
  return `${group}:${label}`;
}

/** Return the accuracy of `run` minus that of `other`. `content.gaps` lists each pair in one order only. */
export function getGap(run, other) {
  const findGap = (first, second) =>
    content.gaps.find((pair) => content.runs[pair.first] === first && content.runs[pair.second] === second);
  const pair = findGap(run, other);
  if (pair) {
    return { gap: pair.gap, ci95: pair.ci95, onlyRun: pair.only_first, onlyOther: pair.only_second };
  }
  const { gap, ci95, only_first, only_second } = findGap(other, run);
  return { gap: -gap, ci95: [-ci95[1], -ci95[0]], onlyRun: only_second, onlyOther: only_first };
}

// Below, `i` is an index into `problems`.

export function isRight(run, i) {
  return run.credit[i] === 1;
}

export function isWrong(run, i) {
  return run.credit[i] !== null && run.credit[i] < 1;
}

/** Return the images that a run scores highest. A duplicated candidate counts once. */
function getChosenImages(run, i) {
  return new Set(run.choices[i].map((k) => problems[i].cells[contextSize + k]));
}

export function isTie(run, i) {
  return getChosenImages(run, i).size > 1;
}

export function hasDisagreement(run, other, i) {
  const images = getChosenImages(run, i);
  const otherImages = getChosenImages(other, i);
  return images.size !== otherImages.size || [...images].some((image) => !otherImages.has(image));
}
