// The frame of A, B or C. Its controls are never replaced, so a render loses neither a click nor the focus.

import { createElement, setChildren } from "../shared/dom.js";
import { createTile } from "../shared/tiles.js";
import { createTextTerm, getImageUrl, getTermText } from "./api.js";
import { server } from "./connection.js";
import { addDropTarget, createFileButton, describeTransfer } from "./file_transfer.js";
import { chooseFrame, setTerm } from "./state.js";
import { Uploader } from "./uploader.js";

export class TermFrame {
  #term = null;

  /** `onError(message)` reports a file that cannot be used. */
  constructor(role, onError) {
    this.role = role;
    this.letter = role.toUpperCase();
    this.onError = onError;
    this.uploader = new Uploader(this.letter);
    const onTransfer = (transfer) => this.receiveTransfer(transfer);

    this.tile = createTile({ onclick: () => chooseFrame(role) });
    this.button = this.tile.querySelector("button");
    this.button.ariaLabel = `Choose ${this.letter}`;
    this.button.ariaKeyShortcuts = this.letter;
    this.textInput = createElement("input", {
      class: "compact",
      placeholder: "words",
      "aria-label": `Words for ${this.letter}`,
      maxlength: 1000,
      autocomplete: "off",
      onchange: () => this.setTerm(createTextTerm(this.textInput.value.trim())),
    });
    const fileButton = createFileButton({ text: "File", label: `File for ${this.letter}`, onTransfer });
    const letter = createElement("span", { class: "letter", "aria-hidden": "true" }, this.letter);
    const controls = createElement("div", { class: "term-controls" }, this.textInput, fileButton);
    this.node = createElement(
      "div",
      { class: "term", id: `term-${role}` },
      this.tile,
      letter,
      this.uploader.progress,
      controls,
    );
    addDropTarget(this.node, onTransfer);
  }

  setTerm(term) {
    this.uploader.abort();
    this.onError("");
    setTerm(this.role, term);
  }

  async receiveTransfer({ files, hasDirectory, imageId }) {
    if (imageId) {
      this.setTerm(imageId);
    } else if (hasDirectory || files.length !== 1) {
      const dropped = describeTransfer({ files, hasDirectory });
      this.onError(`${this.letter} takes one image, but got ${dropped}. Drop one image file.`);
    } else {
      this.onError("");
      const outcome = await this.uploader.uploadFiles(files);
      if (outcome?.error) this.onError(`${this.letter}: ${outcome.error.message}`);
      else if (outcome) this.setTerm(outcome.value[0]);
    }
  }

  render(state) {
    const isChosen = state.frame === this.role;
    this.node.hidden = !state.roles.includes(this.role);
    this.tile.classList.toggle("chosen", isChosen);
    this.button.ariaPressed = String(isChosen);
    this.textInput.hidden = !server.status.reads_text;

    const term = state[this.role];
    if (term === this.#term) return; // an unchanged term must not overwrite partial input
    this.#term = term;
    const text = getTermText(term);
    this.textInput.value = text;
    this.tile.classList.toggle("empty", !term);
    setChildren(this.button, text ? `“${text}”` : term && this.#createImage(term));
  }

  #createImage(id) {
    const image = createElement("img", { src: getImageUrl(id), alt: "" });
    image.addEventListener("error", () => {
      if (!image.isConnected) return;
      setChildren(this.button, "Image not found");
      this.#term = null; // the next render tries again
    });
    return image;
  }
}
