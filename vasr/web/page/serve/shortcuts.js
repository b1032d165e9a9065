// Keyboard shortcuts, and double clicks.

import { getElement } from "../shared/dom.js";
import { chooseFrame, readState } from "./state.js";

export function setUpShortcuts() {
  getElement("skip-to-search").addEventListener("click", focusSearch);
  document.addEventListener("keydown", handleKey);
  // The first click advances the frame or replaces the answers, so the second would act on another target.
  document.addEventListener(
    "click",
    (event) => event.detail > 1 && event.target.closest("button") && event.stopPropagation(),
    { capture: true },
  );
}

function focusSearch() {
  getElement("search-text").focus();
  getElement("search-text").select();
}

/** "/" and Ctrl+K focus the search box. "a", "b" and "c" choose a frame. */
function handleKey(event) {
  const { view, roles } = readState();
  if (view === "matrix" || document.querySelector("dialog")) return;
  const hasModifier = event.ctrlKey || event.metaKey;
  const isPlainKey = !hasModifier && !event.altKey && !event.target.matches("input, select");
  if ((hasModifier && event.key === "k") || (isPlainKey && event.key === "/")) {
    event.preventDefault();
    focusSearch();
  } else if (isPlainKey && roles.includes(event.key)) {
    chooseFrame(event.key);
  }
}
