// The gallery: all images or those that match a search, loaded page by page.

import { getElement, setText } from "../shared/dom.js";
import { formatPlural } from "../shared/format.js";
import { renderNotice } from "../shared/notice.js";
import { createTile } from "../shared/tiles.js";
import { callApi, getImageUrl, LatestTask } from "./api.js";
import { getGalleryRevision, server } from "./connection.js";
import { updateList } from "./list.js";
import { urlState } from "./state.js";

const PAGE_SIZE = 60;

export class GalleryView {
  images = [];
  initialCount = PAGE_SIZE; // how many images the first request loads
  #task = new LatestTask();
  #request = { q: null, revision: null, loading: null };
  #isBusy = false;
  #endObserver = new IntersectionObserver(([entry]) => entry.isIntersecting && this.#loadNextPage(), {
    rootMargin: "300px",
  });

  /** `onSelect(image)` is called for a click on an image. */
  constructor(onSelect) {
    this.onSelect = onSelect;
    this.input = getElement("search-text");
    getElement("search").addEventListener("submit", (event) => {
      event.preventDefault();
      this.#search(this.input.value.trim());
    });
    this.input.addEventListener("input", () => this.input.value || this.#search(""));
    getElement("load-more").addEventListener("click", () => this.#loadNextPage());
  }

  /** Return a promise that resolves when the images are shown. */
  render({ q }) {
    this.input.placeholder = server.status.reads_text ? "Words or file name" : "File name";
    const previous = this.#request;
    if (q !== previous.q) {
      this.input.value = q;
      getElement("images").ariaBusy = "true";
      scrollToGalleryTop();
      this.#startRequest(q, previous.q === null ? this.initialCount : 0);
    } else if (previous.revision !== getGalleryRevision()) {
      this.#startRequest(q, this.images.length);
    }
    return this.#request.loading;
  }

  #search(q) {
    this.#request.revision = null; // a search for the same text is repeated
    urlState.setState({ q });
  }

  #startRequest(q, count) {
    this.#request = { q, revision: getGalleryRevision(), loading: this.#loadImages(q, [], Math.max(count, PAGE_SIZE)) };
  }

  #loadNextPage() {
    if (!this.#isBusy) this.#loadImages(this.#request.q, this.images, this.images.length + PAGE_SIZE);
  }

  /** Show the first `count` results, of which `loaded` need no request. */
  async #loadImages(q, loaded, count) {
    this.#isBusy = true;
    const outcome = await this.#task.run((signal) => fetchImages(q, loaded, count, signal));
    if (!outcome) return;
    const { value: { images, total } = { images: loaded, total: null }, error } = outcome;
    renderNotice(getElement("search-error"), error?.message, { text: "Try again", onclick: () => this.#search(q) });
    setText(getElement("search-summary"), error ? "" : formatSummary(q, total));
    updateList(getElement("images"), images, (image) =>
      createTile({ src: getImageUrl(image.id), name: image.image, lazy: true, onclick: () => this.onSelect(image) }),
    );
    getElement("images").ariaBusy = "false";
    getElement("load-more").hidden = Boolean(error) || images.length >= total;
    this.images = images;
    this.#isBusy = false;
    // Observing again reports the button if it is still near the viewport.
    this.#endObserver.disconnect();
    this.#endObserver.observe(getElement("load-more"));
  }
}

async function fetchImages(q, loaded, count, signal) {
  const images = [...loaded];
  for (;;) {
    const limit = Math.min(count - images.length, server.status.limits.items);
    const page = await callApi(`api/images?${new URLSearchParams({ q, offset: images.length, limit })}`, { signal });
    images.push(...page.images);
    if (page.images.length < limit || images.length >= count) return { images, total: page.total };
  }
}

function formatSummary(q, total) {
  if (!q) return formatPlural(total, "photo");
  return total > 0 ? `${formatPlural(total, "photo")} for “${q}”, best first` : `No photo matches “${q}”.`;
}

/** The search box is sticky, so a search can start while the gallery is scrolled down. */
function scrollToGalleryTop() {
  const offset = getElement("gallery").getBoundingClientRect().top - getElement("search").getBoundingClientRect().top;
  if (offset < -1) window.scrollBy(0, offset);
}
