"""Assignment of labelled images to train, dev and test, with all copies of an image in one split."""

from dataclasses import replace

import numpy as np

from embeddings.cache.scan import scan_files
from embeddings.cache.thumbnails import load_thumbnails
from embeddings.cache.vectors import Cache
from embeddings.images.copies import group_copies
from embeddings.runtime.errors import UserError
from vasr.data.photos.labels import Labels

SPLITS = ("train", "dev", "test")
GOLDEN_RATIO = (5**0.5 - 1) / 2


def drop_copies(labels: Labels, cache: Cache) -> tuple[Labels, np.ndarray]:
    """Return the labels without redundant copies, sorted by name, and each remaining image's copy group index.

    Of identical files one is kept, without any label that they disagree on. Of near-duplicates, the one with the
    highest resolution is kept for each combination of labels.
    """
    scanned = scan_files(labels.source, labels.names, cache)
    for name, reason in scanned.failures.items():
        raise UserError(f"{labels.title} needs {name}, but {reason}. Restore it, or remove it from the labels.")
    digests = list(filter(None, scanned.digests))
    codes = labels.codes.copy()
    first_by_digest: dict[bytes, int] = {}
    for image in sorted(range(len(digests)), key=labels.names.__getitem__):
        first = first_by_digest.setdefault(digests[image], image)
        if first != image:
            codes[first, codes[first] != codes[image]] = -1

    # From here on, indices refer to the distinct files.
    distinct = np.array(list(first_by_digest.values()))
    thumbnails = load_thumbnails(
        labels.source, {digest: labels.names[image] for digest, image in first_by_digest.items()}, cache
    )
    stored = [thumbnails.get(digest, b"") for digest in first_by_digest]
    readable = np.flatnonzero([len(thumbnail) for thumbnail in stored])
    copy_groups = np.arange(len(distinct))
    copy_groups[readable] = readable[group_copies([stored[index] for index in readable])]

    splits = np.zeros(len(distinct), int) if labels.splits is None else labels.splits[distinct]
    best_copies: dict[tuple[int, ...], int] = {}
    for index in sorted(range(len(distinct)), key=lambda index: stored[index][:1], reverse=True):  # by resolution
        if splits[index] == splits[copy_groups[index]]:  # of copies in two given splits, keep the first
            best_copies.setdefault((int(copy_groups[index]), *codes[distinct[index]].tolist()), index)
    selected = sorted(best_copies.values())
    names = [labels.names[image] for image in distinct[selected]]
    selected_splits = None if labels.splits is None else splits[selected]
    selected_groups = None
    if labels.groups is not None:  # a dropped copy still merges its group with the kept image's
        file_indices = {digest: index for index, digest in enumerate(first_by_digest)}
        all_copy_groups = copy_groups[[file_indices[digest] for digest in digests]]
        selected_groups = _merge_groups(labels.groups, all_copy_groups)[distinct[selected]]
    labels = replace(
        labels, names=names, codes=codes[distinct[selected]], splits=selected_splits, groups=selected_groups
    )
    return labels, copy_groups[selected]


def _merge_groups(groups: np.ndarray, copy_groups: np.ndarray) -> np.ndarray:
    """Return each image's connected component, where images are joined by a group (-1: none) or a copy group."""
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    grouped = groups >= 0
    group_nodes = len(copy_groups) + groups[grouped]
    node_count = len(copy_groups) + max(groups.max() + 1, 0)
    edges = coo_array((np.ones(grouped.sum()), (copy_groups[grouped], group_nodes)), shape=(node_count, node_count))
    return connected_components(edges, directed=False)[1][copy_groups]


def split_images(
    labels: Labels, copy_groups: np.ndarray, fractions: tuple[float, ...], rng: np.random.Generator
) -> dict[str, np.ndarray]:
    """Return the image indices of each split. Neither a copy group nor one of `labels.groups` is divided."""
    splits = labels.splits
    if splits is None and labels.groups is not None:
        splits = _split_groups(labels.groups, fractions, rng)
    elif splits is None:
        _, first_indices, group_indices = np.unique(copy_groups, return_index=True, return_inverse=True)
        order = np.lexsort([rng.random(len(first_indices)), *labels.codes[first_indices].T])
        # Stepping by the golden ratio spreads each combination of labels evenly; equal fractions use round robin.
        step = GOLDEN_RATIO if len(set(fractions)) > 1 else 1 / 3
        position = (order.argsort() * step + 1e-9) % 1
        splits = np.searchsorted(np.cumsum(fractions)[:-1], position)[group_indices]
    return {name: np.flatnonzero(splits == index) for index, name in enumerate(SPLITS)}


def _split_groups(groups: np.ndarray, fractions: tuple[float, ...], rng: np.random.Generator) -> np.ndarray:
    """Return each image's split. In random order, each group joins the split that is least full for its fraction."""
    _, group_indices, sizes = np.unique(groups, return_inverse=True, return_counts=True)
    image_counts, group_splits = np.zeros(len(fractions)), np.empty(len(sizes), int)
    for group in rng.permutation(len(sizes)):
        group_splits[group] = ((image_counts + sizes[group] / 2) / fractions).argmin()
        image_counts[group_splits[group]] += sizes[group]
    return group_splits[group_indices]


def check_groups_match_splits(labels: Labels, group_by: str) -> None:
    """Raise if the table's `split` column puts images of one group in two splits."""
    if labels.groups is None or labels.splits is None:
        return
    first_images: dict[int, int] = {}
    for image, group in enumerate(labels.groups.tolist()):
        first = first_images.setdefault(group, image)
        if group >= 0 and labels.splits[first] != labels.splits[image]:
            raise UserError(
                f"--group-by {group_by!r} joins {labels.names[first]} and {labels.names[image]}, but the split column "
                f"of {labels.title} separates them. Correct or delete that column."
            )
