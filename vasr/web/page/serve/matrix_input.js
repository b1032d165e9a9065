// The images of a matrix's panels, or of its candidates.

import { createElement, setChildren } from "../shared/dom.js";
import { renderNotice } from "../shared/notice.js";
import { getImageUrl } from "./api.js";
import { addDropTarget, createFileButton, describeTransfer } from "./file_transfer.js";
import { urlState } from "./state.js";
import { Uploader } from "./uploader.js";

export class MatrixInput {
  /** `key` is the state key of its image ids. `counts` describes the file counts that `isValidCount` accepts. */
  constructor({ key, title, counts, isValidCount }) {
    Object.assign(this, { key, title, counts, isValidCount });
    const onTransfer = (transfer) => this.receiveTransfer(transfer);
    this.uploader = new Uploader(title);
    this.error = createElement("p", { class: "notice error small", role: "alert", hidden: true });
    this.previews = createElement("div", { class: "previews" });
    const fileButton = createFileButton({
      text: "Choose files",
      label: `Choose files for ${title}`,
      multiple: true,
      onTransfer,
    });
    this.node = createElement(
      "div",
      { class: "matrix-input", id: `matrix-${key}` },
      createElement("div", { class: "card-header" }, createElement("h2", {}, title), fileButton),
      createElement(
        "p",
        { class: "small muted" },
        `Drop or paste ${counts}. Several files are taken in the order of their names.`,
      ),
      this.uploader.progress,
      this.error,
      this.previews,
    );
    addDropTarget(this.node, onTransfer);
  }

  listIds(state) {
    return state[this.key].split(" ").filter(Boolean);
  }

  async receiveTransfer({ files, hasDirectory }) {
    if (hasDirectory || !this.isValidCount(files.length)) {
      renderNotice(this.error, `Expected ${this.counts}, but got ${describeTransfer({ files, hasDirectory })}.`);
      return;
    }
    renderNotice(this.error);
    const sorted = files.toSorted((a, b) => a.name.localeCompare(b.name, "en", { numeric: true }));
    const outcome = await this.uploader.uploadFiles(sorted);
    if (outcome?.error) {
      renderNotice(this.error, outcome.error.message);
    } else if (outcome) {
      urlState.setState({ [this.key]: outcome.value.join(" ") });
    }
  }

  reset() {
    this.uploader.abort();
    renderNotice(this.error);
  }

  render(state) {
    const ids = this.listIds(state);
    const size = ids.length === 1 ? "large" : "small";
    this.previews.dataset.count = ids.length;
    const images = ids.map((id, index) => ({ src: getImageUrl(id, size), alt: `${this.title}, image ${index + 1}` }));
    setChildren(
      this.previews,
      images.map((attributes) => createElement("img", attributes)),
    );
  }
}
