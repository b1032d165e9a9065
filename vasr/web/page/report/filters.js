// The filters of the list of problems.

import { getRelationKey, hasAnswers, hasDisagreement, isRight, isTie, isWrong, problems, runs } from "./data.js";

// The options of "Show". `matches` takes an index into `problems`, the run and the other run.
const FILTERS = [
  { key: "all", title: "all problems", matches: () => true },
  { key: "right", title: "right", needsAnswers: true, matches: (i, run) => isRight(run, i) },
  { key: "wrong", title: "wrong", needsAnswers: true, matches: (i, run) => isWrong(run, i) },
  { key: "tie", title: "ties", matches: (i, run) => isTie(run, i) },
  {
    key: "only-wrong",
    title: "wrong, other right",
    needsAnswers: true,
    needsOther: true,
    matches: (i, run, other) => isWrong(run, i) && isRight(other, i),
  },
  {
    key: "only-right",
    title: "right, other wrong",
    needsAnswers: true,
    needsOther: true,
    matches: (i, run, other) => isRight(run, i) && isWrong(other, i),
  },
  {
    key: "disagree",
    title: "other disagrees",
    needsOther: true,
    matches: (i, run, other) => hasDisagreement(run, other, i),
  },
];
export const availableFilters = FILTERS.filter((filter) => hasAnswers || !filter.needsAnswers).filter(
  (filter) => runs.length > 1 || !filter.needsOther,
);

/** Return a map from each relation's key to its label. The breakdown may have some that the sample lacks. */
function findRelations() {
  const groups = Object.entries(runs[0].breakdown ?? {});
  const scored = groups.flatMap(([group, scores]) => Object.keys(scores).map((label) => [group, label]));
  const listed = problems.flatMap((problem) => problem.relations);
  const labels = new Map([...scored, ...listed].map((relation) => [getRelationKey(relation), relation[1]]));
  return new Map([...labels].sort(([a], [b]) => a.localeCompare(b, "en")));
}

export const relations = findRelations();

/** Return the indices into `problems` that pass the filters. */
export function filterProblems({ run, other, show, relation }) {
  const hasRelation = (i) => !relation || problems[i].relations.map(getRelationKey).includes(relation);
  return [...problems.keys()].filter((i) => show.matches(i, run, other) && hasRelation(i));
}
