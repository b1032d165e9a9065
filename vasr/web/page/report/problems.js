// The view that lists problems.

import { createButton, createElement, getElement, setChildren } from "../shared/dom.js";
import { formatCount, formatPlural } from "../shared/format.js";
import { createProblemCard } from "./cards.js";
import { content, isSample, problems, runs, urlState } from "./data.js";
import { exportCsv } from "./export.js";
import { filterProblems, relations } from "./filters.js";

const PAGE_SIZE = 30;

function formatProblemCount(count) {
  if (!isSample) return formatPlural(count, "problem");
  const sample = `${formatCount(problems.length)} from ${formatCount(content.n)}`;
  return `${formatPlural(count, "problem")} in a sample of ${sample}`;
}

export function renderProblems(state) {
  const indices = filterProblems(state);
  getElement("other-field").hidden = !state.show.needsOther;
  getElement("relation-field").hidden = relations.size === 0;
  getElement("confidence").hidden = state.answers === "hidden" || runs.every((run) => !run.confidence);
  getElement("count").textContent = formatProblemCount(indices.length);
  getElement("export").textContent = isSample ? "Export sample as CSV" : "Export CSV";
  getElement("export").disabled = indices.length === 0;
  getElement("export").onclick = () => exportCsv(indices);
  renderList(indices, state);
}

let renderedListKey = null; // the state that the list was last rendered from

function renderList(indices, state) {
  const pageCount = Math.max(Math.ceil(indices.length / PAGE_SIZE), 1);
  const page = Math.min(state.page, pageCount);
  renderPager(page, pageCount);

  // The cards stay while the dialog is open, so that the focus can return to the button that opened it.
  const { run, other, show, relation, answers } = state;
  const key = JSON.stringify([run.label, other?.label, show.key, relation, answers, page]);
  if (key === renderedListKey) return;
  renderedListKey = key;

  const cards = indices.slice((page - 1) * PAGE_SIZE, page * PAGE_SIZE).map((i) => createProblemCard(i, state));
  const emptyNotice = createElement("p", { class: "card muted" }, "No problem passes these filters.");
  setChildren(getElement("list"), cards.length > 0 ? cards : emptyNotice);
}

function renderPager(page, pageCount) {
  const createPageButton = (text, target) =>
    createButton(text, () => goToPage(target), { disabled: target < 1 || target > pageCount });
  getElement("pager").hidden = pageCount === 1;
  setChildren(
    getElement("pager"),
    createPageButton("Previous", page - 1),
    `Page ${page} of ${pageCount}`,
    createPageButton("Next", page + 1),
  );
}

function goToPage(page) {
  urlState.setState({ page });
  scrollToListTop();
  getElement("list").focus({ preventScroll: true });
}

/** The filters are sticky, so they can change while the list is scrolled down. */
export function scrollToListTop() {
  if (getElement("problems").getBoundingClientRect().top < 0) getElement("problems").scrollIntoView();
}
