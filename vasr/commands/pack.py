"""`vasr pack`."""

import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from embeddings.runtime.errors import UserError
from vasr.core.results import Result
from vasr.data.panels import published_files
from vasr.data.panels.families import SIZE
from vasr.data.panels.packing import update_store
from vasr.data.panels.record import check_size
from vasr.data.panels.store import Store


@dataclass(frozen=True)
class PackResult(Result):
    out: str
    problems: int
    splits: dict[str, int]
    problems_per_second: float  # of this call only
    bytes: int
    failures: dict[str, str]  # name -> reason

    def _list_rows(self) -> list[dict[str, Any]]:
        sizes = {"problems": self.problems, **self.splits, "failed": len(self.failures), "bytes": self.bytes}
        return [{"out": self.out, **sizes, "problems_per_second": self.problems_per_second}]


def pack(path: str | Path, *, out: str | Path, size: int = SIZE) -> PackResult:
    """Pack the published npz files of a directory or an archive into a store, or bring that store up to date."""
    check_size(size)
    path = Path(path).expanduser()
    start = time.perf_counter()
    if not path.exists() or not published_files.contains_panels(path):
        raise UserError(f"{path} holds no RAVEN_*.npz, PGM_*.npz or analogy_*.npz files, and is no archive of them.")
    packed_count = update_store(path, Path(out), size, mirror=False)
    store = Store(Path(out))
    counts = store.count_problems()
    speed = packed_count / (time.perf_counter() - start)
    return PackResult(str(out), sum(counts.values()), counts, speed, store.path.stat().st_size, store.get_failures())
