// The page's state. It is in the URL, so a question survives a reload and can be bookmarked.

import { UrlState } from "../shared/url_state.js";
import { server } from "./connection.js";

export const ROLES = ["a", "b", "c"];
export const EMPTY_QUESTION = { a: "", b: "", c: "", change: "", example: "", frame: "" };

export const urlState = new UrlState({
  view: "", // "pair", "words" or "matrix"; by default, the one that the question needs
  a: "",
  b: "",
  c: "",
  change: "", // in words, instead of A and B
  example: "", // "yes" until the user edits the example that the page opened with
  frame: "", // the role that the next click in the gallery sets; by default, the first empty one
  reasoner: "",
  other: "", // the reasoner that is shown beside it
  q: "", // the gallery's search
  image: "", // the id of the answer in the dialog
  panels: "", // a matrix's image ids, separated by spaces
  candidates: "",
});

/** Return the URL state, with defaults in place of empty values and of values that the server lacks. */
export function readState() {
  const params = urlState.getState();
  const { reasoners } = server.status;
  const view = [params.view, params.change && "words", "pair"].find((name) => listViews().includes(name));
  const roles = view === "words" ? ["c"] : ROLES;
  const keys = view === "words" ? ["c", "change"] : ROLES;
  const usesReasoner = view === "pair";
  return {
    ...params,
    view,
    roles,
    frame: roles.includes(params.frame) ? params.frame : (roles.find((role) => !params[role]) ?? roles[0]),
    // The terms of an API request, or null until all are set.
    question: keys.every((key) => params[key]) ? Object.fromEntries(keys.map((key) => [key, params[key]])) : null,
    reasoner: usesReasoner ? (reasoners.includes(params.reasoner) ? params.reasoner : reasoners[0]) : null,
    other: usesReasoner && reasoners.includes(params.other) ? params.other : null,
  };
}

export function listViews() {
  return server.status.reads_text ? ["pair", "words", "matrix"] : ["pair", "matrix"];
}

/** Set a term. If its frame is the chosen one, the first empty frame becomes the chosen one. */
export function setTerm(role, term) {
  const state = readState();
  // A new A starts a new question; a new B or C modifies the example.
  const cleared = state.example && role === "a" ? { b: "", c: "" } : {};
  const changes = { ...cleared, example: "", [role]: term };
  const emptyRole = state.roles.find((name) => !{ ...state, ...changes }[name]);
  urlState.setState({ ...changes, frame: role === state.frame ? (emptyRole ?? role) : state.frame });
}

export function chooseFrame(role) {
  urlState.setState({ frame: role }, { replace: true });
}

/** Return the message for a request that failed. It names the frames whose image the server lacks. */
export function describeError(error, state) {
  const letters = state.roles.filter((role) => state[role] === error.term).map((role) => role.toUpperCase());
  if (letters.length === 0) return error.message;
  return (
    `The image in ${letters.join(" and ")} is no longer on the server: it was deleted or replaced, ` +
    "or it was an upload from before a restart. Choose or upload it again."
  );
}
