// A modal dialog. dialog.css has its styles.

import { createButton, createElement } from "./dom.js";

/**
 * Show `content` in a modal dialog, and return the dialog. `actions` are buttons beside its Close button.
 *
 * That button, Escape and a click outside it call `onDismiss`, which must lead to `closeDialog`.
 */
export function openDialog({ title, content, actions = [], onDismiss }) {
  const closeButton = createButton("Close", onDismiss, { autofocus: true });
  const buttons = createElement("div", { class: "toolbar" }, actions, closeButton);
  const header = createElement("div", { class: "card-header" }, createElement("h2", {}, title), buttons);
  const dialog = createElement(
    "dialog",
    { "aria-label": title, oncancel: onDismiss, onclick: dismissIfOutside },
    header,
    content,
  );

  // A click on the backdrop and one on the dialog's padding have the same target. The second click of the double
  // click that opened the dialog is ignored.
  function dismissIfOutside(event) {
    const box = dialog.getBoundingClientRect();
    const isInside = box.left <= event.x && event.x <= box.right && box.top <= event.y && event.y <= box.bottom;
    if (event.target === dialog && !isInside && event.detail < 2) onDismiss();
  }

  document.body.append(dialog);
  dialog.showModal();
  return dialog;
}

export function closeDialog(dialog) {
  dialog.close(); // restores the previous focus
  dialog.remove();
}
