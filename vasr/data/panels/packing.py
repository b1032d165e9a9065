"""Conversion of published files to the records of a store."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from embeddings.images.decode import ImageDecodeError
from embeddings.images.source import get_file_signature
from embeddings.runtime.errors import UserError
from embeddings.runtime.progress import create_progress_bar
from vasr.core.workers import map_in_processes
from vasr.data.panels import published_files
from vasr.data.panels.npz import read_npz, read_symbols
from vasr.data.panels.published_files import ParsedName
from vasr.data.panels.record import Record, compress_panel
from vasr.data.panels.writer import StoreWriter, open_writer
from vasr.data.raven.published import Symbols

TABLES = ("problems", "symbols")
CHUNK_FILES = 64  # per worker job
CHUNK_BYTES = 8 << 20
FileContent = tuple[str, str, ParsedName, bytes | str]  # name, signature, parsed name, bytes or error message


@dataclass
class DecodedChunk:
    kinds: set[tuple[str, str]] = field(default_factory=set)  # (family, regime)
    records: list[Record] = field(default_factory=list)
    symbols: list[tuple[str, str, Symbols]] = field(default_factory=list)  # (name, signature, symbols)
    failures: list[tuple[str, str, str]] = field(default_factory=list)  # (name, the split that it invalidates, reason)


def update_store(path: Path, out: Path, size: int, mirror: bool) -> int:
    """Pack new and changed files, and return their count. With `mirror`, also delete the rows of deleted files."""
    packed_count = 0
    archive_signature = get_file_signature(str(path)) if path.is_file() else ""
    with (
        open_writer(out, {"source": str(path.resolve()), "size": size}) as writer,
        create_progress_bar("Packing", None, "files") as bar,
    ):
        if archive_signature and writer.store.metadata.get("archive") == archive_signature:
            return 0
        writer.set_metadata(archive="")
        writer.store.fetch_rows("CREATE TEMP TABLE source_files (name TEXT PRIMARY KEY) WITHOUT ROWID")
        writer.store.fetch_rows("DELETE FROM failures")
        for decoded in map_in_processes(partial(_decode_chunk, size), _iterate_changed_files(path, writer)):
            for kind in decoded.kinds:
                writer.set_family(*kind)
            writer.add_records(decoded.records)
            writer.add_symbols(decoded.symbols)
            writer.store.stage_rows("INSERT OR REPLACE INTO failures VALUES (?, ?, ?)", decoded.failures)
            for table in TABLES:
                writer.store.stage_rows(
                    f"DELETE FROM {table} WHERE name = ?", [failure[:1] for failure in decoded.failures]
                )
            packed_count += len(decoded.records)
            bar.update(len(decoded.records))
        if "family" not in writer.store.metadata:
            first_failure = next((f" {name}: {reason}." for name, reason in writer.store.get_failures().items()), "")
            raise UserError(f"{path} holds no problem that can be read.{first_failure}")
        if mirror:
            for table in TABLES:
                writer.store.fetch_rows(f"DELETE FROM {table} WHERE name NOT IN source_files")
        writer.set_metadata(archive=archive_signature)
    return packed_count


def _iterate_changed_files(path: Path, writer: StoreWriter) -> Iterator[list[FileContent]]:
    """Yield the files that the store lacks, in chunks, and add every file's name to the table `source_files`."""
    chunk: list[FileContent] = []
    chunk_bytes = 0
    for file in published_files.iterate_files(path):
        name = file.name.encode(errors="replace").decode()
        name = published_files.get_xml_name(name) if published_files.is_xml(name) else name
        writer.store.fetch_rows("INSERT OR IGNORE INTO source_files VALUES (?)", name)
        if writer.has_file(name, file.signature):
            continue
        try:
            chunk.append((name, file.signature, file.parsed_name, file.read()))
        except ImageDecodeError as error:
            chunk.append((name, file.signature, file.parsed_name, str(error)))
        chunk_bytes += len(chunk[-1][3])
        if len(chunk) == CHUNK_FILES or chunk_bytes > CHUNK_BYTES:
            yield chunk
            chunk, chunk_bytes = [], 0
    if chunk:
        yield chunk


def _decode_chunk(size: int, chunk: list[FileContent]) -> DecodedChunk:
    decoded = DecodedChunk()
    for name, signature, (family, regime, split, configuration), content in chunk:
        try:
            if isinstance(content, str):
                raise ImageDecodeError(content)
            if published_files.is_xml(name):
                decoded.symbols.append((name, signature, read_symbols(content)))
                continue
            family, pixels, answer, rules = read_npz(content, family)
        except ImageDecodeError as error:
            # A damaged XML file invalidates no split: it is reported when a reasoner needs symbols.
            decoded.failures.append((name, "" if published_files.is_xml(name) else split, str(error)))
        else:
            panels = [compress_panel(panel, size) for panel in pixels]
            decoded.kinds.add((family, regime))
            decoded.records.append(Record(name, signature, split, configuration, panels, answer, rules.tobytes()))
    return decoded
