"""The column names that tables are recognised by, and the keys that headers and labels are compared by."""

import re
import unicodedata

PATH_COLUMNS = ("path", "image_path", "file_path", "file_name", "image", "img", "file", "photo")
ANALOGY_COLUMNS = (
    "A_img", "B_img", "C_img", "D_img", "candidates", "distractors", "random_candidates", "workers_most_common_answer",
    "context", "answer",
)  # fmt: skip


def to_column_key(header: str) -> str:
    """Return a key that is equal for "A img", " a_IMG" and "A-Img"."""
    return re.sub(r"[\W_]+", "", unicodedata.normalize("NFKC", header)).casefold()


def to_label_key(cell: str) -> str:
    """Return a key that is equal for "Red car", "red  car." and their full-width forms, and for 38 and 38.0."""
    key = " ".join(unicodedata.normalize("NFKC", cell).split()).casefold().removesuffix(".")
    return key.removesuffix(".0") if re.fullmatch(r"-?\d+\.0", key) else key


PATH_COLUMN_KEYS = frozenset(map(to_column_key, PATH_COLUMNS))
IMAGE_COLUMN_KEYS = PATH_COLUMN_KEYS | frozenset(map(to_column_key, ANALOGY_COLUMNS))
VECTOR_COLUMN_KEYS = frozenset(("vector", "vectors", "embedding", "embeddings"))
