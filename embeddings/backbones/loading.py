"""Load pretrained weights and their preprocessing through their library, with no fallback to random weights."""

import difflib
import hashlib
import json
import os
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import nn

from embeddings.backbones.download import fetch_file
from embeddings.backbones.huggingface.files import is_transformers_directory
from embeddings.backbones.initialisation import SkipRandomInitialisation
from embeddings.backbones.names import PRESETS, BackboneRequest
from embeddings.backbones.spec import DINOV2_S_HASHES, BackboneSpec
from embeddings.images import decode
from embeddings.runtime.errors import NoLogitsError, UserError, get_first_line
from embeddings.runtime.hashing import DIGEST_BYTES

TENSOR_STEPS = 2  # each library's transform ends with ToTensor and Normalize, which `Encoder` does on the device
DINOV2_S_NATIVE = ("05249fadc64ee3c1056a7a00cf22ead1", 224)  # the hash of its weights at 518 px, and the preset's size
# The files that each library reads by default, and the safetensors files that it prefers to them.
TIMM_WEIGHTS = ("model.safetensors", "pytorch_model.bin")
OPEN_CLIP_WEIGHTS = ("open_clip_model.safetensors", "open_clip_pytorch_model.bin")


@dataclass
class LoadedBackbone:
    network: nn.Module  # normalised [b, 3, h, w] -> [b, width]
    transforms: list[Callable[[Image.Image], Any]]  # the library's resize and crop
    size: tuple[int, int]  # height and width
    mean: tuple[float, ...]
    std: tuple[float, ...]
    crops: bool  # False if the whole image is stretched or padded to `size`
    repository: str | None  # on the Hub
    architecture: dict[str, Any]
    preprocessing: dict[str, Any]
    source_hash: str | None = None  # of the weights in their file, if `network` has converted ones
    decode_margin: int = 1

    @property
    def decode_size(self) -> int:
        """The `size` argument of `decode_image`."""
        return self.decode_margin * max(self.size)

    def build_spec(self, request: BackboneRequest, width: int, weights_hash: str) -> BackboneSpec:
        architecture = json.dumps(self.architecture, sort_keys=True)
        preprocessing = json.dumps(self.preprocessing | {"decoder": decode.VERSION}, sort_keys=True)
        identity = self.source_hash or _compute_portable_hash(request, weights_hash)
        return BackboneSpec(request.name, identity, architecture, preprocessing, request.output, width, (weights_hash,))


def _compute_portable_hash(request: BackboneRequest, loaded_hash: str) -> str:
    """Return a hash of the weights that is the same on every CPU.

    Loading at another input size resamples position embeddings, which each CPU kernel rounds differently. So the
    weights are hashed at their native size.
    """
    if loaded_hash in DINOV2_S_HASHES:
        return DINOV2_S_HASHES[0]
    if not request.size:
        return loaded_hash
    native_hash = hash_weights(load_backbone(replace(request, size=None)).network)
    return DINOV2_S_HASHES[0] if (native_hash, request.size) == DINOV2_S_NATIVE else native_hash


def hash_weights(network: nn.Module) -> str:
    """Return a hash of the tensor values, which is independent of the file format and the parameter names."""
    hasher = hashlib.sha256()
    for tensor in network.state_dict().values():
        hasher.update(tensor.cpu().contiguous().reshape(-1).view(torch.uint8).numpy().data)
    return hasher.digest()[:DIGEST_BYTES].hex()


def make_probe_images() -> list[Image.Image]:
    """Return fixed noise images of three shapes, which show what a transform does."""
    random = np.random.RandomState(0)  # whose stream is the same in every NumPy release
    shapes = ((300, 420, 3), (530, 310, 3), (260, 260, 3))
    return [Image.fromarray(random.randint(0, 128 + 64 * i, shape).astype(np.uint8)) for i, shape in enumerate(shapes)]


