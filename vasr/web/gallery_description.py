"""What the API tells of a gallery: its reasoners, the columns to filter by, and the changes that it can show."""

import inspect
import threading
from typing import Any

from vasr.data.photos.columns import to_column_key
from vasr.engine.registry import find_reasoner
from vasr.engine.solving.changes import find_changes
from vasr.engine.solving.filters import DATE_TAKEN
from vasr.engine.solving.snapshot import GallerySnapshot
from vasr.engine.solving.solver import Solver


def describe_reasoner(solver: Solver) -> str:
    """Return the first paragraph of the reasoner's docstring, and whether it was trained."""
    summary = inspect.cleandoc(find_reasoner(solver.name).__doc__ or "A custom reasoner.").partition("\n\n")[0]
    return f"{' '.join(summary.replace('`', '').split())} {'A trained run.' if solver.run else 'Needs no training.'}"


def list_columns(gallery: GallerySnapshot) -> list[str]:
    columns = list(gallery.file_filter.columns)
    return columns if to_column_key(DATE_TAKEN) in map(to_column_key, columns) else [*columns, DATE_TAKEN]


class ChangeList:
    """Computes `find_changes` once for each version of a gallery, however many requests ask at the same time."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._version: int | None = None
        self._changes: list[dict[str, Any]] = []

    def get_changes(self, gallery: GallerySnapshot) -> list[dict[str, Any]]:
        with self._lock:
            if self._version != gallery.version:
                self._changes = [
                    {
                        "facet": facet,
                        "from": before,
                        "to": after,
                        "example": {role: gallery.digests[row].hex() for role, row in zip("abc", rows, strict=True)},
                    }
                    for facet, before, after, rows in find_changes(gallery)
                ]
                self._version = gallery.version
            return self._changes
