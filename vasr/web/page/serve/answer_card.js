// One answer, with its explanation and its buttons.

import { createButton, createElement, isPresent } from "../shared/dom.js";
import { formatPercent } from "../shared/format.js";
import { createTile } from "../shared/tiles.js";
import { getImageUrl } from "./api.js";
import { server } from "./connection.js";
import { urlState } from "./state.js";

/** "match 87%", or "" if the reasoner has no calibrated probability. */
export function formatMatch(answer) {
  return isPresent(answer.match) ? `match ${formatPercent(answer.match, 0)}` : "";
}

export function formatScore(answer) {
  return `score ${answer.score.toFixed(2).replace("-", "−")}`;
}

/** `onUse(answer)` makes the answer the next C, and `onVerdict(answer, correct)` saves feedback on it. */
export function createAnswerCard(answer, { onUse, onVerdict }) {
  const caption = [
    createElement("div", { class: "file-name" }, `${answer.rank}. ${answer.image.split("/").pop()}`),
    createElement("div", { class: "match" }, formatMatch(answer) || formatScore(answer)),
    answer.explanation?.split("; ").map((line) => createElement("div", { class: "explanation" }, line)),
  ];
  const onclick = () => urlState.pushDialogState({ image: answer.id });
  const createVerdictButton = (text, correct) =>
    createButton(text, () => onVerdict(answer, correct), {
      class: `compact verdict-${text.toLowerCase()}`,
      "aria-pressed": String(answer.correct === correct),
    });
  return createElement(
    "div",
    { class: "answer", role: "group", "aria-label": `Answer ${answer.rank}` },
    createTile({ src: getImageUrl(answer.id), name: answer.image, caption, onclick }),
    createElement(
      "div",
      { class: "answer-buttons" },
      server.status.accepts_feedback && [createVerdictButton("Right", true), createVerdictButton("Wrong", false)],
      createButton("Use as C", () => onUse(answer), { class: "compact use-as-c" }),
    ),
  );
}