@contextmanager
def translate_load_errors(request: BackboneRequest) -> Iterator[None]:
    """Convert any exception raised while `request` loads into a `UserError`, and preserve torch's RNG state."""
    if request.is_local and not os.path.isdir(request.source):
        raise _make_missing_directory_error(request.source)
    try:
        # The libraries initialise weights randomly before loading, which would advance the caller's RNG.
        with torch.random.fork_rng(devices=[]):
            yield
    except UserError:
        raise
    except Exception as error:  # the libraries raise many exception types
        reason = get_first_line(error).rstrip(".")
        if request.is_local:
            raise UserError(
                f"Cannot load a model from --backbone {request.source} ({reason}). Expected a weights file, and "
                "the config.json of timm or transformers, or open_clip's open_clip_config.json."
            ) from error
        raise UserError(
            f"Cannot load --backbone {request.name} ({reason}). If its download is damaged, delete it "
            "(see `hf cache ls` and `hf cache rm`) and try again; otherwise choose another --backbone."
        ) from error


def load_backbone(request: BackboneRequest) -> LoadedBackbone:
    """Return the pretrained network, frozen and in eval mode, with its preprocessing."""
    with translate_load_errors(request):
        loaded = {"timm": _load_timm, "open_clip": _load_open_clip, "transformers": _load_transformers}[
            request.library
        ](request)
    loaded.network.eval().requires_grad_(False)
    if request.uses_intermediates:
        loaded.transforms = [lambda image: image.resize(loaded.size[::-1], Image.Resampling.BICUBIC)]
        loaded.crops = False
    return loaded


def _make_missing_directory_error(path: str) -> UserError:
    typed = os.path.relpath(path).replace(os.sep, "/")
    forms = ", ".join([*PRESETS, "hf:OWNER/NAME", "timm:NAME", "open_clip:NAME/TAG"])
    remedy = f"Choose --backbone from {forms}, or a model directory."
    if os.path.isfile(path):
        remedy = "Give the directory that holds this file and the model's config."
    elif match := re.fullmatch(
        r"(?:https?:/(?:huggingface|hf)\.co/|[\w-]+:)?(\w[\w.-]*/[\w.@-]+)(?:/tree/main)?", typed
    ):
        prefix = "timm:hf-hub:" if match[1].startswith("timm/") else "hf:"
        remedy = f"Check the path. For that model on the Hugging Face Hub, write --backbone {prefix}{match[1]}."
    return UserError(f"There is no backbone {os.path.basename(path)!r}, and no directory {path}. {remedy}")


def _make_unknown_model_error(request: BackboneRequest, available: list[str]) -> UserError:
    close_matches = difflib.get_close_matches(request.source, available, cutoff=0.4)
    suggestions = ", ".join(f"{request.library}:{name}" for name in close_matches)
    hint = f" Did you mean {suggestions}?" if close_matches else ""
    if "/" in request.source and (request.library == "timm" or request.source.split("/")[0].islower()):
        hint = f" For a model in the format of transformers, write --backbone hf:{request.source}."
    return UserError(f"{request.library} has no pretrained model {request.source!r}.{hint}")


def _list_weight_filenames(filename: str | None, defaults: tuple[str, str]) -> list[str]:
    """Return the files that may hold the weights, safetensors first, given any `filename` in the model's config."""
    if not filename or filename in defaults:
        return list(defaults)
    return list(dict.fromkeys([str(PurePosixPath(filename).with_suffix(".safetensors")), filename]))


def _load_timm(request: BackboneRequest) -> LoadedBackbone:
    import timm

    source = f"local-dir:{request.source}" if request.is_local else request.source
    if ":" not in source:
        available = timm.list_pretrained()
        if not any(source in (name, name.partition(".")[0]) for name in available):
            raise _make_unknown_model_error(request, available)
    options: dict[str, Any] = {"num_classes": 0} if request.pooling != "logits" else {}
    if request.size and (":" in source or timm.get_pretrained_cfg_value(source, "fixed_input_size")):
        options["img_size"] = request.size
    repository = None
    description = f"the weights of {request.name}"
    # timm is given files, as it would query the Hub even for those that are downloaded.
    if source.startswith(("hf-hub:", "hf_hub:")):
        repository = source.partition(":")[2]
        config_path = fetch_file(repository, ["config.json"], description)
        if is_transformers_directory(config_path.parent):
            raise UserError(f"{repository} is in the format of transformers. Write --backbone hf:{repository}.")
        filename = json.loads(config_path.read_bytes()).get("pretrained_cfg", {}).get("hf_hub_filename")
        fetch_file(repository, _list_weight_filenames(filename, TIMM_WEIGHTS), description)
        source = f"local-dir:{config_path.parent}"
    elif ":" not in source and (repository := timm.get_pretrained_cfg_value(source, "hf_hub_id")):
        filenames = _list_weight_filenames(timm.get_pretrained_cfg_value(source, "hf_hub_filename"), TIMM_WEIGHTS)
        # `custom_load` is for the original checkpoint, and the Hub has a converted one.
        options["pretrained_cfg_overlay"] = {
            "file": str(fetch_file(repository, filenames, description)),
            "custom_load": False,
        }
    with SkipRandomInitialisation():
        network: Any = timm.create_model(source, pretrained=True, **options)
    if request.pooling == "logits" and not network.num_classes:
        raise NoLogitsError(request.name)
    config = timm.data.resolve_model_data_config(network, {"img_size": request.size})
    architecture = {"timm": network.pretrained_cfg["architecture"]}
    if request.is_local:
        model_config = json.loads(Path(request.source, "config.json").read_bytes())
        architecture |= model_config.get("model_args", {})
    if hasattr(network, "global_pool"):
        architecture["pool"] = getattr(network.global_pool, "pool_type", str(network.global_pool))
    transforms = timm.data.create_transform(**config).transforms[:-TENSOR_STEPS]
    size = config["input_size"][1:]
    crops = config["crop_mode"] == "center"
    return LoadedBackbone(
        network, transforms, size, config["mean"], config["std"], crops, repository, architecture, config
    )


