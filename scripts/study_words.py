"""Measure changes in words, reasons and feedback against true labels. A split's images are the gallery."""

from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any
from unittest import mock

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

import vasr
from reasoners.vector.reasons import CHANGE_KEY
from reasoners.vector.taxonomy import list_terms
from reasoners.vector.vocabulary import GENERAL_FACETS
from scripts.labelled_split import LabelledSplit, create_parser
from vasr.core.metrics import compute_calibration_error

TOP = 40  # deep enough to reach a wrong answer after the right ones
CORRECTION_COUNT, SEED_COUNT = 50, 3
BIN_COUNT = 10
OpenSolver = Callable[..., Any]  # takes the last arguments of `create_solver`


def compute_auroc(positives: Tensor, negatives: Tensor) -> float:
    return float((positives[:, None] - negatives).sign().mean() + 1) / 2


def format_share(values: Sequence[bool] | Tensor) -> str:
    return f"{torch.as_tensor(values).float().mean():.1%}"


def get_label_facets(split: LabelledSplit) -> dict[str, list[str]]:
    """Return the labels as a user's facets."""
    return {
        attribute: [description["phrases"].get(label, label) for label in description["labels"]]
        for attribute, description in split.attributes.items()
    }


def select_first_wrong(solution: Any, split: LabelledSplit, right: Tensor) -> Any:
    """Return what would be the first answer if the right ones were not in the gallery."""
    return next(answer for answer in solution.ranking if not right[split.indices[answer.image]])


def create_solver(split: LabelledSplit, cache: Any, removed_facets: Sequence[str] = (), **options: Any) -> vasr.Solver:
    """Return a solver on the split's images, whose general vocabulary lacks `removed_facets`."""
    vocabulary = {name: words for name, words in GENERAL_FACETS.items() if name not in removed_facets}
    with mock.patch.dict(GENERAL_FACETS, vocabulary, clear=True):
        solver = vasr.Solver(split.paths, cache=cache, **options)
        if removed_facets:  # a reasoner reads the vocabulary at its first query
            solver.solve("text:thing", "text:object", split.paths[split.names[0]])
    return solver


def list_path_queries(split: LabelledSplit) -> list[list[Any]]:
    return [[split.paths[split.names[index]] for index in row[:3]] for row in split.analogies.tolist()]


def measure_baselines(split: LabelledSplit, solver: vasr.Solver, attribute: str, right: Tensor) -> str:
    """Return recall at 1 of the image-plus-text sum, and of `solver` with `text:` terms for A and B."""
    _, _, c, d = split.analogies[split.list_queries(attribute)].T
    targets = [split.get_phrase(attribute, image) for image in d.tolist()]
    assert solver.reader.text_embedder
    images = F.normalize(split.vectors, dim=-1)
    texts = torch.from_numpy(solver.reader.text_embedder([f"a photo of a {text}" for text in targets])).float()
    scores = (images[c] + F.normalize(texts)) @ images.T
    paths = [split.paths[split.names[image]] for image in c.tolist()]
    queries = [("text:thing", f"text:{text}", path) for text, path in zip(targets, paths, strict=True)]
    answers = [split.indices[solution.ranking[0].image] for solution in solver.solve_batch(queries, top=1)]
    firsts = {"image + text": scores.scatter(1, c[:, None], -torch.inf).argmax(1), solver.name: torch.tensor(answers)}
    return ", ".join(f"{title} {format_share(right.gather(1, first[:, None]))}" for title, first in firsts.items())


def study_word_changes(split: LabelledSplit, open_solver: OpenSolver) -> None:
    """The facets that describe the changed attribute are removed from the vocabulary."""
    all_right = split.find_right_answers(for_words=True)
    matches, outcomes, has_answer = [], [], []
    for attribute, description in split.attributes.items():
        solver = open_solver(removed_facets=description["facets"], reasoner="facets")  # `edit` uses no reasoner
        queries, hits, claims = split.list_queries(attribute), [], []
        for query in queries:
            c, d = split.analogies[query, 2:].tolist()
            solution = solver.edit(split.paths[split.names[c]], split.get_phrase(attribute, d), top=TOP)
            first, right = solution.ranking[0], all_right[query]
            hits.append(bool(right[split.indices[first.image]]))
            has_answer.append(query % 2 == 0)
            matches.append((first if has_answer[-1] else select_first_wrong(solution, split, right)).match)
            outcomes.append(has_answer[-1] and hits[-1])
            if CHANGE_KEY in first.changed and (label := split.labels[attribute][split.indices[first.image]]):
                claims.append(label == split.labels[attribute][d])
        print(
            f"  {attribute}: recall@1 {format_share(hits)} of {len(hits)};",
            measure_baselines(split, solver, attribute, all_right[queries]),
            f"; words stated {len(claims)} times, truly {format_share(claims)}" if claims else "",
        )
    probabilities, mask = torch.tensor(matches), torch.tensor(has_answer)
    error = compute_calibration_error(probabilities[:, None], np.array(outcomes), BIN_COUNT)
    print(
        f"  right answers removed for half: AUROC {compute_auroc(probabilities[mask], probabilities[~mask]):.3f},",
        f"calibration error {error:.3f}",
    )


