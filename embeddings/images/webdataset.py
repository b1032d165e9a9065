"""WebDataset's conventions: patterns of shards, one sample for each key, and labels in sidecar files."""

import glob
import json
import os
import re
from collections.abc import Iterator

from embeddings.images.formats import get_suffix
from embeddings.images.raw import has_raw_suffix
from embeddings.runtime.errors import UserError

LABEL_SUFFIXES = (".cls", ".json")
SIDECAR_SUFFIXES = (*LABEL_SUFFIXES, ".txt", ".parquet")
BRACES = re.compile(r"\{(?:(\d+)\.\.(\d+)|([^{}]*,[^{}]*))\}")  # {000..099} or {train,test}
# Only lower-case words count as fields, so that cat.1.jpg and 2024.05.01.jpg remain separate samples.
FIELD = re.compile(r"[a-z_][a-z0-9_]*")
ANNOTATION_FIELD = re.compile(r"seg|mask|depth|normal|label|flow|alpha|thumb")


def split_sample_name(name: str) -> tuple[str, list[str]]:
    """Return a member's sample key, and the fields before its extension: "a/0.seg.png" gives ("a/0", ["seg"])."""
    directory, separator, base_name = name.rpartition("/")
    parts = base_name.split(".")[:-1] or [base_name]
    fields = []
    while len(parts) > 1 and FIELD.fullmatch(parts[-1]):
        fields.append(parts.pop())
    return directory + separator + ".".join(parts), fields


def rank_sample_image(name: str) -> tuple[bool, ...]:
    """Return a sort key that puts a sample's main image before its other images: 0.jpg, 0.png, 0.rgb.png, 0.seg.png."""
    _, fields = split_sample_name(name)
    return any(map(ANNOTATION_FIELD.search, fields)), bool(fields), has_raw_suffix(name), get_suffix(name) == ".png"


def parse_labels(name: str, data: bytes) -> dict[str, str]:
    """Return a .cls file's text as "cls", or the scalar values of a .json object. Raise ValueError if it is invalid."""
    if get_suffix(name) == ".cls":
        return {"cls": data.decode("utf-8-sig").strip()}
    document = json.loads(data)
    values = document if isinstance(document, dict) else {"json": document}
    return {
        key: value if isinstance(value, str) else json.dumps(value)
        for key, value in values.items()
        if isinstance(value, str | int | float)
    }


def expand_pattern(pattern: str) -> Iterator[str]:
    """Yield the files that match a path with wildcards and braces. Each alternative in braces must exist."""
    braces = BRACES.search(pattern)
    if os.path.isfile(pattern):
        yield pattern
    elif braces:
        first, last, listed = braces.groups()
        for alternative in listed.split(",") if listed else _expand_range(first, last):
            path = pattern[: braces.start()] + alternative + pattern[braces.end() :]
            matches = list(expand_pattern(path))
            if not matches:
                raise UserError(f"The shard {path} does not exist. Download it, or narrow {braces.group()}.")
            yield from matches
    else:
        yield from filter(os.path.isfile, sorted(glob.glob(pattern, recursive=True)))


def _expand_range(first: str, last: str) -> Iterator[str]:
    low, high = sorted((first, last), key=int)
    return (str(number).zfill(len(low)) for number in range(int(low), int(high) + 1))
