"""`Record`: one problem, with compressed panels, as `StoreWriter` takes it."""

from typing import NamedTuple

import cv2
import numpy as np

from embeddings.runtime.errors import UserError
from embeddings.runtime.hashing import Digest, compute_digest
from vasr.data.panels.families import PUBLISHED_SIZE, compute_rule_vector, detect_raven_family
from vasr.data.panels.store import CODEC
from vasr.data.raven.drawing import draw_panel
from vasr.data.raven.kinds import GenerateConfig
from vasr.data.raven.published import Symbols, build_meta_matrix, pack_symbols

MIN_SIZE = 16
GENERATED_SIGNATURE = "generated"  # of a record that has no source file


class Record(NamedTuple):
    name: str
    signature: str  # of the file that it came from
    split: str
    configuration: str
    panels: list[tuple[Digest, bytes]]  # context, then candidates
    answer: int
    rules: bytes
    symbols: Symbols | None = None


def check_size(size: int) -> None:
    if not MIN_SIZE <= size <= PUBLISHED_SIZE:
        raise UserError(f"--size must be between {MIN_SIZE} and {PUBLISHED_SIZE} pixels, got {size}.")


def resize_panel(panel: np.ndarray, size: int) -> np.ndarray:
    return panel if len(panel) == size else cv2.resize(panel, (size, size), interpolation=cv2.INTER_AREA)


def compress_panel(panel: np.ndarray, size: int) -> tuple[Digest, bytes]:
    """Return the digest and the compressed pixels of a panel at this size."""
    pixels = resize_panel(panel, size).tobytes()
    return compute_digest(pixels), CODEC.compress(pixels, asbytes=True)


def generate_records(config: GenerateConfig, size: int, chunk: list[tuple[str, int]]) -> list[Record]:
    """Return a generated matrix for each (configuration, number)."""
    records = []
    for configuration, number in chunk:
        matrix = config.generate_matrix(configuration, number)
        encoded = {panel: compress_panel(draw_panel(matrix.configuration, panel), size) for panel in set(matrix.panels)}
        meta = build_meta_matrix(matrix)
        record = Record(
            name=config.get_name(configuration, number),
            signature=GENERATED_SIGNATURE,
            split=config.get_split(number),
            configuration=configuration,
            panels=[encoded[panel] for panel in matrix.panels],
            answer=matrix.answer,
            rules=compute_rule_vector(meta, detect_raven_family(meta)).tobytes(),
            symbols=pack_symbols(matrix.configuration, matrix.panels),
        )
        records.append(record)
    return records
