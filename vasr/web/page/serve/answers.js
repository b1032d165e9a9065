// The answers to the question, from one reasoner or from two side by side.

import { getElement, setChildren, setText } from "../shared/dom.js";
import { formatPlural } from "../shared/format.js";
import { AnswerColumn } from "./answer_column.js";
import { AnswerDialog } from "./answer_dialog.js";
import { server } from "./connection.js";
import { readState, urlState } from "./state.js";

export class AnswersView {
  #dialog = new AnswerDialog();

  /** `question` and `feedback` are the other views. `onRetry` repeats the requests. */
  constructor(question, feedback, onRetry) {
    this.question = question;
    const actions = {
      onUse: (answer) => question.frames.c.setTerm(answer.id),
      onVerdict: (answer, correct) => feedback.sendVerdict(answer, correct),
      onRetry,
    };
    this.columns = [
      new AnswerColumn("reasoner", "Reasoner", actions),
      new AnswerColumn("other", "Other reasoner", actions),
    ];
    setChildren(
      getElement("columns"),
      this.columns.map((column) => column.node),
    );
    getElement("compare").addEventListener("click", toggleComparison);
  }

  async render(state) {
    const [first, second] = this.columns;
    getElement("compare").hidden = !state.reasoner;
    getElement("compare").ariaPressed = String(Boolean(state.other));
    getElement("columns").classList.toggle("comparing", Boolean(state.other));
    second.node.hidden = !state.other;

    await Promise.all([first.render(state), second.render(state.other ? state : { ...state, question: null })]);
    if (first.isBusy || second.isBusy) return; // a later render is waiting for its responses
    this.question.renderBest(first.solution);
    setText(getElement("agreement"), describeAgreement(first.solution, second.solution));
    this.#dialog.render(this.columns.flatMap((column) => column.solution?.ranking ?? []));
  }
}

function toggleComparison() {
  const { reasoner, other } = readState();
  urlState.setState({ other: other ? "" : server.status.reasoners.find((name) => name !== reasoner) });
}

function describeAgreement(first, second) {
  if (!first?.ranking.length || !second?.ranking.length) return "";
  const [firstIds, secondIds] = [first, second].map(({ ranking }) => ranking.map((answer) => answer.id));
  const sharedCount = firstIds.filter((id) => secondIds.includes(id)).length;
  const verdict = firstIds[0] === secondIds[0] ? "The first answer is the same" : "The first answers differ";
  return `${verdict}; the lists share ${sharedCount} of ${formatPlural(firstIds.length, "photo")}.`;
}