def _load_transformers(request: BackboneRequest) -> LoadedBackbone:
    from embeddings.backbones.huggingface.models import load_transformers_backbone

    return load_transformers_backbone(request)


def load_open_clip_model(request: BackboneRequest) -> tuple[Any, Any, dict[str, Any], str | None]:
    """Return the two-tower model, its transform, its config, and its Hub repository (None for a directory)."""
    import open_clip

    name, _, tag = request.source.partition("/")
    repository = None
    options: dict[str, Any] = {}
    if request.is_local:
        name = f"local-dir:{request.source}"
        model_config = json.loads(Path(request.source, "open_clip_config.json").read_bytes())["model_cfg"]
    elif (name, tag) in open_clip.list_pretrained():
        weights = open_clip.get_pretrained_cfg(name, tag)
        # Weights trained with QuickGELU also load into the plain architecture, and give worse vectors.
        model_config = open_clip.get_model_config(name) | {"quick_gelu": weights.get("quick_gelu", False)}
        repository, _, filename = weights["hf_hub"].rpartition("/")
        # open_clip is given a file, as with a tag it would query the Hub. The tag's preprocessing must go with it.
        path = fetch_file(
            repository, _list_weight_filenames(filename, OPEN_CLIP_WEIGHTS), f"the weights of {request.name}"
        )
        options = {f"image_{key}": weights.get(key) for key in ("mean", "std", "interpolation", "resize_mode")}
        options["pretrained"] = str(path)
        if text_model := model_config.get("text_cfg", {}).get("hf_model_name"):  # transformers would query it too
            directory = fetch_file(text_model, ["config.json"], f"the text config of {request.name}").parent
            overrides = {"hf_model_name": str(directory), "hf_model_pretrained": False}
            options["text_cfg"] = model_config["text_cfg"] | overrides
    else:
        raise _make_unknown_model_error(request, ["/".join(pair) for pair in open_clip.list_pretrained()])
    quick_gelu = model_config.get("quick_gelu", False)
    with SkipRandomInitialisation():
        model, transform = open_clip.create_model_from_pretrained(
            name, force_quick_gelu=quick_gelu, force_image_size=request.size, **options
        )
    return model, transform, model_config, repository


def _load_open_clip(request: BackboneRequest) -> LoadedBackbone:
    if request.pooling == "logits":
        raise NoLogitsError(request.name)
    model, transform, model_config, repository = load_open_clip_model(request)
    config = model.visual.preprocess_cfg
    model.visual.output_tokens = False  # CoCa's tower would also return the tokens for its captioning head
    size: Any = (config["size"],) * 2 if isinstance(config["size"], int) else config["size"]
    architecture = {"open_clip": model_config["vision_cfg"], "quick_gelu": model_config.get("quick_gelu", False)}
    transforms = transform.transforms[:-TENSOR_STEPS]
    crops = config["resize_mode"] == "shortest"
    return LoadedBackbone(
        model.visual, transforms, size, config["mean"], config["std"], crops, repository, architecture, config
    )
