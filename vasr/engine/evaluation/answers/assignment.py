"""Find the answers tables among the runs of `compare` and `report`, and the data set that each one is for."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from embeddings.runtime.errors import UserError
from vasr.data.base import Dataset
from vasr.data.photos.names import resolve_path
from vasr.engine.evaluation.answers.responses import ForeignAnswersError
from vasr.engine.evaluation.answers.scoring import AnswerScores, score_answers


def separate_answer_files(locations: Iterable[str | Path]) -> tuple[list[str | Path], list[str | Path]]:
    """Return the `locations` that are runs, and those that are answers tables. A run is a directory."""
    runs: list[str | Path] = []
    files: list[str | Path] = []
    for location in locations:
        path = resolve_path(location)
        is_missing_table = not path.exists() and path.suffix.lower() in (".csv", ".tsv", ".xlsx", ".json", ".jsonl")
        (files if path.is_file() or is_missing_table else runs).append(location)
    return runs, files


def name_answer_files(files: Sequence[str | Path]) -> dict[str, Path]:
    """Return each file once, by its stem, or by as much more of its path as makes the names distinct."""
    paths = list(dict.fromkeys(resolve_path(file).resolve() for file in files))
    spellings = [[path.stem, f"{path.parent.name}/{path.stem}", path.name] for path in paths]
    counts = Counter(name for names in spellings for name in set(names))
    return {
        next((name for name in names if counts[name] == 1), f"{path.stem}-{number}"): path
        for number, (path, names) in enumerate(zip(paths, spellings, strict=True), 1)
    }


def assign_answers(
    files: Mapping[str, Path], splits: Mapping[str, tuple[Dataset, str]], include_seen: bool
) -> dict[str, list[AnswerScores]]:
    """Score each of `files` on the one of `splits` whose problems it names. The result has the keys of `splits`."""
    assigned: dict[str, list[AnswerScores]] = {key: [] for key in splits}
    for name, path in files.items():
        matches, errors = {}, []
        for key, (dataset, split) in splits.items():
            try:
                matches[key] = score_answers(path, dataset, split, include_seen, name)
            except ForeignAnswersError as error:
                errors.append(error)
        if not matches:
            raise errors[0]
        if len(matches) > 1:
            raise UserError(
                f"The ids in {path} are problems of both {' and '.join(list(matches)[:2])}. Compare on one data set "
                "at a time."
            )
        key, scored = matches.popitem()
        assigned[key].append(scored)
    return assigned
