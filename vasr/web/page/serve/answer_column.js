// One reasoner's menu, description and answers.

import { createElement, setOptions, setText } from "../shared/dom.js";
import { renderNotice } from "../shared/notice.js";
import { createAnswerCard } from "./answer_card.js";
import { callApi, LatestTask } from "./api.js";
import { getGalleryRevision, server } from "./connection.js";
import { updateList } from "./list.js";
import { describeError, urlState } from "./state.js";

const ANSWER_COUNT = 10;
const MISS_MESSAGE = "No good match. These photos are the closest, but each is more probably wrong than right.";
const WORDS_DESCRIPTION = "Photos that are like C and fit the words, by the backbone's text tower.";
const EMPTY_MESSAGES = {
  pair: "Choose A, B and C. The answer differs from C as B differs from A.",
  words: "Choose a photo, and say what should be different.",
};

export class AnswerColumn {
  solution = null;
  isBusy = false;
  #task = new LatestTask();
  #request = { body: null, revision: null, loading: null };

  /** `key` is the state key that names the reasoner. `actions` are as for `createAnswerCard`, with `onRetry`. */
  constructor(key, label, actions) {
    this.key = key;
    this.actions = actions;
    this.select = createElement("select", {
      "aria-label": label,
      onchange: () => urlState.setState({ [key]: this.select.value }),
    });
    this.description = createElement("p", { class: "description small muted" });
    this.error = createElement("p", { class: "notice error", role: "alert", hidden: true });
    this.miss = createElement("p", { class: "notice warning small miss", role: "status", hidden: true });
    this.placeholder = createElement("p", { class: "placeholder muted" });
    this.list = createElement("div", { class: "tiles answers" });
    this.node = createElement(
      "div",
      { class: "column", id: `column-${key}` },
      createElement("div", { class: "column-header" }, this.select, this.description),
      createElement("div", {}, this.error, this.miss, this.placeholder, this.list),
    );
  }

  /** Return a promise that resolves when the answers are shown. */
  render(state) {
    const reasoner = state[this.key];
    const { reasoners, descriptions } = server.status;
    setOptions(
      this.select,
      reasoners.map((name) => [name, name]),
    );
    this.select.value = reasoner;
    this.select.hidden = !reasoner;
    setText(this.description, reasoner ? descriptions[reasoner] : WORDS_DESCRIPTION);
    setText(this.placeholder, state.question ? "" : EMPTY_MESSAGES[state.view]);

    const body = state.question && { ...state.question, reasoner, top: ANSWER_COUNT };
    const isSameQuestion = JSON.stringify(body) === JSON.stringify(this.#request.body);
    if (!isSameQuestion || this.#request.revision !== getGalleryRevision()) {
      if (!isSameQuestion) this.list.ariaBusy = "true";
      this.#request = { body, revision: getGalleryRevision(), loading: this.#loadAnswers(body, state) };
    }
    return this.#request.loading;
  }

  async #loadAnswers(body, state) {
    this.isBusy = true;
    const outcome = await this.#task.run(async (signal) => body && callApi("api/solve", { body, signal }));
    if (!outcome) return;
    const { value: solution = null, error } = outcome;
    const retry = { text: "Try again", onclick: this.actions.onRetry };
    renderNotice(this.error, error && describeError(error, state), error?.isRetryable ? retry : null);
    renderNotice(this.miss, solution?.has_match === false ? MISS_MESSAGE : "");
    if (solution?.ranking.length === 0) setText(this.placeholder, "The gallery has no other photo.");
    if (this.list.ariaBusy === "true") this.list.scrollLeft = 0;

    const entries = solution?.ranking.map((answer, index) => ({ ...answer, rank: index + 1 })) ?? [];
    updateList(this.list, entries, (answer) => createAnswerCard(answer, this.actions));
    this.list.ariaBusy = "false";
    this.solution = solution;
    this.isBusy = false;
  }
}
