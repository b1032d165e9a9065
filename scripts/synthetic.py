"""Inputs for benchmarks and tests that need no network and no data set."""

import json
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from embeddings.backbones import names as backbone_names
from embeddings.cache.vectors import Cache
from embeddings.embedder import Embedder
from embeddings.runtime.hashing import compute_digest
from vasr.core.files import write_csv

TINY_VIT_ARGUMENTS = {"img_size": 32, "patch_size": 8, "embed_dim": 64, "depth": 2, "num_heads": 2}


def write_random_backbone(directory: Path, architecture: str | None = None, seed: int = 0, **overrides: Any) -> Path:
    """Save a timm architecture (by default a tiny ViT) with random weights as a local backbone."""
    import timm
    import torch
    from safetensors.torch import save_file

    arguments = overrides if architecture else TINY_VIT_ARGUMENTS | overrides
    torch.manual_seed(seed)
    model: Any = timm.create_model(architecture or "vit_tiny_patch16_224", **arguments)
    config = dict(model.pretrained_cfg)
    if "img_size" in arguments:
        config["input_size"] = (3, arguments["img_size"], arguments["img_size"])
    directory.mkdir(parents=True, exist_ok=True)
    save_file(model.state_dict(), directory / "model.safetensors")
    saved_config = {"architecture": config["architecture"], "model_args": arguments, "pretrained_cfg": config}
    (directory / "config.json").write_text(json.dumps(saved_config | {"num_classes": model.num_classes}))
    return directory


def write_random_clip(directory: Path, width: int = 64, **text_overrides: Any) -> Path:
    """Save a tiny random CLIP as a local backbone. With `text_overrides` it is a `CustomTextCLIP`, like SigLIP."""
    import open_clip
    import torch
    from safetensors.torch import save_file

    config: dict[str, Any] = {
        "embed_dim": width,
        "vision_cfg": {"image_size": 32, "patch_size": 8, "width": 64, "head_width": 32, "layers": 2},
        "text_cfg": {"context_length": 32, "width": 32, "heads": 2, "layers": 1} | text_overrides,
    }
    torch.manual_seed(0)
    directory.mkdir(parents=True, exist_ok=True)
    model = (open_clip.CustomTextCLIP if text_overrides else open_clip.CLIP)(**config)
    save_file(model.state_dict(), directory / "open_clip_model.safetensors")
    config["custom_text"] = bool(text_overrides)
    (directory / "open_clip_config.json").write_text(json.dumps({"model_cfg": config}))
    return directory


def write_noise_images(directory: Path, count: int, size: tuple[int, int] = (32, 32), seed: int = 0) -> Path:
    """Write `count` distinct JPEGs of smooth colour noise, 1,000 per subdirectory."""
    rng = np.random.default_rng(seed)
    for i in range(count):
        if i % 1000 == 0:
            (directory / str(i // 1000)).mkdir(parents=True, exist_ok=True)
        image = Image.fromarray(rng.integers(256, size=(8, 8, 3), dtype=np.uint8)).resize(size)
        image.save(directory / f"{i // 1000}/{i}.jpg", quality=90)
    return directory


def write_cached_images(directory: Path, vectors: np.ndarray) -> tuple[dict[str, Any], list[str]]:
    """Write placeholder files under `images/`, and cache `vectors` [n, d] as their embeddings.

    Returns:
        The `backbone` and `cache` options that read the vectors, and the file names.
    """
    names = [f"{i // 1000}/photographing_{i}.jpg" for i in range(len(vectors))]
    for i, name in enumerate(names):
        if i % 1000 == 0:
            (directory / "images" / name).parent.mkdir(parents=True)
        (directory / "images" / name).write_text(name)  # never decoded, because its vector is cached
    backbone = write_random_clip(directory / "backbone", vectors.shape[1])
    embedder = Embedder(backbone_names.parse_backbone(backbone), Cache(directory / "cache"))
    embedder.cache.write_vectors(
        embedder.encoder.features, [(compute_digest(n.encode()), v) for n, v in zip(names, vectors, strict=True)]
    )
    return {"backbone": backbone, "cache": directory / "cache"}, names


def write_cached_dataset(directory: Path, problem_count: int, image_count: int, width: int) -> dict[str, Any]:
    """Write cached images and tables in VASR's silver layout, and return the options that read them.

    The train and test splits have `problem_count` rows each, and the dev split has 256.
    """
    rng = np.random.default_rng(0)
    options, names = write_cached_images(directory, rng.standard_normal((image_count, width), np.float32))
    for split, count in (("train", problem_count), ("dev", 256), ("test", problem_count)):
        rows = ([names[i] for i in row] for row in rng.integers(image_count, size=(count, 7)).tolist())
        header = ("A_img", "B_img", "C_img", "D_img", "distractors", "different_key")
        write_csv(
            directory / f"{split}.csv",
            [dict(zip(header, [*row[:4], str(row[4:]), "agent"], strict=True)) for row in rows],
        )
    return options
