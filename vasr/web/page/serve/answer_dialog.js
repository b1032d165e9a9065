// The dialog that enlarges an answer. It is part of the URL state, so Back closes it.

import { closeDialog, openDialog } from "../shared/dialog.js";
import { createElement } from "../shared/dom.js";
import { formatMatch, formatScore } from "./answer_card.js";
import { getImageUrl } from "./api.js";
import { urlState } from "./state.js";

export class AnswerDialog {
  #id = "";
  #dialog = null;

  /** Open or close the dialog, to match the URL state. `answers` are those on the page. */
  render(answers) {
    const { image: id } = urlState.getState();
    if (id === this.#id) return;
    if (this.#dialog) closeDialog(this.#dialog);
    const answer = answers.find((candidate) => candidate.id === id);
    this.#id = id;
    this.#dialog = answer && openAnswerDialog(answer);
  }
}

function openAnswerDialog(answer) {
  const labels = Object.entries(answer.labels).map(([column, label]) => `${column}: ${label}`);
  const scores = [formatMatch(answer), formatScore(answer)].filter(Boolean);
  const lines = [answer.explanation, labels.join(" · "), scores.join(" · ")].filter(Boolean);
  const image = createElement("img", { class: "enlarged", src: getImageUrl(answer.id, "large"), alt: answer.image });
  return openDialog({
    title: answer.image,
    content: [image, lines.map((line) => createElement("p", {}, line))],
    onDismiss: () => urlState.popDialogState({ image: "" }),
  });
}
