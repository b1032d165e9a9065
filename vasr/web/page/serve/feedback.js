// Verdicts on answers, and the message that follows one.

import { createButton, createElement, getElement, setChildren } from "../shared/dom.js";
import { callApi } from "./api.js";
import { server } from "./connection.js";
import { describeError, readState } from "./state.js";

export class FeedbackView {
  isAwaitingAnswer = false; // whether the next click in the gallery marks the right answer
  #questionKey = null;

  /** `onSaved` is called when the answers must be requested again. */
  constructor(onSaved) {
    this.onSaved = onSaved;
  }

  render({ question }) {
    getElement("feedback-off").hidden = server.status.accepts_feedback || !question;
    if (JSON.stringify(question) === this.#questionKey) return;
    this.#questionKey = JSON.stringify(question);
    this.#showMessage("");
  }

  /** Save whether `image`, which has an `id` and an `image` name, answers the current question. */
  async sendVerdict(image, correct) {
    const state = readState();
    try {
      await callApi("api/feedback", { body: { ...state.question, answer: image.id, correct } });
    } catch (error) {
      this.#showMessage(`The verdict was not saved. ${describeError(error, state)}`, { isError: true });
      return;
    }
    if (JSON.stringify(state.question) === this.#questionKey) {
      const buttons = !correct && [
        createButton("Choose the right answer", () => this.#awaitAnswer(), { class: "compact" }),
        createButton("It was right", () => this.sendVerdict(image, true), { class: "compact" }),
      ];
      this.#showMessage(`Saved: ${image.image} is ${correct ? "right" : "wrong"}.`, { buttons });
    }
    this.onSaved();
  }

  #awaitAnswer() {
    const buttons = createButton("Cancel", () => this.#showMessage(""), { class: "compact" });
    this.#showMessage("Click the right answer in the gallery.", { buttons, isAwaitingAnswer: true });
  }

  #showMessage(message, { buttons = null, isError = false, isAwaitingAnswer = false } = {}) {
    const node = getElement("feedback");
    this.isAwaitingAnswer = isAwaitingAnswer;
    getElement("main").classList.toggle("awaiting-answer", isAwaitingAnswer);
    node.hidden = !message;
    node.classList.toggle("error", isError);
    const hadFocus = node.contains(document.activeElement);
    setChildren(node, createElement("span", {}, message), buttons);
    if (hadFocus) node.querySelector("button")?.focus();
  }
}
