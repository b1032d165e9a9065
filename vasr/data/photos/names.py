"""Matching the image names in a table to files, when the table was written on another machine."""

import os
import unicodedata
from collections import defaultdict
from collections.abc import Collection, Sequence
from pathlib import Path

from embeddings.images.paths import resolve_unicode_path
from embeddings.images.source import DirectorySource, ImageSource, ZipSource
from embeddings.runtime.errors import UserError, format_truncated_list

IMAGE_DIRECTORIES = ("images_512", "vasr_images", "imsitu_images", "images")


def resolve_path(path: str | os.PathLike[str]) -> Path:
    """Return a typed path with `~` expanded, in the Unicode form that the file system uses for it."""
    return Path(resolve_unicode_path(os.path.expanduser(path)))


def clean_name(name: str) -> str:
    return name.strip().replace("\\", "/").removeprefix("./")


def to_name_key(name: str, roots: Collection[str] = IMAGE_DIRECTORIES) -> str:
    """Return a key that ignores letter case, Unicode normalisation, and the path up to a directory in `roots`."""
    parts = [part for part in unicodedata.normalize("NFC", clean_name(name)).casefold().split("/") if part]
    start = max((i + 1 for i, part in enumerate(parts[:-1]) if part in roots), default=0)
    return "/".join(parts[start:])


def _find_unicode_spelling(source: ImageSource, name: str) -> str | None:
    """Return the file system's spelling of `name`, which may be absolute or lead out of the directory."""
    if not isinstance(source, DirectorySource) or name.isascii():
        return None
    prefix = "" if os.path.isabs(name) else os.path.join(source.root, "")
    spelling = resolve_unicode_path(prefix + name).removeprefix(prefix).replace(os.sep, "/")
    return spelling if source.has_file(spelling) else None


def resolve_names(source: ImageSource, names: Sequence[str]) -> list[str | None]:
    """Return the matching file name in `source` for each of `names`, or None if there is none."""
    resolved: list[str | None] = [
        name if source.has_file(name) else _find_unicode_spelling(source, name) for name in names
    ]
    if all(resolved):
        return resolved
    files, root = source.list_files(), Path(source.root)
    roots = {*IMAGE_DIRECTORIES, root.name.casefold()}
    if isinstance(source, ZipSource) and len(top_directories := {file.partition("/")[0] for file in files}) == 1:
        roots |= {root.stem.casefold(), top_directories.pop().casefold()}
    index = defaultdict(list)
    for file in files:
        index[to_name_key(file, roots)].append(file)
    for i, name in enumerate(names):
        matches = [] if resolved[i] else index.get(to_name_key(name, roots), [])
        if len(matches) > 1:
            raise UserError(
                f"{name} could be any of {format_truncated_list(matches)} in {source.root}. Write its exact name."
            )
        resolved[i] = resolved[i] or next(iter(matches), None)
    return resolved
