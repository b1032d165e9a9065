// The title, the summary and the notes.

import { createElement, getElement, setChildren } from "../shared/dom.js";
import { formatCount, formatPercent, formatPlural } from "../shared/format.js";
import { chance, content, hasAnswers, isSample, problems, runs } from "./data.js";

function formatSummary() {
  const sentences = [
    `${formatPlural(runs.length, "run")} on ${formatPlural(content.n, "problem")}; chance is ${formatPercent(chance)}.`,
  ];
  if (!hasAnswers) {
    sentences.push("The data's answers are hidden, so there is no accuracy.");
  } else if (content.answered < content.n) {
    sentences.push(`Accuracy is over the ${formatCount(content.answered)} whose answer is not hidden.`);
  }
  if (isSample) {
    sentences.push(`The list of problems is a sample of ${formatCount(problems.length)}; the metrics are not sampled.`);
  }
  return sentences.join(" ");
}

export function setUpHeader() {
  document.title = content.title;
  getElement("title").textContent = content.title;
  getElement("summary").textContent = formatSummary();
  setChildren(
    getElement("notes"),
    content.notes.map((note) => createElement("p", { class: "notice small" }, note)),
  );
}
