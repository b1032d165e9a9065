"""The identity of a backbone's output: everything that a vector depends on, except its image."""

import json
from dataclasses import InitVar, asdict, dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING

from embeddings.runtime.hashing import compute_fingerprint

# Descriptors are stored beside a pooled vector: a ViT's LAYER_COUNT summaries of its layers, then an RGB thumbnail.
DESCRIPTORS = "descriptors"  # their pooling
LAYER_COUNT, LAYER_WIDTH, THUMBNAIL_SIDE = 10, 360, 32
# The weights of dinov2-s resampled to 224 px by torch's AVX2 kernel, and by its generic x86 kernel. The first is the
# identity on every CPU, as it is the one that most stored caches and runs have.
DINOV2_S_HASHES = ("ea9dd5a02657f8c9210301cb2adffa08", "1ef661ca3611b760203b117b9b66f885")


@dataclass(frozen=True, eq=False)
class BackboneSpec:
    """The identity of a backbone. Equal specs give interchangeable vectors, at any precision."""

    name: str  # as given in --backbone; not part of the identity
    weights: str  # hash
    architecture: str  # JSON
    preprocessing: str  # JSON
    pooling: str  # with any layers, as in "patches:6,12"
    width: int
    # Other hashes of the same weights, under which caches and runs may be stored. At run time this is an InitVar,
    # which keeps it out of `asdict`, and so out of `id` and the stored JSON.
    if TYPE_CHECKING:
        equivalent_weights: tuple[str, ...] = ()
    else:
        equivalent_weights: InitVar[tuple[str, ...]] = ()

        def __post_init__(self, equivalent_weights: tuple[str, ...]) -> None:
            object.__setattr__(self, "equivalent_weights", equivalent_weights)

    @property
    def weight_hashes(self) -> set[str]:
        """Every hash that is known to identify these weights."""
        hashes = {self.weights, *self.equivalent_weights}
        return hashes if hashes.isdisjoint(DINOV2_S_HASHES) else hashes.union(DINOV2_S_HASHES)

    def _get_structure(self) -> tuple[str, str, str, int]:
        return self.architecture, self.preprocessing, self.pooling, self.width

    def __eq__(self, other: object) -> bool:
        return (
            isinstance(other, BackboneSpec)
            and self._get_structure() == other._get_structure()
            and bool(self.weight_hashes & other.weight_hashes)
        )

    def __hash__(self) -> int:
        return hash(self._get_structure())

    @property
    def patches(self) -> tuple[int, ...]:
        """(vector width, grid rows, grid columns, channels, image side), or () unless pooling is "patches"."""
        return tuple(json.loads(self.architecture)["patches"]) if self.pooling.startswith("patches") else ()

    @property
    def pooling_without_layers(self) -> str:
        return self.pooling.partition(":")[0]

    @property
    def layers(self) -> tuple[int, ...]:
        return tuple(int(layer) for layer in self.pooling.partition(":")[2].split(",") if layer)

    @cached_property
    def id(self) -> str:
        return compute_fingerprint(asdict(self) | {"name": None})


@dataclass(frozen=True)
class FeatureSpec:
    """A backbone at one precision. With an image's digest, it is the cache key."""

    backbone: BackboneSpec
    precision: str

    @cached_property
    def id(self) -> str:
        return f"{self.backbone.id[:12]}-{self.precision}" + f"-{DESCRIPTORS}" * self.is_descriptors

    @property
    def is_descriptors(self) -> bool:
        return self.backbone.pooling == DESCRIPTORS

    def to_descriptors(self, width: int) -> "FeatureSpec":
        """Return the spec of the `width` descriptor values that are computed in the same pass as these vectors."""
        hashes = tuple(self.backbone.weight_hashes)
        return replace(
            self, backbone=replace(self.backbone, pooling=DESCRIPTORS, width=width, equivalent_weights=hashes)
        )

    def is_descriptors_of(self, backbone: BackboneSpec) -> bool:
        return self == FeatureSpec(backbone, self.precision).to_descriptors(self.backbone.width)
