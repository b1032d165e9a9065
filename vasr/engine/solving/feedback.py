"""A solver's feedback: verdicts on answers, keyed by the images' content."""

import logging
import os
import re
import threading
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor

from embeddings.images.memory import is_path
from embeddings.runtime.errors import UserError, format_truncated_list
from embeddings.runtime.hashing import Digest
from reasoners.vector.feedback import Correction, CorrectionIndex
from vasr.data.photos.names import clean_name, resolve_path
from vasr.engine.solving.copies import ImageRef
from vasr.engine.solving.feedback_table import FeedbackRow, FeedbackTable
from vasr.engine.solving.label_table import is_utf8
from vasr.engine.solving.listing_edits import ID_PREFIX
from vasr.engine.solving.query import Query, Question
from vasr.engine.solving.term_reader import TermReader
from vasr.engine.solving.terms import is_text, parse_text_term

log = logging.getLogger("vasr")

ID_PATTERN = re.compile(ID_PREFIX + "([0-9a-f]{32})")


class FeedbackTerm(NamedTuple):
    image: ImageRef
    vector: Tensor | None  # pooled, [width]; None for text, and for an image of which only the digest is known


class ConfirmedAnalogies(NamedTuple):
    images: list[ImageRef]
    vectors: Tensor  # pooled, [len(images), width]
    indices: Tensor  # of A, B, C and D into `images`, [analogy_count, 4]


