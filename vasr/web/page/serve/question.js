// The question: the row A : B :: C : ?, or C beside a change in words.

import { createElement, getElement, setChildren, setText } from "../shared/dom.js";
import { renderNotice } from "../shared/notice.js";
import { createAnalogyRow, createMissingTile, createTile } from "../shared/tiles.js";
import { formatMatch } from "./answer_card.js";
import { getImageUrl } from "./api.js";
import { EMPTY_QUESTION, readState, ROLES, urlState } from "./state.js";
import { TermFrame } from "./term_frame.js";

export class QuestionView {
  #change = null;

  constructor() {
    const showError = (message) => renderNotice(getElement("question-error"), message);
    this.frames = Object.fromEntries(ROLES.map((role) => [role, new TermFrame(role, showError)]));
    this.best = createElement("div", { id: "best" }, createMissingTile());
    this.changeInput = createElement("input", {
      id: "change-text",
      "aria-label": "The change in words",
      placeholder: "long sleeves",
      maxlength: 1000,
      autocomplete: "off",
      onchange: () => urlState.setState({ view: "words", example: "", change: this.changeInput.value.trim() }),
    });
    const row = createAnalogyRow(...ROLES.map((role) => this.frames[role].node), this.best);
    this.best.before(createElement("label", { id: "change", class: "field" }, "but", this.changeInput));
    setChildren(getElement("terms"), row);

    getElement("clear").addEventListener("click", () => this.setQuestion({ view: readState().view }));
    window.addEventListener("popstate", () => showError(""));
  }

  /** Replace the whole question, and discard the uploads for the previous one. */
  setQuestion(changes) {
    for (const frame of Object.values(this.frames)) frame.uploader.abort();
    renderNotice(getElement("question-error"));
    urlState.setState({ ...EMPTY_QUESTION, ...changes });
  }

  setChosenFrame(term) {
    this.frames[readState().frame].setTerm(term);
  }

  receiveTransfer(transfer) {
    this.frames[readState().frame].receiveTransfer(transfer);
  }

  render(state) {
    for (const frame of Object.values(this.frames)) frame.render(state);
    getElement("change").hidden = state.view !== "words";
    if (state.change !== this.#change) this.changeInput.value = this.#change = state.change;
    setText(getElement("hint"), formatHint(state));
  }

  /** Show the best answer of `solution`, which may be null, in the last frame. A miss shows no image there. */
  renderBest(solution) {
    const answer = solution?.ranking[0];
    if (solution?.has_match === false) {
      setChildren(this.best, createTile({ text: "No good match", mark: "no-match" }));
    } else if (answer) {
      const mark = solution.has_match ? "right" : "";
      setChildren(
        this.best,
        createTile({
          src: getImageUrl(answer.id),
          name: answer.image,
          caption: formatMatch(answer) || "best answer",
          mark,
        }),
      );
    } else {
      setChildren(this.best, createMissingTile());
    }
  }
}

function formatHint({ view, frame, example, change }) {
  if (view === "words" && !change) return "Type the change, and press Enter.";
  const instruction = `For ${frame.toUpperCase()}, click a photo or drop a file.`;
  return example ? `This is an example. ${instruction}` : instruction;
}
