// The dialog that enlarges one problem.

import { closeDialog, openDialog } from "../shared/dialog.js";
import { createButton, createElement, setChildren } from "../shared/dom.js";
import { createProblemBody, getProblemTitle } from "./cards.js";
import { problems, urlState } from "./data.js";

let openProblem = null; // the open dialog and its parts

/** Open, update or close the dialog, to match the URL state. */
export function renderProblemDialog(state) {
  const i = problems.findIndex((problem) => problem.id === state.problem);
  if (openProblem && openProblem.i !== i) {
    closeDialog(openProblem.dialog);
    openProblem = null;
  }
  if (i < 0) return;

  openProblem ??= openProblemDialog(i);
  const hideAnswer = (state.answer || state.answers) === "hidden";
  openProblem.toggle.textContent = hideAnswer ? "Show answer" : "Hide answer";
  openProblem.toggle.onclick = () => setAnswerVisibility(hideAnswer);
  setChildren(openProblem.body, createProblemBody(i, state.run, hideAnswer));
}

function setAnswerVisibility(isVisible) {
  urlState.setState({ answer: isVisible ? "shown" : "hidden" }, { replace: true });
  if (!isVisible) return;
  // The marked candidate is scrolled last, so that it is in view even if the table does not fit with it.
  for (const selector of [".solution", ".tile:is(.right, .chosen)", ".tile.right"]) {
    openProblem.body.querySelector(selector)?.scrollIntoView({ block: "nearest" });
  }
}

function openProblemDialog(i) {
  const toggle = createButton("");
  const body = createElement("div");
  const onDismiss = () => urlState.popDialogState({ view: "problems", problem: "", answer: "" });
  const dialog = openDialog({ title: getProblemTitle(i), content: body, actions: [toggle], onDismiss });
  return { i, dialog, toggle, body };
}
