"""The layout of an image's stored row: its pooled vector, then any layer descriptors, then any thumbnail."""

from dataclasses import dataclass
from typing import NamedTuple

from torch import Tensor

from reasoners.base import Task


class Descriptors(NamedTuple):
    vector: Tensor  # [..., vector_width]
    layers: Tensor  # [..., layer_count, layer_width]
    thumbnail: Tensor  # [..., 3, thumbnail_side, thumbnail_side], from 0 to 1


class DescriptorLayout(NamedTuple):
    """The sizes of `Descriptors`. A CNN has no layer descriptors; imported embeddings have no thumbnail either."""

    vector_width: int
    layer_count: int = 0
    layer_width: int = 0
    thumbnail_side: int = 0

    @property
    def sizes(self) -> list[int]:
        return [self.vector_width, self.layer_count * self.layer_width, 3 * self.thumbnail_side**2]

    def unpack_rows(self, rows: Tensor) -> Descriptors:
        """Return views of `rows` [..., sum(sizes)]."""
        vector, layers, thumbnail = rows.split(self.sizes, dim=-1)
        return Descriptors(
            vector,
            layers.unflatten(-1, (self.layer_count, self.layer_width)),
            thumbnail.unflatten(-1, (3, self.thumbnail_side, self.thumbnail_side)),
        )


@dataclass(frozen=True, kw_only=True)
class DescriptorTask(Task):
    """A task whose cells hold more than the pooled vector."""

    descriptors: DescriptorLayout


def get_layout(task: Task) -> DescriptorLayout:
    return task.descriptors if isinstance(task, DescriptorTask) else DescriptorLayout(task.width)
