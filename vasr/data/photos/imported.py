"""User-supplied vectors that replace a backbone: an npz, a Parquet file, a DataFrame, or an `EmbedResult`."""

import json
import zipfile
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import IO, Any

import numpy as np

from embeddings.backbones.spec import BackboneSpec, FeatureSpec
from embeddings.images.memory import is_path
from embeddings.images.source import ImageSource
from embeddings.runtime.errors import UserError, format_truncated_list
from embeddings.runtime.hashing import Digest, compute_digest
from vasr.core import outputs
from vasr.core.files import to_public_name
from vasr.data.photos.cells import find_vector_columns, format_cell, is_frame, is_list, move_index_to_columns
from vasr.data.photos.columns import PATH_COLUMN_KEYS, PATH_COLUMNS, to_column_key
from vasr.data.photos.labels import list_image_sources
from vasr.data.photos.names import clean_name, resolve_path
from vasr.data.photos.table_formats import read_parquet

UNKNOWN_BACKBONE = "your own embeddings"  # the backbone name of vectors that declare none; runs store it
HEAD_ROW_COUNT = 64  # rows that decide whether a table holds embeddings or images
NAME_COLUMNS = ("names", "name", *PATH_COLUMNS, "id")


@dataclass(frozen=True)
class ImportedFeatures(FeatureSpec):
    """The features of vectors that name no backbone. Only the vectors themselves can identify their model."""

    embeddings: "ImportedEmbeddings" = field(compare=False, repr=False)


class ImportedEmbeddings(ImageSource):
    """Vectors by name. As an `ImageSource` it lists the names, but cannot open any file."""

    def __init__(
        self, root: str, names: Any, vectors: Any, features: FeatureSpec | None = None, digests: Any = None
    ) -> None:
        self.root = root
        try:
            self.vectors = np.ascontiguousarray(vectors, np.float32)
        except (ValueError, TypeError) as error:
            raise UserError(f"The vectors of {root} are not rows of numbers, all of one length.") from error
        names = [clean_name(name.decode() if isinstance(name, bytes) else str(name)) for name in names]
        if self.vectors.ndim != 2 or len(self.vectors) != len(names) or not self.vectors.size:
            raise UserError(
                f"{root} has {len(names):,} names and vectors of shape {self.vectors.shape}. Give one each."
            )
        if non_finite_rows := np.flatnonzero(~np.isfinite(self.vectors).all(1)).tolist():
            raise UserError(
                f"In {root}, the vector of {format_truncated_list([names[i] for i in non_finite_rows])} is not finite."
            )
        self.rows = {name: row for row, name in enumerate(names)}
        for row, name in enumerate(names) if len(self.rows) < len(names) else ():
            if not np.array_equal(self.vectors[row], self.vectors[self.rows[name]]):
                raise UserError(f"{root} has two different vectors for {name}. Keep one.")
        unknown_backbone = BackboneSpec(UNKNOWN_BACKBONE, UNKNOWN_BACKBONE, "", "", "pooled", self.vectors.shape[1])
        self.features = features or ImportedFeatures(unknown_backbone, "fp32", self)
        # The image files' digests, if known, so that train overlap is detected between images and exported vectors.
        self._digests = digests

    def list_files(self) -> list[str]:
        return list(self.rows)

    def has_file(self, name: str) -> bool:
        return name in self.rows

    def get_key_and_signature(self, name: str) -> tuple[str, str]:
        return "", ""

    def open_file(self, name: str) -> tuple[IO[bytes], int]:
        raise OSError(0, "only its vector was given; give the images with --images")

    def hash_file(self, name: str, data: bytes | None = None) -> Digest:
        row = self.rows[name]
        return compute_digest(self.vectors[row].tobytes()) if self._digests is None else bytes(self._digests[row])

    def get_vectors(self, names: list[str]) -> np.ndarray:
        """Return these names' vectors, [n, width]."""
        return self.vectors[[self.rows[name] for name in names]]


def _read_head(source: Any) -> Any:
    """Return the first rows of a DataFrame or of a Parquet file; None for any other source."""
    if is_frame(source):
        return source.head(HEAD_ROW_COUNT)
    if is_path(source) and (path := resolve_path(source)).suffix.lower() == ".parquet" and path.is_file():
        return read_parquet(path, str(source), HEAD_ROW_COUNT)
    return None


def contains_embeddings(source: Any) -> bool:
    """Return whether a gallery's source declares vectors. A table does so by its column names, never by its dtypes."""
    if (head := _read_head(source)) is not None:
        return bool(find_vector_columns(head))
    return Path(source).suffix.lower() == ".npz" if is_path(source) else hasattr(type(source), "vectors")


