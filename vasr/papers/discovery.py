"""Find the papers' data sets in a user's directory, or plan to generate them."""

import os
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from embeddings.cache.scan import scan_files
from embeddings.cache.vectors import Cache
from embeddings.images.source import DirectorySource, LargeFileSource
from embeddings.images.tar import is_tar
from embeddings.runtime.errors import UserError
from embeddings.runtime.hashing import compute_digest, compute_fingerprint
from vasr.core.config import DataConfig
from vasr.core.rows import select_fraction
from vasr.data.base import SplitNotFoundError
from vasr.data.panels import published_files
from vasr.data.panels.store import Store
from vasr.data.photos.dataset import PhotoDataset
from vasr.data.raven.kinds import SPLITS as SPLIT_CYCLE
from vasr.data.raven.kinds import GenerateConfig
from vasr.data.raven.layouts import CONFIGURATIONS
from vasr.papers.sources import DatasetSource, GeneratedSource, PanelSource, PhotoSource
from vasr.papers.specs import FULL_SIZES, DatasetSpec

SPLITS = ("train", "val", "test")
LARGE_ARCHIVE_BYTES = 1 << 30  # counting the files of a larger one would take minutes, so it is assumed to be complete
ALIASES = {  # as the authors' instructions name them
    "a-color-p": ("a-color-progression",),
    "a-color-a": ("a-color-arithmetic",),
    "a-color-d3": ("a-color-distributethree",),
    "random": ("vasr", "vasr_dataset"),
    "difficult": ("vasr", "vasr_dataset"),
}


def make_generated_source(spec: DatasetSpec, matrices: int, budget: float, directory: Path) -> DatasetSource:
    """Return a source that generates the fraction `budget` of `matrices` for each configuration."""
    cycle = len(SPLIT_CYCLE)  # whole cycles preserve the splits' proportions
    count = cycle * max(1, round(matrices * budget / cycle))
    config = GenerateConfig(spec.name, 0, count, list(CONFIGURATIONS), list(spec.omit))
    counts = Counter(map(config.get_split, range(count)))
    counts["test"] += counts["same"]  # the three test splits of an omission have equal sizes
    sizes = {split: counts[split] * len(CONFIGURATIONS) for split in SPLITS}
    name = "-".join((spec.name, *spec.omit, str(count))).lower()
    return GeneratedSource(spec, directory / name, sizes, name, "from our generator", config)


def find_source(spec: DatasetSpec, root: Path, data_config: DataConfig) -> DatasetSource | None:
    """Return the data set `spec` if it is `root`, is in `root`, or is in a subdirectory named after its family."""
    if spec.omit:
        return None
    load_source = _load_photo_source if spec.family == "vasr" else _load_panel_source
    for path in _iterate_candidate_paths(root, spec):
        source = load_source(spec, path, data_config)
        if source is None:
            continue
        empty_splits = [split for split in SPLITS if not source.sizes[split]]
        if empty_splits:
            raise UserError(
                f"{path} has no {' or '.join(empty_splits)} problems. Complete it, or move it out of {root}."
            )
        return replace(
            source,
            sizes={split: len(select_fraction(count, data_config.share)) for split, count in source.sizes.items()},
        )
    return None


def _iterate_candidate_paths(root: Path, spec: DatasetSpec) -> Iterator[Path]:
    """Yield the paths whose names suggest that they hold the data set `spec`."""
    names = {spec.name, *ALIASES.get(spec.name, ())}
    names |= {f"i-raven-attributeless{name[1:]}" for name in names if name.startswith("a-")}
    names = {name + suffix for name in names for suffix in ("", ".zip", *published_files.TAR_SUFFIXES)}
    accepts_any_name = spec.family != "raven"  # Raven files do not state their kind
    directories = [root] if root.is_dir() else []
    for directory in directories:
        for path in sorted(path for path in directory.iterdir() if path.suffix != ".npz"):
            if path.name.lower() in names or (accepts_any_name and os.path.isfile(path / published_files.STORE_FILE)):
                yield path
            elif path.name.lower() in (spec.family, "analogies", "ravens-matrices") and path.is_dir():
                directories.append(path)
    if accepts_any_name or root.resolve().name.lower() in names:
        yield root


def _load_panel_source(spec: DatasetSpec, path: Path, data_config: DataConfig) -> DatasetSource | None:
    def matches_spec(family: str, regime: str) -> bool:
        # PGM and VAP both have an `interpolation` and an `extrapolation`.
        return family.startswith(spec.family) and (spec.family == "raven" or regime == spec.name)

    origin = f"from {path.resolve().name}"
    if (path / published_files.STORE_FILE).is_file():
        store = Store(path)
        if not matches_spec(store.metadata.get("family", ""), store.metadata.get("regime", "")):
            return None
        content = b"".join(row[0] for row in store.fetch_rows("SELECT digest FROM problems ORDER BY name"))
        stored = store.count_problems()
        sizes = {split: stored.get(split, 0) for split in SPLITS}
        return PanelSource(spec, path, sizes, compute_digest(content).hex(), origin, file_count=0)
    if not published_files.contains_panels(path):
        return None
    counts = Counter[str]()
    names = []
    is_large = path.is_file() and is_tar(path) and path.stat().st_size > LARGE_ARCHIVE_BYTES
    for file in published_files.iterate_npz_files(path):
        if not matches_spec(file.parsed_name.family, file.parsed_name.regime):
            return None
        names.append(file.name)
        counts[file.parsed_name.split] += 1
        if is_large:
            counts = Counter(FULL_SIZES[spec.family])
            break
    sizes = {split: counts[split] for split in SPLITS}
    if not counts:
        return None
    # Each file is hashed once; afterwards the cache identifies it by its size and timestamps.
    image_source, names = (
        (DirectorySource(path), sorted(names)) if path.is_dir() else (LargeFileSource(path.parent), [path.name])
    )
    content = b"".join(
        file_digest or b"" for file_digest in scan_files(image_source, names, Cache(data_config.cache)).digests
    )
    return PanelSource(spec, path, sizes, compute_digest(content).hex(), origin, counts.total())


def _load_photo_source(spec: DatasetSpec, path: Path, data_config: DataConfig) -> DatasetSource | None:
    # The gold tables have difficult distractors too, and are all that the Hub's copy holds.
    for variant in (spec.name, "gold") if spec.name == "difficult" else (spec.name,):
        dataset = PhotoDataset.recognise(path, replace(data_config, variant=variant, share=1))
        if dataset is None or (path.is_file() and is_tar(path)):
            return None
        with suppress(SplitNotFoundError):
            train, dev, test = map(dataset.load_analogies, SPLITS)
            has_hidden_answers = bool((test.answer < 0).any())
            tables = dict(zip(SPLITS, (train, dev, dev if has_hidden_answers else test), strict=True))
            identity = compute_fingerprint([dataset.compute_fingerprint(split) for split in SPLITS])
            origin = f"from {Path(train.name).name} and {Path(tables['test'].name).name} in {path.resolve().name}"
            sizes = {split: len(table.cells) for split, table in tables.items()}
            return PhotoSource(spec, path, sizes, identity, origin, variant, "dev" if has_hidden_answers else "test")
    return None
