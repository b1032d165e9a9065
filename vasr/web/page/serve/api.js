// The API client. A term is an image id, or "text:WORDS".

const TEXT_PREFIX = "text:";
const UNREACHABLE_MESSAGE = "The server does not answer. Is “vasr serve” still running?";

/** A failed request. `status` is 0 without a response. `term` is set if the server lacks that term. */
class ApiError extends Error {
  constructor(message, status = 0, term = null) {
    super(message);
    this.isRetryable = status !== 400 && status !== 404;
    this.term = term;
  }
}

/** Return the words of a text term, or "" for an image. */
export function getTermText(term) {
  return term.startsWith(TEXT_PREFIX) ? term.slice(TEXT_PREFIX.length) : "";
}

export function createTextTerm(words) {
  return words && TEXT_PREFIX + words;
}

export function getImageUrl(id, size = "small") {
  return `images/${encodeURIComponent(id)}?size=${size}`;
}

/** Return the id in a URL from `getImageUrl`, or undefined. */
export function parseImageUrl(url) {
  return url.match(/\/images\/([0-9a-f]{32})\?/)?.[1];
}

/**
 * Return the JSON at `url`, by POST if there is a `body`, which is a file or an object. Failure throws `ApiError`.
 *
 * `onProgress` is called with the fraction of the body that has been sent, which `fetch` cannot report.
 */
export function callApi(url, { body, signal, onProgress } = {}) {
  return new Promise((resolve, reject) => {
    const request = new XMLHttpRequest();
    request.open(body ? "POST" : "GET", url);
    request.setRequestHeader("Vasr-Partial", "true"); // answer from the images embedded so far
    request.responseType = "json";
    request.onload = () => {
      const { status, response } = request;
      if (status === 200 && response) resolve(response);
      else reject(new ApiError(response?.error ?? `The request failed with status ${status}.`, status, response?.term));
    };
    request.onerror = () => reject(new ApiError(UNREACHABLE_MESSAGE));
    request.onabort = () => reject(signal.reason);
    if (onProgress) request.upload.onprogress = (event) => onProgress(event.loaded / event.total);
    signal?.addEventListener("abort", () => request.abort(), { once: true });
    request.send(body instanceof Blob ? body : JSON.stringify(body));
  });
}

/** Runs one asynchronous task at a time: starting a task aborts the previous one. */
export class LatestTask {
  #controller = new AbortController();

  /** Return `{ value }` or `{ error }` from `task(signal)`, or null if it was aborted. */
  async run(task) {
    this.abort();
    const { signal } = (this.#controller = new AbortController());
    const outcome = await task(signal).then(
      (value) => ({ value }),
      (error) => ({ error }),
    );
    return signal.aborted ? null : outcome;
  }

  abort() {
    this.#controller.abort();
  }
}