def judge_changes(split: LabelledSplit, query: int, answer: Any, has_label_facets: bool) -> Counter[str]:
    """Count the statements in `answer.changed`. One about a facet or image without a label is not judged.

    A change is right if the two labels differ and each term is true of its image: it is, or is a broader term of, one
    of the label's words in study_words.json.
    """
    counts: Counter[str] = Counter(answers=1, stated=len(answer.changed), explained=bool(answer.changed))
    c, d = split.analogies[query, 2:].tolist()
    for attribute, description in split.attributes.items():
        words = description["labels"]
        if has_label_facets:
            words = {label: [description["phrases"].get(label, label), *values] for label, values in words.items()}
        before, after, expected = (split.labels[attribute][i] for i in (c, split.indices[answer.image], d))
        for facet in {*description["facets"], attribute} & answer.changed.keys():
            terms = list_terms(facet, GENERAL_FACETS.get(facet, []))
            first, second = ({term, *terms.get(term, ())} for term in answer.changed[facet])
            if before and after:
                is_true = not (first.isdisjoint(words[before]) or second.isdisjoint(words[after]))
                counts.update(judged=1, right=before != after and is_true)
            if attribute == split.changed_attributes[query] and not second.isdisjoint(words[expected]):
                counts.update(claims=1, false_claims=after not in (expected, ""))
    return counts


def study_reasons(split: LabelledSplit, open_solver: OpenSolver) -> None:
    all_right, queries = split.find_right_answers(), list_path_queries(split)
    for title, facets in (("general words", None), ("labels as --facet", get_label_facets(split))):
        totals: dict[str, Counter[str]] = {"right": Counter(), "wrong": Counter(), "removed": Counter()}
        for query, solution in enumerate(open_solver(facets=facets).solve_batch(queries, top=TOP)):
            first = solution.ranking[0]
            kind = "right" if all_right[query, split.indices[first.image]] else "wrong"
            totals[kind].update(judge_changes(split, query, first, bool(facets)))
            wrong = select_first_wrong(solution, split, all_right[query])
            totals["removed"].update(judge_changes(split, query, wrong, bool(facets)))
        total = totals["right"] + totals["wrong"]
        print(
            f"  {title}: {total['right'] / max(total['judged'], 1):.1%} of {total['judged']} judged changes are right",
            f"({total['stated']} stated); one is stated for",
            f"{totals['right']['explained'] / totals['right']['answers']:.1%} of right answers;",
            *(
                f"{kind}: {counts['claims'] / counts['answers']:.1%} claim the requested change,"
                f" {counts['false_claims'] / counts['answers']:.1%} falsely;"
                for kind, counts in totals.items()
                if kind != "right"
            ),
        )


def study_feedback(split: LabelledSplit, open_solver: OpenSolver) -> None:
    """A correction is two rows: the wrong first answer, and D. New queries are the split's other analogies."""
    all_right, queries = split.find_right_answers(), list_path_queries(split)
    choices = [
        [*query, [split.paths[name] for name in names]] for query, names in zip(queries, split.candidates, strict=True)
    ]
    indices = split.indices | {str(path): split.indices[name] for name, path in split.paths.items()}

    def evaluate_solver(solver: Any) -> tuple[Tensor, Tensor, Tensor]:
        first, chosen = (
            torch.tensor([indices[solution.ranking[0].image] for solution in solver.solve_batch(batch, top=1)])
            for batch in (queries, choices)
        )
        return first, all_right.gather(1, first[:, None])[:, 0], chosen == split.analogies[:, 3]

    first, was_right, was_chosen = evaluate_solver(open_solver())
    wrong = (~was_right).nonzero()[:, 0]
    for seed in range(SEED_COUNT):
        solver = open_solver()
        corrected = wrong[torch.randperm(len(wrong), generator=torch.Generator().manual_seed(seed))[:CORRECTION_COUNT]]
        for query in corrected.tolist():
            solver.add_feedback(*queries[query], split.names[first[query]], False)
            solver.add_feedback(*queries[query], split.names[split.analogies[query, 3]], True)
        _, is_right, is_chosen = evaluate_solver(solver)
        new = torch.tensor([{*query} not in [{*queries[i]} for i in corrected.tolist()] for query in queries])
        print(
            f"  seed {seed}: fixed {format_share(is_right[corrected])} of {len(corrected)}; new queries: recall@1",
            f"{format_share(was_right[new])} → {format_share(is_right[new])},",
            f"errors removed {1 - (~is_right[new]).sum() / (~was_right[new]).sum():.1%},",
            f"among candidates {format_share(was_chosen[new])} → {format_share(is_chosen[new])}",
        )


def main() -> None:
    studies = {"words": study_word_changes, "reasons": study_reasons, "feedback": study_feedback}
    parser = create_parser(__doc__)
    parser.add_argument("--split", default="dev")
    parser.add_argument("--studies", nargs="+", choices=studies, default=list(studies))
    arguments = parser.parse_args()
    for directory in arguments.data:
        split = LabelledSplit(directory, arguments.split, arguments)
        open_solver = partial(create_solver, split, arguments.cache)
        for name in arguments.studies:
            print(f"{split.name} {arguments.split}, {len(split.names)} images: {name}", flush=True)
            studies[name](split, open_solver)


if __name__ == "__main__":
    main()