class FeedbackStore:
    """The verdicts of the table at `path`, or verdicts in memory if it is None. `reader` reads pooled vectors."""

    def __init__(self, path: str | Path | None, reader: TermReader) -> None:
        self.table = None if path is None else FeedbackTable(path)
        self.reader, self.gallery = reader, reader.gallery
        self.confirmed: ConfirmedAnalogies | None = None  # a new object whenever the verdicts change
        self._memory_rows: list[FeedbackRow] = []
        self._signature: object = None
        self._index = CorrectionIndex()
        self._terms: dict[str, FeedbackTerm | None] = {"": FeedbackTerm(ImageRef("", b"", None, ""), None)}  # by cell
        self._reported_cells: set[str] = set()
        self._lock = threading.Lock()  # held while `_terms` changes

    def with_reader(self, reader: TermReader) -> "FeedbackStore":
        """Return a store of the same verdicts for a later snapshot of the gallery, which `reader` reads."""
        store, gallery = FeedbackStore(self.table.path if self.table else None, reader), reader.gallery
        assert gallery is not None
        store._memory_rows, store._reported_cells = self._memory_rows, self._reported_cells
        for cell, term in self._terms.items():
            if term and gallery.digests_by_name.get(term.image.name) == term.image.digest:
                store._terms[cell] = term._replace(image=term.image._replace(source=gallery.source))
        return store

    def add_verdict(self, question: Question, correct: bool) -> None:
        """Record a verdict on the only candidate of `question`."""
        cells = list(map(self._format_cell, question.terms, [*question.labels[:-1], "answer"]))
        a, b, c, answer = ["", *cells][-4:]
        row = FeedbackRow(a, b, c, answer, correct)
        with self._lock:  # a file may have changed
            self._terms = {cell: term for cell, term in self._terms.items() if not cell or cell not in cells}
        if self.table:
            self.table.append_row(row)
        else:
            self._memory_rows.append(row)

    def get_verdicts(self, query: Query) -> dict[Any, bool]:
        """Return `correct` by the answer's digest. A query with extra pairs is another query, and has no verdicts."""
        digests = [image.digest for image in query.examples]
        return self._index.get_verdicts(*[b"", *digests][-3:]) if len(digests) <= 3 else {}

    def refresh_verdicts(self) -> None:
        """Reload the rows if they have changed, also through another process."""
        with self._lock:
            signature = self.table.get_signature() if self.table else len(self._memory_rows)
            if signature != self._signature:
                self._index_rows(self.table.read_rows() if self.table else self._memory_rows.copy())
                self._signature = signature

    def _index_rows(self, rows: list[FeedbackRow]) -> None:
        new_cells = {cell for row in rows for cell in row[:4]} - self._terms.keys()
        self._terms = self._terms | {cell: self._resolve_cell(cell) for cell in new_cells}
        if missing := sorted(cell for cell in new_cells - self._reported_cells if not self._terms[cell]):
            self._reported_cells.update(missing)
            log.warning("Skipping the feedback on images that cannot be read: %s", format_truncated_list(missing))
        index, analogy_index = CorrectionIndex(), CorrectionIndex()
        terms_by_digest: dict[Any, tuple[ImageRef, Tensor]] = {}
        for row in rows:
            terms = [term for cell in row[:4] if (term := self._terms[cell])]
            if len(terms) == 4:
                correction = Correction._make([*(term.image.digest for term in terms), row.correct])
                index.add_correction(correction)
                terms_by_digest |= {image.digest: (image, vector) for image, vector in terms if vector is not None}
                if all(digest in terms_by_digest for digest in correction[:4]):
                    analogy_index.add_correction(correction)
        digests, indices = analogy_index.list_confirmed_analogies()
        confirmed = None
        if digests:
            images, vectors = zip(*map(terms_by_digest.__getitem__, digests), strict=True)
            confirmed = ConfirmedAnalogies(list(images), torch.stack(vectors), indices)
        self._index, self.confirmed = index, confirmed

    def _find_named_row(self, name: str) -> int | None:
        """Return the row of the gallery's readable file with `name`, which is its name in the source or in results."""
        if self.gallery is None:
            return None
        root = self.gallery.listing.root
        row = self.gallery.find_file_row(name)
        if row is None and root and os.path.isabs(name):
            return self.gallery.find_file_row(os.path.relpath(name, root).replace(os.sep, "/"))
        return row

    def _get_gallery_term(self, row: int) -> FeedbackTerm:
        assert self.gallery is not None
        return FeedbackTerm(self.gallery.get_image(row), torch.from_numpy(self.gallery.get_vectors([row])[0]).float())

    def _find_gallery_row(self, digest: Digest) -> int | None:
        return None if self.gallery is None else self.gallery.find_row(digest)

    def _read_term(self, term: Any, label: str) -> FeedbackTerm:
        """Read an image, or the name of one in the gallery. An existing file takes precedence."""
        is_name = is_path(term) and not resolve_path(term).is_file()
        if is_name and (row := self._find_named_row(os.fspath(term))) is not None:
            return self._get_gallery_term(row)
        _, (image,), vectors = self.reader.read_images([term], [label])
        return FeedbackTerm(image, torch.from_numpy(vectors[0]).float())

    def _resolve_cell(self, cell: str) -> FeedbackTerm | None:
        """Return the term of a cell, or None. A path is relative to the table, the gallery or the working directory."""
        if is_text(cell):
            return FeedbackTerm(parse_text_term(cell), None)
        if match := ID_PATTERN.fullmatch(cell):
            row = self._find_gallery_row(digest := bytes.fromhex(match[1]))
            return FeedbackTerm(ImageRef(cell, digest, None, ""), None) if row is None else self._get_gallery_term(row)
        names = [cell, clean_name(cell)]
        if self.table and not self.reader.imported:
            paths = (os.path.normpath(self.table.path.parent.resolve() / name) for name in names)
            names = [*filter(os.path.isfile, paths), *names]
        name = next((name for name in names if os.path.isabs(name) or self._find_named_row(name) is not None), cell)
        if (row := self._find_named_row(name)) is not None:
            return self._get_gallery_term(row)
        try:
            return self._read_term(name, cell)
        except UserError:
            return None

    def _format_cell(self, term: Any, label: str) -> str:
        """Return text, a path relative to the table, a name in an archive or in embeddings, or else an id."""
        if is_text(term):
            return parse_text_term(term).label
        image = self._read_term(term, label).image
        row = self._find_gallery_row(image.digest)
        if self.gallery is not None and row is not None and not (is_path(term) and resolve_path(term).is_file()):
            image = self.gallery.get_image(row)
        cell = ""
        if self.reader.imported and is_path(term):
            cell = os.fspath(term)
        elif "\0" not in image.name and (path := resolve_path(image.label)).is_file():
            path = path.parent.resolve() / path.name
            cell = Path(os.path.relpath(path, self.table.path.parent.resolve()) if self.table else path).as_posix()
        elif image.source and image.source.root:
            cell = image.name
        is_reversible = cell and cell == cell.strip() and is_utf8(cell) and not is_text(cell)
        return cell if is_reversible else ID_PREFIX + image.digest.hex()
