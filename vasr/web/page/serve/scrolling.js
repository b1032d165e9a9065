// The scroll position. The browser cannot restore it, because the gallery loads after the page.

import { getElement } from "../shared/dom.js";

const STORAGE_KEY = "vasr-scroll";

/** Call `renderPage`. After a reload, load as many images as before and scroll to the same ones. */
export async function restoreScrollPosition(gallery, renderPage) {
  const getGalleryTop = () => getElement("images").getBoundingClientRect().top;
  const saved = JSON.parse(sessionStorage.getItem(STORAGE_KEY));
  const isRestorable =
    saved?.url === location.href && performance.getEntriesByType("navigation")[0].type !== "navigate";
  history.scrollRestoration = "manual";
  if (isRestorable) gallery.initialCount = saved.imageCount;
  await renderPage();
  if (isRestorable) window.scrollBy(0, getGalleryTop() - saved.galleryTop);

  window.addEventListener("pagehide", () => {
    const position = { url: location.href, imageCount: gallery.images.length, galleryTop: getGalleryTop() };
    sessionStorage.setItem(STORAGE_KEY, JSON.stringify(window.scrollY > 0 ? position : null));
  });
}

/** Keep --question-height current. On a phone, the search box sticks below the question. */
export function setUpStickyOffset() {
  const question = getElement("question");
  const observer = new ResizeObserver(() =>
    document.documentElement.style.setProperty("--question-height", `${question.offsetHeight}px`),
  );
  observer.observe(question);
}
