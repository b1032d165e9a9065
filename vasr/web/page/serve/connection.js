// The server's status. It is polled, so that the page follows the gallery and recovers from a restart.

import { getElement } from "../shared/dom.js";
import { formatCount } from "../shared/format.js";
import { renderNotice } from "../shared/notice.js";
import { callApi } from "./api.js";

const POLL_INTERVAL_MS = 1000;
const LOADING_POLL_INTERVAL_MS = 300;

/** `status` is the latest ready status. `revision` increases whenever requests must be repeated. */
export const server = { status: null, revision: 0 };

/** Make the next render repeat its requests. */
export function invalidateResponses() {
  server.revision += 1;
}

/** Return a value that changes whenever a response about the gallery may be out of date. */
export function getGalleryRevision() {
  return `${server.revision}.${server.status.version}`;
}

/** Poll for ever, and await `onChange` when the server becomes ready and whenever its gallery changes. */
export async function pollStatus(onChange) {
  let isReady = false;
  for (;;) {
    const status = await fetchStatus();
    const isChanged = (key) => status[key] !== server.status[key];
    if (status?.ready && (!isReady || ["version", "pending_photos"].some(isChanged))) {
      server.status = status;
      if (!isReady) invalidateResponses();
      // Awaited, or a gallery that changes continuously would abort every request before it finishes.
      await onChange();
    }
    isReady = Boolean(status?.ready);
    await waitForNextPoll(server.status ? POLL_INTERVAL_MS : LOADING_POLL_INTERVAL_MS);
  }
}

/** Return the status, or null after showing why there is none. */
async function fetchStatus() {
  try {
    const status = await callApi("api/status");
    const isRestarting = !status.ready && server.status !== null;
    renderNotice(getElement("connection"), isRestarting ? "The server restarted, and is loading the gallery." : "");
    getElement("loading").hidden = status.ready || isRestarting;
    if (!status.ready) renderProgress(status.progress);
    return status;
  } catch (error) {
    renderNotice(getElement("connection"), error.message);
    return null;
  }
}

function renderProgress({ task, done, total, unit }) {
  getElement("task").textContent = task;
  getElement("progress-count").textContent = total ? `${formatCount(done)} of ${formatCount(total)} ${unit}` : "";
  if (total) {
    getElement("progress").value = done / total;
  } else {
    getElement("progress").removeAttribute("value");
  }
}

async function waitForNextPoll(intervalMs) {
  await new Promise((resolve) => setTimeout(resolve, intervalMs));
  await new Promise(requestAnimationFrame); // suspended while the tab is hidden
}
