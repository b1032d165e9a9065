/**
 * A page's state, stored in the URL fragment as "#key=value&…", for sharing, reloading and browser history.
 *
 * `defaults` has every key; values are strings, and default values are omitted from the URL. The values are user
 * input, so validate them.
 */
export class UrlState {
  #listeners = [];
  #isGoingBack = false;

  constructor(defaults) {
    this.defaults = defaults;
    // Unlike "hashchange", this fires before the browser restores the scroll position.
    window.addEventListener("popstate", () => {
      this.#isGoingBack = false;
      this.#notifyListeners();
    });
  }

  /** Call `listener` after `setState`, a followed link, Back or Forward. */
  addListener(listener) {
    this.#listeners.push(listener);
  }

  getState() {
    const params = new URLSearchParams(location.hash.slice(1));
    const entries = Object.entries(this.defaults).map(([key, value]) => [key, params.get(key) ?? value]);
    return Object.fromEntries(entries);
  }

  /** Return the URL of the state with `changes` applied, for a link. */
  getHref(changes = {}) {
    const entries = Object.entries({ ...this.getState(), ...changes });
    const changed = entries.filter(([key, value]) => String(value) !== this.defaults[key]);
    return `#${new URLSearchParams(changed)}`;
  }

  /** Apply `changes` as a new history entry, or to the current entry if `replace`. */
  setState(changes, { replace = false } = {}) {
    const href = this.getHref(changes);
    if (replace || href === this.getHref()) {
      history.replaceState(history.state, "", href);
    } else {
      history.pushState(null, "", href);
    }
    this.#notifyListeners();
  }

  /** Apply `changes` that open a dialog, as a history entry that Back or `popDialogState` leaves. */
  pushDialogState(changes) {
    history.pushState({ isDialog: true }, "", this.getHref(changes));
    this.#notifyListeners();
  }

  /** Leave the dialog's history entry, so that Back does not reopen it. If a link opened it, apply `changes`. */
  popDialogState(changes) {
    if (!history.state?.isDialog) {
      this.setState(changes, { replace: true });
    } else if (!this.#isGoingBack) {
      this.#isGoingBack = true; // `history.back` is asynchronous, and a second call would leave the page
      history.back();
    }
  }

  /** Reset `keys` to their defaults, in the current history entry. */
  resetKeys(keys) {
    this.setState(Object.fromEntries(keys.map((key) => [key, this.defaults[key]])), { replace: true });
  }

  #notifyListeners() {
    for (const listener of this.#listeners) listener();
  }
}
