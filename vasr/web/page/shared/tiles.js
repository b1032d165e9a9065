// Square images with captions, and the row of an analogy. tiles.css has their styles.

import { createElement, isPresent } from "./dom.js";

/**
 * Return a square image with a caption.
 *
 * Without `src`, it shows `text`. `name` is the image's alternative text and tooltip. `mark` is "chosen", "right",
 * "wrong" or "missing". With `onclick`, the image is a button. With `lazy`, it loads when it nears the viewport.
 */
export function createTile({ src, text, name = "", caption, mark = "", onclick, lazy = false }) {
  const content = src ? createElement("img", { loading: lazy && "lazy", src, alt: name, title: name || null }) : text;
  const frame = onclick
    ? createElement("button", { class: "frame", type: "button", onclick }, content)
    : createElement("div", { class: "frame" }, content);
  return createElement(
    "figure",
    { class: `tile ${mark}` },
    frame,
    isPresent(caption) && createElement("figcaption", {}, caption),
  );
}

/** Return the placeholder tile for the unknown answer. */
export function createMissingTile() {
  return createTile({ text: "?", mark: "missing" });
}

/** Return the row "A : B :: C : ?" of these tiles. */
export function createAnalogyRow(a, b, c, d = createMissingTile()) {
  const createSign = (text, label) => createElement("span", { class: "sign", role: "img", "aria-label": label }, text);
  return createElement(
    "div",
    { class: "analogy" },
    a,
    createSign(":", "is to"),
    b,
    createSign("::", "as"),
    c,
    createSign(":", "is to"),
    d,
  );
}