def has_existing_images(source: Any, images: Any) -> bool:
    """Return whether a DataFrame or a Parquet file has a column of paths that name existing files."""
    if (head := _read_head(source)) is None:
        return False
    columns = [
        cells for name, cells in move_index_to_columns(head).items() if to_column_key(str(name)) in PATH_COLUMN_KEYS
    ]
    paths = [clean_name(format_cell(cell)) for cells in columns for cell in cells if is_path(cell)]
    return bool(paths) and any(
        image_source.has_file(path) for image_source in list_image_sources(source, images) for path in paths
    )


def import_embeddings(source: Any) -> ImportedEmbeddings:
    if is_frame(source):
        return _read_frame(source, "the DataFrame of embeddings")
    if hasattr(type(source), "vectors"):
        return ImportedEmbeddings("the embeddings", source.names, source.vectors, source.features, source.digests)
    if not is_path(source) or Path(source).suffix.lower() not in (".npz", ".parquet"):
        raise UserError(
            "--embeddings must be an .npz with `names` and `vectors`, a .parquet file, or a DataFrame; "
            f"got {source if is_path(source) else type(source).__name__}."
        )
    path = resolve_path(source).absolute()
    if not path.is_file():
        raise UserError(f"The embeddings file {path} does not exist. Give its path as --embeddings.")
    if path.suffix.lower() == ".parquet":
        return _read_frame(read_parquet(path, str(path)), str(path))
    try:
        return _read_npz(path)
    except (OSError, ValueError, EOFError, zipfile.BadZipFile) as error:
        if "allow_pickle" in str(error) and zipfile.is_zipfile(path):
            raise UserError(
                f"{path} holds an array of dtype object, and loading one can run code. Save it again with "
                "np.savez(path, names=np.array(names, dtype=str), vectors=np.stack(vectors))."
            ) from error
        raise UserError(f"Cannot read the embeddings in {path}: {error}") from error


def _read_npz(path: Path) -> ImportedEmbeddings:
    with np.load(path) as file:
        if not {"names", "vectors"} <= set(file):
            raise UserError(
                f"{path} needs the arrays `names` and `vectors`. It has {format_truncated_list(list(file))}."
            )
        # NumPy drops the zip comment on saving, so edited vectors lose the exported backbone and digests.
        if file.zip.comment != outputs.PROVENANCE_MARK.encode():
            return ImportedEmbeddings(str(path), file["names"], file["vectors"])
        declared = json.loads(file["backbone"].item())
        features = declared and FeatureSpec(BackboneSpec(**declared["backbone"]), declared["precision"])
        return ImportedEmbeddings(str(path), file["names"], file["vectors"], features, file["digests"])


def _read_frame(frame: Any, root: str) -> ImportedEmbeddings:
    """The names are a column or the index. The vectors are the declared columns, else the only possible ones."""
    columns = {to_column_key(str(column)): column for column in frame}
    if named := [columns[key] for key in map(to_column_key, NAME_COLUMNS) if key in columns]:
        frame = frame.set_index(named[0])
    vectors = frame[find_vector_columns(frame) or _find_undeclared_vector_columns(frame, root)]
    lists = _find_list_columns(vectors)
    if lists and vectors.shape[1] > 1:
        raise UserError(
            f"{root} has several columns of vectors ({format_truncated_list(list(map(str, vectors)))}). Keep one."
        )
    values = vectors[lists[0]].tolist() if lists else vectors.to_numpy(np.float32, na_value=np.nan)
    return ImportedEmbeddings(root, frame.index, values)


def _find_list_columns(frame: Any) -> list[Any]:
    return [name for name, column in frame.items() if len(column) and is_list(column.iloc[0])]


def _find_undeclared_vector_columns(frame: Any, root: str) -> list[Any]:
    """Return the columns of lists, or else all columns if there are several and all hold floats."""
    if lists := _find_list_columns(frame):
        return lists
    if frame.shape[1] > 1 and all(dtype.kind == "f" for dtype in frame.dtypes):
        return list(frame)
    columns = format_truncated_list(list(map(str, frame)), 20) or "none"
    raise UserError(
        f"Cannot tell which columns of {root} are the vectors: it has {columns}. "
        "Put them in one column named vector or in columns numbered from 0, or keep only the names and the vectors."
    )


def export_embeddings(
    path: str | Path, names: list[str], vectors: np.ndarray, features: FeatureSpec | None, digests: list[Digest]
) -> None:
    """Write an npz of `names` and `vectors`, with the backbone's spec and the image files' digests."""
    if features:
        features = replace(features, backbone=replace(features.backbone, name=to_public_name(features.backbone.name)))
    with outputs.EXPORT.write_atomically(path) as temporary:
        with temporary.open("wb") as file:
            np.savez(
                file,
                names=np.array(names, str),
                vectors=vectors,
                backbone=json.dumps(features and asdict(features)),
                digests=np.frombuffer(b"".join(digests), np.uint8).reshape(-1, 16),
            )
        with zipfile.ZipFile(temporary, "a") as archive:
            archive.comment = outputs.PROVENANCE_MARK.encode()
