// The view that solves a Raven matrix from image files.

import { getElement, setChildren, setText } from "../shared/dom.js";
import { renderNotice } from "../shared/notice.js";
import { callApi, LatestTask } from "./api.js";
import { server } from "./connection.js";
import { MatrixInput } from "./matrix_input.js";
import { createMatrixSolution, describeMatrixAnswer } from "./matrix_solution.js";
import { readState, urlState } from "./state.js";

export class MatrixView {
  #task = new LatestTask();
  #requestKey = null;

  constructor(onRetry) {
    this.onRetry = onRetry;
    this.inputs = [
      new MatrixInput({
        key: "panels",
        title: "Matrix",
        counts: "one image of the whole grid, or its 3 or 8 panels",
        isValidCount: (count) => [1, 3, 8].includes(count),
      }),
      new MatrixInput({
        key: "candidates",
        title: "Candidates",
        counts: "a file for each, or one image of all, unless the matrix's image has them",
        isValidCount: (count) => count > 0,
      }),
    ];
    getElement("matrix-inputs").prepend(...this.inputs.map((input) => input.node));
    getElement("clear-matrix").addEventListener("click", () => {
      for (const input of this.inputs) input.reset();
      urlState.setState({ panels: "", candidates: "" });
    });
  }

  /** Pass files that were dropped outside both inputs to the first empty one. */
  receiveTransfer(transfer) {
    const state = readState();
    (this.inputs.find((input) => !state[input.key]) ?? this.inputs[0]).receiveTransfer(transfer);
  }

  async render(state) {
    const key = JSON.stringify([state.panels, state.candidates, server.revision]);
    if (key === this.#requestKey) return;
    this.#requestKey = key;
    for (const input of this.inputs) input.render(state);

    const [panels, candidates] = this.inputs.map((input) => input.listIds(state));
    // One image may hold both the grid and the candidates.
    const isComplete = panels.length === 1 || (panels.length > 1 && candidates.length > 0);
    const body = isComplete ? { panels, candidates } : null;
    setText(
      getElement("matrix-status"),
      body
        ? "Solving…"
        : "Give a matrix and its candidates, to see the answer, the rules that it follows and a drawing of them.",
    );
    getElement("matrix-solution").ariaBusy = "true";
    const outcome = await this.#task.run(async (signal) => body && callApi("api/matrix", { body, signal }));
    if (!outcome) return;

    const { value: solution, error } = outcome;
    if (body) setText(getElement("matrix-status"), solution ? describeMatrixAnswer(solution) : "");
    getElement("matrix-error").className = candidates.length > 0 ? "notice error" : "notice warning";
    this.#renderError(error, state);
    setChildren(getElement("matrix-solution"), solution && createMatrixSolution(solution));
    getElement("matrix-solution").ariaBusy = "false";
    getElement("matrix-ranking")?.scrollIntoView({ block: "nearest" }); // on a phone, it is below the inputs
  }

  #renderError(error, state) {
    const lostInput = this.inputs.find((input) => input.listIds(state).includes(error?.term));
    if (lostInput) {
      renderNotice(
        getElement("matrix-error"),
        `${lostInput.title}: the upload is no longer on the server. Choose the files again.`,
      );
    } else {
      const retry = error?.isRetryable ? { text: "Try again", onclick: this.onRetry } : null;
      renderNotice(getElement("matrix-error"), error && formatMatrixError(error.message), retry);
    }
  }
}

/** The server calls an image without a path "matrix[0]" or "candidates[0]". */
function formatMatrixError(message) {
  const text = message.replace(
    /\b(matrix|candidates)\[(\d+)\]/g,
    (_, input, index) => `image ${Number(index) + 1} of the ${input}`,
  );
  return text[0].toUpperCase() + text.slice(1);
}
