"""Searching for a partition of labelled images in which train, dev and test all have analogies."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from embeddings.runtime.errors import UserError, format_truncated_list
from vasr.data.photos.labels import Labels
from vasr.data.photos.sampling import sample_analogies
from vasr.data.photos.splitting import split_images

DEFAULT_FRACTIONS, EQUAL_FRACTIONS = (0.7, 0.15, 0.15), (1 / 3, 1 / 3, 1 / 3)  # of the images
GROUP_ATTEMPTS = 5  # a few groups may lack some labels that another choice of groups has

AnalogyTables = dict[str, tuple[np.ndarray, np.ndarray]]  # by split, as `sample_analogies` returns them


def sample_split_analogies(
    labels: Labels,
    copy_groups: np.ndarray,
    counts: dict[str, int],
    difficult: bool,
    group_by: str | None,
    rng: np.random.Generator,
    notes: list[str],
) -> tuple[AnalogyTables, dict[str, int]]:
    """Return each split's analogies, at most `counts[split]`, and its number of images. Appends to `notes`."""
    for attempted, fractions in _list_attempts(labels, group_by):
        members = split_images(attempted, copy_groups, fractions, rng)
        tables = {}
        for split, images in members.items():
            rows, changed = sample_analogies(labels.codes[images], copy_groups[images], counts[split], difficult, rng)
            tables[split] = images[rows], changed
        if all(len(rows) for rows, _ in tables.values()):
            break
    else:
        empty = min(tables, key=lambda split: len(tables[split][0]))
        advice = f"--group-by {group_by!r} keeps each group whole: use a column with more groups. " if group_by else ""
        raise UserError(
            f"The {len(members[empty])} {empty} images of {labels.title} make no analogy over "
            f"{format_truncated_list(labels.attributes)}. "
            "Each split needs two labels of one kind in all combinations with two of another (or four labels of a "
            "single kind, with --columns): about 15 different images for each. "
            f"Add images, or merge rare labels. {advice}{' '.join(notes)}".strip()
        )
    if labels.splits is None:
        if attempted.groups is not None:
            notes.append(f"Images with one value in the column {group_by or 'group'} are in one split.")
        elif labels.groups is not None:
            notes.append("The column group was not used: with each group in one split, a split has no analogy.")
        if fractions == EQUAL_FRACTIONS:
            notes.append("There are too few images to split 70 : 15 : 15, so each split has a third.")
    return tables, {split: len(images) for split, images in members.items()}


def _list_attempts(labels: Labels, group_by: str | None) -> Iterator[tuple[Labels, tuple[float, ...]]]:
    """Yield the labels and split fractions to try, best first. Only default groups may be dropped."""
    is_grouped = labels.groups is not None and labels.splits is None
    if is_grouped:
        for fractions in (DEFAULT_FRACTIONS, EQUAL_FRACTIONS):
            yield from [(labels, fractions)] * GROUP_ATTEMPTS
    if not is_grouped or group_by is None:
        for fractions in (DEFAULT_FRACTIONS, EQUAL_FRACTIONS):
            yield replace(labels, groups=None), fractions
