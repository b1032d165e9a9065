"""The writer of all output files. A file is replaced only if its checksum was recorded when vasr wrote it."""

import filecmp
import logging
import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from embeddings.images.memory import is_path
from embeddings.runtime.atomic import commit_temporary, create_temporary
from embeddings.runtime.errors import UserError
from vasr.core import migrations
from vasr.core.checksums import ChecksumStore, DirectoryManifest, UserChecksums, compute_checksum

log = logging.getLogger("vasr")

PROVENANCE_MARK = "Written by vasr"  # provenance in exports and tables; it does not make a file replaceable


@dataclass(frozen=True)
class OutputKind:
    """A kind of output file. An output of one kind never replaces a file of another."""

    suffixes: tuple[str, ...]  # empty: any suffix
    name: str  # part of the recorded checksum, so it must not change
    store: ChecksumStore = field(default_factory=UserChecksums)
    matches_legacy_checksum: Callable[[Path], bool] | None = None
    preserves_edits: bool = False  # write to NAME.new.SUFFIX instead of raising: for the end of a long job

    def check_destination(self, path: str | Path | None, inputs: Iterable[Any] = ()) -> None:
        """Raise before any work is done if `path` has a wrong suffix, is one of `inputs`, or may not be replaced."""
        if path is None:
            return
        path = Path(path)
        if self.suffixes and path.suffix.lower() not in ("", *self.suffixes):
            raise UserError(f"Cannot write {path} as {path.suffix}. End its name with {' or '.join(self.suffixes)}.")
        if os.path.exists(path) and any(
            is_path(source) and os.path.exists(source) and path.samefile(source) for source in inputs
        ):
            raise UserError(f"{path} is also an input, so it is left as it is. Choose another name for the output.")
        if not self.is_replaceable(path):
            raise UserError(
                f"{path} exists, and is not this command's own output: vasr did not write it, it was edited, or "
                "its checksum is not recorded on this machine. Choose another name for the output, or delete the file."
            )

    def is_replaceable(self, path: Path) -> bool:
        """Return whether `path` is absent, empty (as `mktemp` leaves it) or an unedited output of this kind."""
        if not os.path.lexists(path):
            return True
        if not path.is_file() or not os.access(path, os.R_OK):
            return False
        return (
            (path.stat().st_size == 0 and not self.preserves_edits)
            or self.store.has_checksum(path, compute_checksum(path, self.name))
            or bool(self.matches_legacy_checksum and self.matches_legacy_checksum(path))
        )

    @contextmanager
    def write_atomically(self, path: str | Path, sync: bool = True) -> Iterator[Path]:
        """Yield a temporary path, which then atomically replaces `path` if that is allowed or has equal content."""
        path = Path(path)
        with create_temporary(path) as temporary:
            yield temporary
            with self.store.acquire_lock(path):
                destination = self._choose_destination(path, temporary)
                with self.store.record_checksum(destination, compute_checksum(temporary, self.name)):
                    commit_temporary(temporary, destination, sync)
        if destination != path:
            log.warning("%s was edited, or has no checksum, and is kept. The new version is %s.", path, destination)

    def _choose_destination(self, path: Path, temporary: Path) -> Path:
        while not (path.is_file() and filecmp.cmp(path, temporary, shallow=False)):
            if not self.preserves_edits or self.is_replaceable(path):
                self.check_destination(path)
                break
            path = path.with_stem(f"{path.stem}.new")
        return path


GENERIC = OutputKind((), "file")
IMAGE = OutputKind((".png", ".jpg", ".jpeg"), "image")
EXPORT = OutputKind((".npz",), "export")
REPORT = OutputKind((".html", ".htm"), "report")
PREDICTIONS = OutputKind((".csv",), "predictions")
SUBMISSION = OutputKind((".csv",), "submission")
COMPARISON = OutputKind((".csv", ".md", ".tex"), "comparison")
LABELS = OutputKind((".csv",), "labels", matches_legacy_checksum=migrations.matches_labels_checksum)
DEMO_SAMPLE = OutputKind((".jpg", ".csv"), "demo sample")
WRITE_ONCE = OutputKind((), "write once", ChecksumStore())  # files whose name determines their content

# These are in a directory that a command manages. Their checksums move with it, also to another machine.
DATASET = OutputKind((), "dataset", DirectoryManifest(), migrations.matches_dataset_checksum)
STUDY = OutputKind((".csv", ".md", ".tex", ".png"), "study", DirectoryManifest())
RUN_PREDICTIONS = OutputKind((".csv",), "run predictions", DirectoryManifest(), preserves_edits=True)
MODEL_CARD = OutputKind((".md",), "model card", DirectoryManifest(), migrations.matches_card_checksum, True)
