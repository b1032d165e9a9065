"""Backbone presets, and parsing of `--backbone` values."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from embeddings.backbones.custom import Backbone
from embeddings.backbones.huggingface import files
from embeddings.runtime.errors import UserError

DEFAULT_BACKBONE = "clip-b32"
PAPERS_BACKBONE = "vit-l32"  # the default for VASR and panels, as in the papers, and for logits, which CLIP lacks
PRESETS = {
    "vit-l32": "timm:vit_large_patch32_384.orig_in21k_ft_in1k",
    "swin-l": "timm:swin_large_patch4_window12_384.ms_in22k_ft_in1k",
    "clip-b32": "open_clip:ViT-B-32-quickgelu/openai",
    "dinov2-s": "timm:vit_small_patch14_dinov2.lvd142m@224",  # its native 518 px costs six times as much
    "siglip2-b16": "open_clip:ViT-B-16-SigLIP2/webli",
}
LIBRARY_BY_PREFIX = {"timm": "timm", "open_clip": "open_clip", "hf": "transformers"}
POOLINGS = ("pooled", "logits", "patches")


@dataclass(frozen=True)
class BackboneRequest:
    """A parsed backbone name with its pooling options. Creating one loads no weights."""

    name: str
    library: str
    source: str  # the library's model name, or an absolute directory
    size: int | None  # input side in pixels; None for the model's default
    pooling: str
    layers: tuple[int, ...] = ()  # 1-based
    parts: tuple["BackboneRequest", ...] = ()  # the components of a joined backbone
    custom: Backbone | None = None  # None if a run or a cache only names it

    @property
    def uses_intermediates(self) -> bool:
        """Whether patches or intermediate layers are extracted, in which case the image is resized without a crop."""
        return self.pooling == "patches" or bool(self.layers)

    @property
    def output(self) -> str:
        """The pooling with its layers, as in "patches:6,12"."""
        return f"{self.pooling}:{','.join(map(str, self.layers))}".removesuffix(":")

    @property
    def has_text_tower(self) -> bool:
        """Whether the backbone can embed text in the same space as its image vectors."""
        if self.uses_intermediates:
            return False
        return self.library == "open_clip" or (self.library == "transformers" and files.has_text_tower(self.source))

    @property
    def is_local(self) -> bool:
        return os.path.isabs(self.source)

    @property
    def key(self) -> str:
        return f"{self.source}@{self.size}#{self.output}"


def parse_backbone(name: str | Path | Backbone, pooling: str = "pooled", layers: Sequence[int] = ()) -> BackboneRequest:
    """Parse a `--backbone` value.

    Args:
        name: A preset, `timm:NAME`, `open_clip:NAME/TAG`, `hf:OWNER/NAME[@REVISION]` or a directory, the last four with
            an optional `@SIZE`; several of these joined by `+`; or a `Backbone`.
        pooling: One of `POOLINGS`.
        layers: 1-based indices of the intermediate layers to extract.
    """
    if not isinstance(name, str | os.PathLike | Backbone):
        raise UserError(
            f"backbone must be a name or a directory, got {type(name).__name__}. Pass a module with its transform, "
            "as vasr.Backbone(module, transform)."
        )
    custom, name = name if isinstance(name, Backbone) else None, str(name)
    if pooling not in POOLINGS:
        raise UserError(f"--pooling must be one of {', '.join(POOLINGS)}, got {pooling!r}.")
    if layers and min(layers) < 1:
        raise UserError(f"--layers are counted from 1, got {min(layers)}.")
    if layers and pooling == "logits":
        raise UserError("--layers cannot be combined with --pooling logits. Omit one of them.")
    layers = tuple(sorted(set(layers)))
    if name.startswith("module:"):
        return BackboneRequest(name, "module", name, None, pooling, layers, custom=custom)
    directory = os.path.abspath(os.path.expanduser(name))
    if "+" in name and not os.path.isdir(directory) and all(pieces := name.split("+")):
        parts = tuple(parse_backbone(piece, pooling, layers) for piece in pieces)
        return BackboneRequest("+".join(part.name for part in parts), "joined", name, None, pooling, layers, parts)
    library, _, source = PRESETS.get(name.lower(), name).partition(":")
    if library in LIBRARY_BY_PREFIX and source:
        if library == "hf" and os.path.isdir(os.path.expanduser(source)) and source.startswith(("/", ".", "~")):
            return parse_backbone(source, pooling, layers)
        library = LIBRARY_BY_PREFIX[library]
        base, _, size = source.rpartition("@")
        if base and size.isdecimal():
            return BackboneRequest(name, library, base, int(size), pooling, layers)
        return BackboneRequest(name, library, source, None, pooling, layers)
    base, _, size = directory.rpartition("@")
    is_resized = size.isdecimal() and os.path.isdir(base) and not os.path.isdir(directory)
    source = base if is_resized else directory
    library = "transformers" if files.is_transformers_directory(Path(source)) else "timm"
    if os.path.exists(os.path.join(source, "open_clip_config.json")):
        library = "open_clip"
    return BackboneRequest(directory, library, source, int(size) if is_resized else None, pooling, layers)
