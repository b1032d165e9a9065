// The title, the links between the views, and the notice about a bookmark that this server cannot follow.

import { getElement, setText } from "../shared/dom.js";
import { formatCount, formatPlural } from "../shared/format.js";
import { renderNotice } from "../shared/notice.js";
import { server } from "./connection.js";
import { listViews, urlState } from "./state.js";

const TITLES = { pair: "A is to B as C is to ?", words: "This photo, but…", matrix: "What completes the matrix?" };

export function renderHeader(state) {
  const { photos, pending_photos: pendingCount, backbone } = server.status;
  getElement("main").dataset.view = state.view;
  setText(getElement("title"), TITLES[state.view]);
  const pending = pendingCount ? `. The answers lack ${formatCount(pendingCount)} more, which are being embedded.` : "";
  setText(getElement("summary"), `${formatPlural(photos, "photo")}, embedded by ${backbone}${pending}`);
  for (const link of getElement("views").children) {
    const { view } = link.dataset;
    link.hidden = !listViews().includes(view);
    link.href = urlState.getHref({ view, image: "" });
    link.ariaCurrent = view === state.view ? "page" : null;
  }
  renderUnknownValues();
}

function renderUnknownValues() {
  const params = urlState.getState();
  const { reasoners, reads_text: readsText } = server.status;
  const isUnknown = (name) => name && !reasoners.includes(name);
  const messages = {
    reasoner:
      isUnknown(params.reasoner) &&
      `This server has no reasoner “${params.reasoner}”, so ${reasoners[0]} answers instead.`,
    other: isUnknown(params.other) && `This server has no reasoner “${params.other}” to compare with.`,
    change: params.change && !readsText && `This server's backbone cannot read the change “${params.change}”.`,
  };
  const keys = Object.keys(messages).filter((key) => messages[key]);
  const action = { text: "Dismiss", onclick: () => urlState.resetKeys(keys) };
  renderNotice(getElement("not-found"), keys.map((key) => messages[key]).join(" "), action);
}
