"""The data behind a column: matrices to generate, published panel files, or photo tables."""

import time
from abc import ABC, abstractmethod
from collections.abc import Hashable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import islice
from pathlib import Path

from embeddings.cache.scan import scan_files
from embeddings.images.decode import ImageDecodeError
from embeddings.images.tar import is_tar
from embeddings.runtime.errors import UserError
from embeddings.runtime.threads import count_machine_cores
from vasr.commands.generate import generate
from vasr.core.config import DataConfig
from vasr.data import open_dataset
from vasr.data.base import Dataset
from vasr.data.panels import published_files
from vasr.data.panels.dataset import get_mirror_directory
from vasr.data.panels.families import SIZE
from vasr.data.panels.npz import read_npz
from vasr.data.panels.record import generate_records
from vasr.data.photos.dataset import PhotoDataset
from vasr.data.raven.kinds import GenerateConfig
from vasr.data.raven.layouts import CONFIGURATIONS
from vasr.papers.specs import DatasetSpec

SAMPLE_SIZE = 16  # files or images that are timed

Seconds = dict[Hashable, float]  # by work item, so that an item which two runs need counts once


@dataclass(frozen=True)
class DatasetSource(ABC):
    spec: DatasetSpec
    path: Path
    sizes: dict[str, int]  # of train, val and test, as they are used
    identity: str  # changes with the data, but not with its path
    origin: str  # a description for the table's notes
    _opened: dict[DataConfig, Dataset] = field(default_factory=dict, init=False, repr=False, compare=False)

    def get_dataset(self, data_config: DataConfig) -> Dataset:
        """Return the data set, which is opened once for each `data_config`."""
        if data_config not in self._opened:
            self._opened[data_config] = self._open_dataset(data_config)
        return self._opened[data_config]

    def _open_dataset(self, data_config: DataConfig) -> Dataset:
        return open_dataset(self.path, data_config)

    def get_split_name(self, split: str) -> str:
        """Return the data set's name for the paper's `split`."""
        return split

    @abstractmethod
    def estimate_preparation(self, data_config: DataConfig, splits: Sequence[str]) -> Seconds:
        """Return the estimated time to generate, pack or embed whatever `splits` still need."""


@dataclass(frozen=True)
class GeneratedSource(DatasetSource):
    config: GenerateConfig

    def _open_dataset(self, data_config: DataConfig) -> Dataset:
        generate(self.config.kind, count=self.config.count, omit=self.config.omit, out=self.path)
        return super()._open_dataset(replace(data_config, share=1))  # the count is scaled already

    def estimate_preparation(self, data_config: DataConfig, splits: Sequence[str]) -> Seconds:
        if self.path.exists():
            return {}
        start = time.perf_counter()
        generate_records(
            self.config, SIZE, [(name, number) for name in CONFIGURATIONS for number in range(SAMPLE_SIZE)]
        )
        return {self.path: (time.perf_counter() - start) * self.config.count / SAMPLE_SIZE / count_machine_cores()}


@dataclass(frozen=True)
class PanelSource(DatasetSource):
    file_count: int  # that would be packed; 0 for a store

    def estimate_preparation(self, data_config: DataConfig, splits: Sequence[str]) -> Seconds:
        if not self.file_count or get_mirror_directory(self.path, SIZE, data_config.cache).exists():
            return {}
        start = time.perf_counter()
        timed_count = 0
        for file in islice(published_files.iterate_npz_files(self.path), SAMPLE_SIZE):
            with suppress(ImageDecodeError):  # packing reports it, if a split needs it
                read_npz(file.read(), file.parsed_name.family)
            timed_count += 1
        worker_count = (
            1 if self.path.is_file() and is_tar(self.path) else count_machine_cores()
        )  # one process decompresses an archive
        return {self.path: (time.perf_counter() - start) * self.file_count / timed_count / worker_count}


@dataclass(frozen=True)
class PhotoSource(DatasetSource):
    variant: str
    test: str  # the split that is scored: dev, where the test's answers are hidden

    def _open_dataset(self, data_config: DataConfig) -> Dataset:
        return super()._open_dataset(replace(data_config, variant=self.variant))

    def get_split_name(self, split: str) -> str:
        return self.test if split == "test" else split

    def estimate_preparation(self, data_config: DataConfig, splits: Sequence[str]) -> Seconds:
        """Embed a few of the images that have no vector, and extrapolate."""
        dataset = self.get_dataset(data_config)
        assert isinstance(dataset, PhotoDataset)
        embedder = dataset.embedder
        missing: dict[bytes, str] = {}
        for split in map(self.get_split_name, splits):
            try:
                image_source, names = dataset.list_split_images(split)
            except UserError:  # their vectors may be cached; if not, this raises it again
                dataset.embed_split(split, embedder)
                continue
            digests = scan_files(image_source, names, embedder.cache).digests
            name_by_digest = {digest: name for digest, name in zip(digests, names, strict=True) if digest}
            _, uncached = embedder.select_cached_precision(list(name_by_digest))
            missing |= {digest: name_by_digest[digest] for digest in uncached}
        sample = sorted(missing.values())[: SAMPLE_SIZE * count_machine_cores()]
        result = embedder.embed_missing_images(dataset.get_image_source(self.test), sample)
        return {(embedder.backbone, digest): result.seconds / max(result.embedded, 1) for digest in missing}
