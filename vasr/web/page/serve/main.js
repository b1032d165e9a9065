// The entry point of the page of `vasr serve`. Controls change the URL state, and `renderPage` draws the page from it.

import { getElement } from "../shared/dom.js";
import { AnswersView } from "./answers.js";
import { ChangesView } from "./changes.js";
import { invalidateResponses, pollStatus, server } from "./connection.js";
import { FeedbackView } from "./feedback.js";
import { setUpFileTransfer } from "./file_transfer.js";
import { GalleryView } from "./gallery.js";
import { renderHeader } from "./header.js";
import { MatrixView } from "./matrix.js";
import { QuestionView } from "./question.js";
import { restoreScrollPosition, setUpStickyOffset } from "./scrolling.js";
import { setUpShortcuts } from "./shortcuts.js";
import { readState, urlState } from "./state.js";

const question = new QuestionView();
const feedback = new FeedbackView(refreshPage);
const answers = new AnswersView(question, feedback, refreshPage);
const gallery = new GalleryView((image) =>
  feedback.isAwaitingAnswer ? feedback.sendVerdict(image, true) : question.setChosenFrame(image.id),
);
const changes = new ChangesView((example) => question.setQuestion(example));
const matrix = new MatrixView(refreshPage);

/** Draw the page. The promise resolves when the answers and the gallery have loaded. */
function renderPage() {
  const state = readState();
  renderHeader(state);
  for (const id of ["question", "results", "browser", "skip-to-search"])
    getElement(id).hidden = state.view === "matrix";
  getElement("matrix").hidden = state.view !== "matrix";
  if (state.view === "matrix") return matrix.render(state);

  question.render(state);
  feedback.render(state);
  const loading = Promise.all([answers.render(state), gallery.render(state)]);
  loading.then(() => changes.render()); // the slowest request, and the least urgent
  return loading;
}

function refreshPage() {
  invalidateResponses();
  return renderPage();
}

async function startPage() {
  const { example } = server.status;
  if (example && !location.href.includes("#")) urlState.setState({ ...example, example: "yes" }, { replace: true });
  urlState.addListener(renderPage);
  getElement("main").hidden = false;
  setUpShortcuts();
  setUpFileTransfer((transfer) => (readState().view === "matrix" ? matrix : question).receiveTransfer(transfer));
  setUpStickyOffset();
  await restoreScrollPosition(gallery, renderPage);
}

pollStatus(() => (getElement("main").hidden ? startPage() : renderPage()));
