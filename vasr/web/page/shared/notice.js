// A message with an optional button, in an element of the class "notice".

import { createButton, createElement, setChildren } from "./dom.js";

/** Show `message` in `node`, or hide `node` if it is empty. `action` is `{ text, onclick }`. */
export function renderNotice(node, message = "", action = null) {
  node.hidden = !message;
  if (node.firstChild?.textContent !== message) {
    setChildren(node, createElement("span", {}, message), action && createButton(action.text));
  }
  if (action) node.lastChild.onclick = action.onclick;
}
