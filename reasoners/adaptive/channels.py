"""Channels: the spaces in which images are compared. An image is one unit vector in each."""

from collections.abc import Mapping, Sequence
from enum import IntEnum
from typing import NamedTuple

import torch.nn.functional as F
from torch import Tensor, nn

from reasoners.vector.basis import Basis

AXIS_RANGES = ((0, 4), (4, 16), (0, 16), (0, 64))  # of a descriptor's principal axes; each is a channel
RANK = 64


class Source(IntEnum):
    VECTOR = 0
    LAYER = 1
    PIXELS = 2
    WORDS = 3


class Channel(NamedTuple):
    """A channel's identity, which selects the scorer's embeddings, and the width of its vectors."""

    source: Source
    descriptor: int  # within the source
    variant: int  # 0 without reference images
    width: int


class Subspaces(nn.Module):
    """Descriptors, each centred on the reference images, partly whitened and split into `AXIS_RANGES`."""

    def __init__(self, widths: Mapping[Source, Sequence[int]]) -> None:
        super().__init__()
        self.raw_channels = [
            Channel(source, index, 0, width) for source in widths for index, width in enumerate(widths[source])
        ]
        self.bases: Sequence[Basis] = nn.ModuleList(  # type: ignore[assignment]
            Basis(channel.width, RANK) for channel in self.raw_channels
        )

    def fit_axes(self, descriptors: Sequence[Tensor]) -> None:
        for basis, values in zip(self.bases, descriptors, strict=True):
            basis.fit_whitened_axes(values)

    def list_channels(self, has_references: bool) -> list[Channel]:
        if not has_references:
            return self.raw_channels
        return [
            channel._replace(variant=variant, width=stop - start)
            for variant, (start, stop) in enumerate(AXIS_RANGES, start=1)
            for channel in self.raw_channels
        ]

    def forward(self, descriptors: Sequence[Tensor], has_references: bool) -> list[Tensor]:
        """Return the unit vectors of `list_channels`: with references, one tensor [n, ·] for each of `AXIS_RANGES`."""
        if not has_references:
            return [F.normalize(values, dim=-1) for values in descriptors]
        coordinates = descriptors[0].new_zeros(len(descriptors[0]), len(descriptors), RANK)
        for index, (basis, values) in enumerate(zip(self.bases, descriptors, strict=True)):
            coordinates[:, index, : basis.rank] = basis.forward(values)
        return [F.normalize(coordinates[..., start:stop], dim=-1).flatten(1) for start, stop in AXIS_RANGES]
