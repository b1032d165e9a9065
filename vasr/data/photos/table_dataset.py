"""The tables of a photo data set: finding them, reading their analogies, and locating the images that they name."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING, Any, Self

from embeddings.images.decode import ImageDecodeError
from embeddings.images.memory import MemorySource
from embeddings.images.source import DirectorySource, ImageSource, ZipSource
from embeddings.runtime.errors import UserError
from vasr.core.config import DataConfig
from vasr.core.rows import select_fraction
from vasr.data.base import Dataset
from vasr.data.photos.analogies import Analogies, parse_analogies, read_analogy_table
from vasr.data.photos.labels import BUILT_LABELS, load_table_content, read_label_codes
from vasr.data.photos.layout import choose_table, find_adjacent_images, is_split, list_tables, open_images
from vasr.data.photos.names import resolve_names
from vasr.data.photos.table_formats import TableFormatError
from vasr.data.photos.tables import Table, is_table, is_table_source

if TYPE_CHECKING:
    from vasr.core.problems import LabelCodes


class TableDataset(Dataset):
    """The part of `PhotoDataset` that needs no backbone and no cache."""

    def __init__(
        self, table_source: ImageSource, tables: list[str], config: DataConfig, selected_split: str | None = None
    ) -> None:
        """`tables` are file names in `table_source`. `selected_split` is the one that the user named, if any."""
        self.table_source = table_source
        self.tables = tables
        self.config = config
        self.selected_split = selected_split
        self._analogies_by_table: dict[str, Analogies] = {}
        self.memory_images: dict[str, Any] = {}  # images stored in the cells of DataFrames and Parquet files
        self._unparsed_tables: dict[str, Table] = {}
        self._location = table_source.root  # for messages
        if selected_split:
            with suppress(TableFormatError):  # raised again when the table is loaded
                self._apply_split_column(selected_split)

    def _apply_split_column(self, name: str) -> None:
        """If the table `name` has a column `split`, make its groups of rows the only tables of the data set."""
        table = self._unparsed_tables[name] = self._read_table(name)
        groups = table.group_rows("split") if table.find_column("split") else {}
        # A file such as train.csv with one value in that column is one split, and the files beside it are the others.
        if not groups or (len(groups) == 1 and is_split(name)):
            return
        if "" in groups:
            raise groups[""].make_error(0, "split is blank. Write train, dev or test, or delete the column.")
        self._unparsed_tables = {f"{split}.csv": group for split, group in groups.items()}
        self.tables, self.selected_split = sorted(self._unparsed_tables), None
        self._location = self._location and table.name

    @classmethod
    def recognise(cls, path: Path, config: DataConfig) -> Self | None:
        dataset = cls.open_split_tables(path, config)
        return dataset if dataset and dataset.contains_problems() else None

    @classmethod
    def open_split_tables(cls, path: Path, config: DataConfig) -> Self | None:
        """Return the tables at `path` that are named like splits as a data set, without checking their columns."""
        source: ImageSource
        if path.is_dir():
            source, tables = DirectorySource(path), list_tables(path)
        elif path.suffix.lower() == ".zip":
            source = ZipSource(path)
            tables = list(filter(is_table, source.list_files()))
        elif not is_table_source(path):
            return None
        else:
            siblings = [entry.name for entry in path.parent.iterdir() if is_table(entry.name)]
            return cls(DirectorySource(path.parent), sorted({path.name, *siblings}), config, path.name)
        tables = sorted(table for table in tables if Path(table).stem.lower() != "labels")
        return cls(source, tables, config) if any(map(is_split, tables)) else None

    def contains_problems(self) -> bool:
        """Return whether any split's table has the columns of this format."""
        for table in sorted(self.list_splits(), key=lambda name: "train" in name.lower()):  # the largest table last
            try:
                self.load_analogies(table)
            except TableFormatError:
                continue
            except UserError:  # an invalid row is reported only if this split is requested
                pass
            return True
        return False

    def list_splits(self) -> list[str]:
        if self.selected_split:
            return [self.selected_split]
        tables = list(filter(is_split, self.tables)) or self.tables
        return [table for table in tables if (self.config.variant or "") in table.lower()] or tables

    def get_layout(self, split: str) -> tuple[int, int, int]:
        analogies = self.load_analogies(split)
        return *analogies.grid, analogies.candidate_count

    def get_table_name(self, split: str) -> str:
        root = self._location or self.source
        return choose_table(self.tables, split, self.config.variant, self.selected_split, root)

    def load_analogies(self, split: str) -> Analogies:
        """Return a split's analogies. Each table is read once."""
        table = self.get_table_name(split)
        if table not in self._analogies_by_table:
            content = self._unparsed_tables.get(table) or self._read_table(table)
            analogies = self._parse_table(content, table)
            if self.config.share < 1:
                analogies = analogies.select_rows(select_fraction(len(analogies.cells), self.config.share))
            self._analogies_by_table[table] = analogies
            self._unparsed_tables.pop(table, None)
        return self._analogies_by_table[table]

    def _read_table(self, name: str) -> Table:
        return self._parse_content(self._load_content(name), str(Path(self.table_source.root, name)))

    def _parse_content(self, content: Any, name: str) -> Table:
        return read_analogy_table(content, name, self.memory_images)

    def _parse_table(self, table: Table, name: str) -> Analogies:
        return parse_analogies(table, prefer_random="random" in (self.config.variant or name.lower()))

    def _load_content(self, table: str) -> Any:
        """Return the `content` argument of `read_table`: a file's bytes, or a DataFrame."""
        try:
            return self.table_source.read_file(table)
        except ImageDecodeError as error:
            raise UserError(
                f"Cannot use the table {Path(self.table_source.root, table)}: {error}. Restore it."
            ) from error

    def _iterate_analogies(self) -> Iterator[tuple[str, Analogies]]:
        """Yield each split's table name and analogies, skipping other tables such as "test results.csv"."""
        for split in self.list_splits():
            with suppress(TableFormatError):
                yield split, self.load_analogies(split)

    def load_labels(self, split: str, label_table: Any = None) -> "LabelCodes | None":
        if label_table is not None:
            return read_label_codes(self.load_analogies(split).names, *load_table_content(label_table))
        directory = PurePosixPath(self.get_table_name(split)).parent
        for name in (str(directory / BUILT_LABELS), str(directory / "labels.csv")):
            if self.table_source.has_file(name):
                path = str(Path(self.table_source.root, name))
                return read_label_codes(self.load_analogies(split).names, self.table_source.read_file(name), path)
        return None

    def get_image_source(self, split: str) -> ImageSource:
        """Return the source of a split's images: the tables' cells, else `config.images`, else adjacent files."""
        with suppress(TableFormatError):
            self.load_analogies(split)  # fills `memory_images`
        if self.memory_images:
            tables = [*dict(self._iterate_analogies()).values(), *self._analogies_by_table.values()]
            return MemorySource({name: self.memory_images.get(name, name) for table in tables for name in table.names})
        return self._find_images(split) if self.config.images is None else open_images(self.config.images)

    def _find_images(self, split: str) -> ImageSource:
        path = Path(self.table_source.root, self.get_table_name(split))
        return find_adjacent_images(path.parent) or self.table_source

    def list_split_images(self, split: str) -> tuple[ImageSource, list[str]]:
        source = self.get_image_source(split)
        return source, self._resolve_names(source, split)

    def _resolve_names(self, source: ImageSource, split: str) -> list[str]:
        """Return the name in `source` of each of a split's images. Raise `UserError` if one is missing."""
        analogies = self.load_analogies(split)
        names = resolve_names(source, analogies.names)
        reason = f"it is not in {source.root or 'the images that were given'}"
        analogies.reject_images({index: reason for index, name in enumerate(names) if not name})
        return [name or "" for name in names]
