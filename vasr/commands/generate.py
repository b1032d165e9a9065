"""`vasr generate`."""

import json
import time
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path

from embeddings.runtime.errors import UserError, require_positive
from embeddings.runtime.progress import create_progress_bar
from vasr.core.config import to_list
from vasr.core.files import read_json, write_text
from vasr.core.outputs import IMAGE, WRITE_ONCE
from vasr.core.results import Result
from vasr.core.workers import map_in_processes
from vasr.data.panels.families import PUBLISHED_SIZE, SIZE
from vasr.data.panels.published_files import CONFIG_FILE
from vasr.data.panels.record import GENERATED_SIGNATURE, check_size, generate_records
from vasr.data.panels.rendering import write_sheet
from vasr.data.panels.writer import open_writer
from vasr.data.raven import omission, published
from vasr.data.raven.drawing import draw_panels
from vasr.data.raven.kinds import KINDS, GenerateConfig
from vasr.data.raven.layouts import CONFIGURATIONS

MAX_COUNT = 10_000_000
PREVIEW_COUNT = 4  # matrices, but at least one for each configuration


@dataclass(frozen=True)
class GenerateResult(Result):
    out: str
    problems: int
    problems_per_second: float  # of this call only; an earlier, interrupted call may have generated some
    bytes: int


def generate(
    kind: str,
    *,
    out: str | Path,
    count: int = 10_000,
    seed: int = 0,
    configurations: Sequence[str] | None = None,
    omit: Sequence[str] | str | None = None,
    format: str = "store",
    size: int = SIZE,
    preview: str | Path | None = None,
) -> GenerateResult:
    """Make `count` Raven matrices for each configuration, as a panel store or in the published layout."""
    require_positive(count=count)
    check_size(size)
    IMAGE.check_destination(preview)
    if format == "raven" and size not in (SIZE, PUBLISHED_SIZE):
        raise UserError(
            f"--format raven always has panels of {PUBLISHED_SIZE} pixels, but --size is {size}. Omit --size."
        )
    if kind.lower() not in KINDS:
        raise UserError(f"kind must be one of {', '.join(KINDS)}; got {kind!r}.")
    if format not in ("store", "raven"):
        raise UserError(f"--format must be store or raven, got {format!r}.")
    if count > MAX_COUNT:
        raise UserError(f"--count must be at most {MAX_COUNT:,}, got {count:,}.")
    config = GenerateConfig(
        kind.lower(), seed, count, _parse_configurations(configurations), omission.parse_rules(omit)
    )
    if config.omit and KINDS[config.kind]:
        raise UserError(f"{kind} already holds out rules. Use --omit with i-raven or i-raven-mesh.")
    out = Path(out)
    total = count * len(config.configurations)
    generated_count = 0
    start = time.perf_counter()
    with create_progress_bar("Generating", total, "matrices") as bar:
        for chunk_size in (
            _write_store(config, out, size) if format == "store" else _write_published_layout(config, out)
        ):
            generated_count += chunk_size
            bar.update(chunk_size)
    speed = generated_count / (time.perf_counter() - start)
    if preview:
        _draw_preview(config, preview)
    return GenerateResult(str(out), total, speed, sum(path.stat().st_size for path in out.rglob("*") if path.is_file()))


def _parse_configurations(names: Sequence[str] | None) -> list[str]:
    """Return the configurations' full names, in the order of `CONFIGURATIONS`."""
    full_names = {alias: c.name for c in CONFIGURATIONS.values() for alias in (c.short_name, c.name)}
    names = to_list(names) or list(CONFIGURATIONS)
    for name in names:
        if name.lower() not in full_names:
            choices = ", ".join(c.short_name for c in CONFIGURATIONS.values())
            raise UserError(f"--configurations must be among {choices}; got {name!r}.")
    selected = {full_names[name.lower()] for name in names}
    return [name for name in CONFIGURATIONS if name in selected]


def _draw_preview(config: GenerateConfig, path: str | Path) -> None:
    problems = []
    for name in config.configurations:
        for number in range(max(1, PREVIEW_COUNT // len(config.configurations))):
            matrix = config.generate_matrix(name, number)
            problems.append((draw_panels(matrix), matrix.answer, None, matrix.configuration.short_name))
    write_sheet(path, problems)


def _write_store(config: GenerateConfig, out: Path, size: int) -> Iterator[int]:
    """Write the matrices that the store lacks, and yield the size of each chunk."""
    with open_writer(out, asdict(config) | {"size": size}) as writer:
        writer.set_family("raven-mesh" if config.has_mesh else "raven", config.kind)
        chunks = config.iterate_chunks(exists=lambda name: writer.has_file(name, GENERATED_SIGNATURE))
        for records in map_in_processes(partial(generate_records, config, size), chunks):
            writer.add_records(records)
            yield len(records)


def _write_published_layout(config: GenerateConfig, out: Path) -> Iterator[int]:
    """Write the matrices that `out` lacks, and yield the size of each chunk."""
    resuming = (out / CONFIG_FILE).is_file() and read_json(out / CONFIG_FILE) == asdict(config)
    if not resuming and (out.is_file() or any(out.glob("[!.]*"))):
        raise UserError(f"{out} holds other files. Choose a new or empty directory for --out.")
    if not resuming:
        write_text(out / CONFIG_FILE, json.dumps(asdict(config), indent=2) + "\n", WRITE_ONCE)
    chunks = config.iterate_chunks(exists=lambda name: (out / f"{name}.npz").exists())
    yield from map_in_processes(partial(_write_chunk, config, out.absolute()), chunks)


def _write_chunk(config: GenerateConfig, out: Path, chunk: list[tuple[str, int]]) -> int:
    for configuration, number in chunk:
        matrix = config.generate_matrix(configuration, number)
        for suffix, encode in ((".xml", published.to_xml), (".npz", published.to_npz)):  # the npz marks completion
            path = out / (config.get_name(configuration, number) + suffix)
            with WRITE_ONCE.write_atomically(path, sync=False) as temporary:
                temporary.write_bytes(encode(matrix))
    return len(chunk)
