// The menus and the checkbox. A control's name is the URL state key that it sets.

import { setOptions } from "../shared/dom.js";
import { runs, trainedRuns, urlState } from "./data.js";
import { availableFilters, relations } from "./filters.js";
import { scrollToListTop } from "./problems.js";

function getControls(name) {
  return document.querySelectorAll(`main [name="${name}"]`);
}

export function renderControls(state) {
  const values = {
    run: state.run.label,
    other: state.other?.label ?? "",
    curve: state.curve?.label ?? "",
    show: state.show.key,
    relation: state.relation,
  };
  for (const [name, value] of Object.entries(values)) {
    for (const select of getControls(name)) select.value = value;
  }
  for (const select of getControls("other")) {
    for (const option of select.options) option.disabled = option.value === state.run.label;
  }
  for (const checkbox of getControls("answers")) checkbox.checked = state.answers === "hidden";
}

function handleControlChange({ target }) {
  if (target.name === "answers") {
    urlState.setState({ answers: target.checked ? "hidden" : "shown" });
  } else {
    urlState.setState({ [target.name]: target.value, page: "1" });
    scrollToListTop();
  }
}

export function setUpControls() {
  const listRunOptions = (runList) => runList.map((run) => [run.label, run.label]);
  const selectOptions = {
    run: listRunOptions(runs),
    other: listRunOptions(runs),
    curve: [["", "all runs"], ...listRunOptions(trainedRuns)],
    show: availableFilters.map((filter) => [filter.key, filter.title]),
    relation: [["", "any"], ...relations],
  };
  for (const [name, options] of Object.entries(selectOptions)) {
    const labelled = options.map(([value, text]) => [value, text || "(no label)"]);
    for (const select of getControls(name)) setOptions(select, labelled);
  }
  for (const control of document.querySelectorAll("main [name]")) {
    control.autocomplete = "off"; // or the browser restores the previous value over the URL's
    control.addEventListener("change", handleControlChange);
  }
}
