// Files that are chosen, dropped or pasted.

import { createButton, createElement } from "../shared/dom.js";
import { formatPlural } from "../shared/format.js";
import { parseImageUrl } from "./api.js";

const ACCEPTED_FILES = "image/*,.heic,.heif,.jp2,.ppm";

/** Return the `files` in a `DataTransfer`, whether it `hasDirectory`, and the `imageId` of a dragged gallery image. */
function readTransfer(dataTransfer) {
  return {
    files: [...dataTransfer.files],
    hasDirectory: [...dataTransfer.items].some((item) => item.webkitGetAsEntry()?.isDirectory),
    imageId: parseImageUrl(dataTransfer.getData("text/uri-list")),
  };
}

/** Call `onTransfer` for a paste of files, and for a drop outside the drop targets, which would replace the page. */
export function setUpFileTransfer(onTransfer) {
  document.addEventListener("dragover", (event) => event.preventDefault());
  document.addEventListener("drop", (event) => handleDrop(event, onTransfer));
  document.addEventListener("paste", ({ clipboardData }) => {
    if (clipboardData.files.length > 0) onTransfer(readTransfer(clipboardData));
  });
}

export function addDropTarget(node, onTransfer) {
  node.addEventListener("dragenter", () => node.classList.add("drag-over"));
  node.addEventListener("dragleave", (event) => {
    if (!node.contains(event.relatedTarget)) node.classList.remove("drag-over");
  });
  node.addEventListener("drop", (event) => {
    node.classList.remove("drag-over");
    handleDrop(event, onTransfer);
  });
}

function handleDrop(event, onTransfer) {
  event.preventDefault();
  event.stopPropagation();
  onTransfer(readTransfer(event.dataTransfer));
}

/** Return a button and its hidden file input. `onTransfer` gets `{ files }`. */
export function createFileButton({ text, label, multiple = false, onTransfer }) {
  const input = createElement("input", { type: "file", accept: ACCEPTED_FILES, multiple, hidden: true });
  input.addEventListener("change", () => {
    onTransfer({ files: [...input.files] });
    input.value = ""; // or choosing the same file again fires no event
  });
  return [createButton(text, () => input.click(), { class: "compact", "aria-label": label }), input];
}

/** "a directory", "3 files". */
export function describeTransfer({ files, hasDirectory }) {
  return hasDirectory ? "a directory" : formatPlural(files.length, "file");
}
