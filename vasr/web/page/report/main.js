// The report's entry point. The URL is the only state: controls change it, and `renderPage` draws the page from it.

import { createElement, getElement, setChildren } from "../shared/dom.js";
import { renderNotice } from "../shared/notice.js";
import { renderComparison } from "./comparison.js";
import { renderControls, setUpControls } from "./controls.js";
import { renderCurves } from "./curves.js";
import { findRun, hasAnswers, problems, runs, trainedRuns, urlState } from "./data.js";
import { availableFilters, relations } from "./filters.js";
import { setUpHeader } from "./header.js";
import { renderProblemDialog } from "./problem_dialog.js";
import { renderProblems } from "./problems.js";
import { renderRelations } from "./relations.js";

const hasBreakdown = Object.keys(runs[0].breakdown ?? {}).length > 0;
const views = [
  hasAnswers && { id: "comparison", title: "Comparison", render: renderComparison },
  hasBreakdown && { id: "relations", title: "By relation", render: renderRelations },
  trainedRuns.length > 0 && { id: "curves", title: "Curves", render: renderCurves },
  { id: "problems", title: "Problems", render: renderProblems },
].filter(Boolean);

/** Return the URL state with labels resolved. Values that this report lacks are replaced by defaults. */
function readState() {
  const params = urlState.getState();
  const viewId = params.problem ? "problems" : params.view;
  const run = findRun(params.run) ?? runs[0];
  const others = runs.filter((other) => other !== run);
  return {
    ...params,
    view: views.find((view) => view.id === viewId) ?? views[0],
    run,
    other: others.find((other) => other.label === params.other) ?? others[0],
    curve: trainedRuns.find((trained) => trained.label === params.curve),
    show: availableFilters.find((filter) => filter.key === params.show) ?? availableFilters[0],
    relation: relations.has(params.relation) ? params.relation : "",
    page: Math.max(Number.parseInt(params.page, 10) || 1, 1),
  };
}

/** Name each value in the URL that this report lacks, because `readState` substitutes a default for it. */
function renderUnknownValues(state) {
  const params = urlState.getState();
  const checks = [
    ["view", "view", views.some((view) => view.id === params.view)],
    ["run", "run", findRun(params.run)],
    ["other", "run", findRun(params.other)],
    ["curve", "curves of the run", state.curve],
    ["show", "filter", state.show.key === params.show],
    ["relation", "relation", state.relation],
    ["problem", "problem", problems.some((problem) => problem.id === params.problem)],
  ];
  const unknown = checks.filter(([key, , isKnown]) => params[key] && !isKnown);
  const names = unknown.map(([key, noun]) => `no ${noun} “${params[key]}”`);
  const message = names.length > 0 ? `This report has ${names.join(", ")}. The default is shown instead.` : "";
  const onclick = () => urlState.resetKeys(unknown.map(([key]) => key));
  renderNotice(getElement("not-found"), message, { text: "Dismiss", onclick });
}

let renderedView = null;

function renderPage() {
  const state = readState();
  const focused = document.activeElement;
  for (const view of views) {
    const isActive = view === state.view;
    getElement(view.id).hidden = !isActive;
    view.link.href = urlState.getHref({ view: view.id, problem: "", answer: "" });
    view.link.ariaCurrent = isActive ? "page" : null;
  }
  renderUnknownValues(state);
  renderControls(state);
  state.view.render(state);

  if (renderedView && renderedView !== state.view) window.scrollTo(0, 0);
  renderedView = state.view;
  // The followed link may have been removed, which would reset the tab position.
  if (!focused.isConnected || focused.closest("[hidden]")) getElement(state.view.id).focus({ preventScroll: true });
  renderProblemDialog(state);
}

function setUpViewLinks() {
  for (const view of views) view.link = createElement("a", {}, view.title);
  setChildren(
    getElement("views"),
    views.map((view) => view.link),
  );
}

setUpHeader();
setUpViewLinks();
setUpControls();
urlState.addListener(renderPage);
renderPage();
