"""`vasr label`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import batched
from pathlib import Path
from typing import Any

import numpy as np
import torch

from embeddings.runtime.errors import UserError
from reasoners import IncompatibleReasonerError
from reasoners.vector.vocabulary import GENERAL_FACETS
from reasoners.vector.words import TEMPLATES as GENERAL_TEMPLATES
from reasoners.vector.words import Vocabulary, check_facets
from vasr.core.config import DataConfig
from vasr.core.files import format_path_cell, to_public_name, write_csv
from vasr.core.outputs import LABELS
from vasr.core.results import Hidden, Result
from vasr.data.base import TEXT_TOWER_REMEDY, open_text_embedder
from vasr.data.photos.columns import PATH_COLUMNS, to_column_key
from vasr.data.photos.imported import contains_embeddings
from vasr.data.photos.labels import CONFIDENCE, GROUP, LABELLED_BY
from vasr.engine.solving.gallery import Gallery
from vasr.engine.solving.label_table import (
    describe_non_utf8_paths,
    get_input_columns,
    is_utf8,
    list_table_paths,
    warn_of_non_utf8_paths,
)
from vasr.engine.solving.labelling import (
    TEMPLATES,
    FacetProposal,
    Labeller,
    embed_vocabulary,
    fit_labellers,
    propose_facets,
)
from vasr.engine.solving.snapshot import GallerySnapshot
from vasr.engine.solving.word_fit import WordFit, create_word_fit

CONFIDENCE_FRACTION = 0.25  # of the range from chance to 1; higher thresholds lowered the dev accuracy of runs
MIN_COVERAGE = 0.35  # total probability of a proposed facet's words, below which the confidence is reduced
BATCH_SIZE = 8192


@dataclass(frozen=True)
class LabelResult(Result):
    out: str | None
    backbone: str
    images: int
    facets: dict[str, list[str]]
    counts: dict[str, dict[str, int]]  # facet -> word -> image count
    unsure: dict[str, int]  # facet -> count of blank labels
    proposed: bool  # whether the facets were proposed, not passed
    notes: list[str]
    table: Hidden[dict[str, Any]]  # column name -> cells

    def _list_rows(self) -> Any:
        """Return the table of labels."""
        return self.table


def label(
    photos: Any,
    *,
    out: str | Path | None = None,
    facets: Mapping[str, Sequence[str]] | None = None,
    min_confidence: float | None = None,
    **options: Any,
) -> LabelResult:
    """Label images with the words of `facets`, such as {"colour": ["black", "red"]}, or of proposed facets.

    `out` is a table for `build`. A label below `min_confidence` is left blank; the default is a quarter of the way from
    chance to 1. If no word fits, the confidence is 0. An input table keeps its other columns. The other options are the
    fields of `DataConfig`.
    """
    if not 0 <= (min_confidence or 0) <= 1:
        raise UserError(f"--min-confidence must be a number from 0 to 1, got {min_confidence}.")
    LABELS.check_destination(out, [photos])
    vocabulary = _validate_facets(facets or {})
    config = DataConfig(**options)
    no_text_tower_error = UserError(f"Labelling needs a backbone that reads text. {TEXT_TOWER_REMEDY}")
    if not (contains_embeddings(photos) or config.embeddings is not None or open_text_embedder(config)):
        raise no_text_tower_error  # before anything is embedded
    warn_of_non_utf8_paths(photos, out)
    gallery = (photos if isinstance(photos, Gallery) else Gallery(photos, config)).snapshot
    if not gallery.text_embedder:
        raise no_text_tower_error

    sample = torch.from_numpy(gallery.sample)
    proposals = {} if vocabulary else propose_facets(sample, gallery.text_embedder)
    vocabulary = vocabulary or {name: proposal.words for name, proposal in proposals.items()}
    if not vocabulary:
        raise UserError("No general facet varies among these images. Pass facets, such as --facet colour=black,red.")
    word_vectors = embed_vocabulary(vocabulary, gallery.text_embedder, TEMPLATES)
    labellers = fit_labellers(word_vectors, sample)
    word_fits = {}
    if not proposals:
        general_facets = list(embed_vocabulary(GENERAL_FACETS, gallery.text_embedder, GENERAL_TEMPLATES).values())
        word_fits = {name: create_word_fit(vectors, general_facets, sample) for name, vectors in word_vectors.items()}

    paths, notes = list_table_paths(gallery, out)
    notes += describe_non_utf8_paths(paths)
    file_indices = [index for index, path in enumerate(paths) if gallery.file_rows[index] >= 0 and is_utf8(path)]
    paths = [paths[index] for index in file_indices]
    table: dict[str, Any] = {"path": paths}
    counts, unsure = {}, {}
    rows = gallery.file_rows[file_indices]
    for name, (choices, confidences) in _classify_images(gallery, labellers, proposals, word_fits).items():
        choices, confidences = choices[rows], confidences[rows]
        chance = 1 / len(vocabulary[name])
        threshold = chance + CONFIDENCE_FRACTION * (1 - chance) if min_confidence is None else min_confidence
        is_confident = confidences >= threshold
        table[name] = np.where(is_confident, np.array(vocabulary[name], object)[choices], "")
        table[CONFIDENCE.format(name)] = confidences
        word_counts = np.bincount(choices[is_confident], minlength=len(vocabulary[name])).tolist()
        counts[name] = dict(zip(vocabulary[name], word_counts, strict=True))
        unsure[name] = int((~is_confident).sum())
    backbone = gallery.features.backbone.name
    table[LABELLED_BY] = f"model: {to_public_name(backbone)}"
    written_keys = set(map(to_column_key, table))
    for name, cells in get_input_columns(gallery, file_indices).items():
        if to_column_key(name) not in written_keys:
            table[name] = cells
        elif to_column_key(name) in map(to_column_key, vocabulary):
            notes.append(f"The model's labels replace the input table's column {name}.")
    if GROUP in table:
        notes.append("`build` keeps each value of the column group in one split. Delete it to split image by image.")
    if out:
        write_csv(out, table | {"path": list(map(format_path_cell, paths))}, LABELS)
    return LabelResult(
        str(out) if out else None, backbone, len(paths), vocabulary, counts, unsure, bool(proposals), notes, table
    )


def _validate_facets(facets: Mapping[str, Sequence[str]]) -> Vocabulary:
    try:
        vocabulary = check_facets(facets)
    except IncompatibleReasonerError as error:
        raise UserError(f"Invalid --facet: {error}.") from error
    reserved_keys = set(map(to_column_key, (*PATH_COLUMNS, LABELLED_BY, "split", "")))
    for name in vocabulary:
        if to_column_key(name) in reserved_keys or to_column_key(name).endswith(to_column_key(CONFIDENCE)):
            raise UserError(f"--facet {name!r} collides with another column of the label table. Rename that facet.")
        reserved_keys.add(to_column_key(name))
    return vocabulary


def _classify_images(
    gallery: GallerySnapshot,
    labellers: dict[str, Labeller],
    proposals: dict[str, FacetProposal],
    word_fits: dict[str, WordFit],
) -> dict[str, tuple[np.ndarray, np.ndarray]]:
    """Return, for each facet, each image's most probable word index and its confidence; both [len(gallery)]."""
    results = {name: (np.empty(len(gallery), int), np.empty(len(gallery))) for name in labellers}
    for rows in batched(range(len(gallery)), BATCH_SIZE):
        vectors = torch.from_numpy(gallery.get_vectors(rows, keep_in_memory=False))
        span = slice(rows[0], rows[-1] + 1)
        for name, (choices, confidences) in results.items():
            confidence, choice = labellers[name](vectors).max(1)
            if name in proposals:  # an image of a rare class fits none of the proposed words
                coverage = proposals[name].general(vectors)[:, proposals[name].word_indices].sum(1)
                confidence = torch.where(coverage < MIN_COVERAGE, confidence * coverage, confidence)
            else:
                confidence = confidence * word_fits[name](vectors, choice)
            choices[span], confidences[span] = choice.numpy(), confidence.double().numpy().round(2)
    return results
