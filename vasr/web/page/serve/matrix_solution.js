// A solved matrix: its candidates, its rules and its drawing. Candidates are numbered from 0, as in the drawing.

import { createElement } from "../shared/dom.js";
import { createTile } from "../shared/tiles.js";
import { getImageUrl } from "./api.js";

function listBestCandidates({ ranking }) {
  return ranking.filter((candidate) => candidate.score === ranking[0].score);
}

export function describeMatrixAnswer(solution) {
  const numbers = listBestCandidates(solution).map(({ index }) => `#${index}`);
  if (numbers.length === 1) return `Candidate ${numbers[0]} completes the matrix.`;
  return `No single answer: candidates ${new Intl.ListFormat("en").format(numbers)} fit equally well.`;
}

export function createMatrixSolution(solution) {
  const best = listBestCandidates(solution);
  const tiles = solution.ranking
    .toSorted((a, b) => a.index - b.index)
    .map((candidate) => {
      const number = `#${candidate.index}`;
      const [mark, word] = best.length === 1 ? ["right", "answer"] : ["chosen", "tied"];
      const marked = best.includes(candidate) ? { mark, caption: `${number} ${word}` } : { caption: number };
      return createTile({ src: getImageUrl(candidate.id), name: `Candidate ${number}`, ...marked });
    });
  const rules = solution.rules.map((rule) => createElement("li", {}, rule));
  const pictureUrl = getImageUrl(solution.picture, "large");
  const picture = createElement("img", { src: pictureUrl, alt: "The objects in each panel, the rules and the answer" });
  return [
    createElement("div", { id: "matrix-ranking", class: "tiles" }, tiles),
    createElement("h3", {}, "Rules"),
    rules.length > 0
      ? createElement("ul", { id: "rules" }, rules)
      : createElement("p", {}, "No rule fits, so the answer is a guess."),
    createElement("h3", {}, "The objects that were found"),
    createElement("a", { id: "drawing", href: pictureUrl, target: "_blank", title: "Open at full size" }, picture),
  ];
}
