// Uploads with a progress bar.

import { createElement } from "../shared/dom.js";
import { callApi, LatestTask } from "./api.js";
import { invalidateResponses, server } from "./connection.js";

/** Uploads the files of one input. A new upload aborts the previous one, so the latest choice wins. */
export class Uploader {
  #task = new LatestTask();

  constructor(label) {
    this.progress = createElement("progress", { "aria-label": `Upload for ${label}`, hidden: true });
  }

  /** Return the files' ids as `{ value }`, or `{ error }`, or null if the upload was aborted. */
  async uploadFiles(files) {
    this.progress.removeAttribute("value");
    this.progress.hidden = false;
    const outcome = await this.#task.run(async (signal) => {
      const ids = [];
      for (const file of files) {
        const onProgress = (fraction) => (this.progress.value = (ids.length + fraction) / files.length);
        ids.push(await uploadFile(file, signal, onProgress));
      }
      return ids;
    });
    if (outcome) this.progress.hidden = true;
    if (outcome?.value) invalidateResponses(); // a request may have failed because a restart lost the same ids
    return outcome;
  }

  abort() {
    this.#task.abort();
    this.progress.hidden = true;
  }
}

async function uploadFile(file, signal, onProgress) {
  const maxBytes = server.status.max_upload_bytes;
  try {
    if (file.size > maxBytes) {
      throw new Error(`Cannot use this file: it is larger than ${maxBytes / 2 ** 20} MB; scale it down.`);
    }
    return (await callApi("api/uploads", { body: file, signal, onProgress })).id;
  } catch (error) {
    throw new Error(`${file.name}: ${error.message}`, { cause: error });
  }
}
