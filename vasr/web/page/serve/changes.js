// The changes that the gallery can show, each a button that starts from its example.

import { createButton, createElement, getElement, setText } from "../shared/dom.js";
import { callApi, getImageUrl } from "./api.js";
import { getGalleryRevision } from "./connection.js";
import { updateList } from "./list.js";
import { readState } from "./state.js";

export class ChangesView {
  #revision = null;
  #isBusy = false;

  /** `onStart(changes)` replaces the question in the URL state. */
  constructor(onStart) {
    this.onStart = onStart;
    getElement("expand-changes").addEventListener("click", () =>
      setExpanded(getElement("expand-changes").ariaExpanded !== "true"),
    );
    setExpanded(false);
  }

  async render() {
    if (this.#isBusy || this.#revision === getGalleryRevision()) return;
    this.#isBusy = true;
    this.#revision = getGalleryRevision();
    try {
      this.#showChanges((await callApi("api/changes")).changes);
    } catch (error) {
      this.#revision = null;
      setText(getElement("changes-note"), error.message);
      return;
    } finally {
      this.#isBusy = false;
    }
    await this.render(); // the gallery may have changed in the meantime
  }

  #showChanges(changes) {
    const note = changes.length > 0 ? "" : "None was found. You can still choose any pair of photos as A and B.";
    setText(getElement("changes-note"), note);
    getElement("changes").ariaBusy = "false";
    getElement("expand-changes").hidden = changes.length < 3;
    updateList(getElement("change-list"), changes, (change) => this.#createChangeButton(change));
  }

  #createChangeButton({ facet, from, to, example }) {
    const images = [example.a, example.b].map((id) =>
      createElement("img", { loading: "lazy", src: getImageUrl(id), alt: "" }),
    );
    const startExample = () => {
      const { view } = readState();
      this.onStart(view === "words" ? { view, c: example.c, change: to } : { view, ...example, frame: "c" });
    };
    const label = createElement("span", {}, createElement("span", { class: "muted" }, `${facet}: `), `${from} → ${to}`);
    return createButton([images, label], startExample, { class: "change", title: label.textContent });
  }
}

function setExpanded(isExpanded) {
  getElement("expand-changes").ariaExpanded = String(isExpanded);
  getElement("expand-changes").textContent = isExpanded ? "Show fewer" : "Show all";
}
