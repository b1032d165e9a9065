"""Load a pretrained model and its image processor through `transformers`."""

import hashlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn

from embeddings.backbones.download import fetch_file
from embeddings.backbones.huggingface import files
from embeddings.backbones.huggingface.vit import can_convert, convert_to_timm
from embeddings.backbones.loading import LoadedBackbone, make_probe_images
from embeddings.backbones.names import BackboneRequest
from embeddings.runtime.errors import NoLogitsError, UserError, format_truncated_list
from embeddings.runtime.hashing import DIGEST_BYTES

# A JPEG that is decoded at a reduced scale keeps this multiple of the usual size, to match the library's vectors.
DECODE_MARGIN = 4
CUSTOM_REMEDY = "From Python, pass the loaded model as backbone=vasr.Backbone(module, transform)."
# The keys of a config that change a vector without changing the shape of any weight.
BEHAVIOUR_KEYS = ("model_type", "num_attention_heads", "hidden_act", "layer_norm_eps")


@contextmanager
def import_transformers(request: BackboneRequest) -> Iterator[Any]:
    """Yield the library, with its progress bars and its reports on unused weights hidden."""
    try:
        import transformers
    except ImportError as error:
        raise UserError(
            f"--backbone {request.name} is in the format of transformers, which is not installed. "
            "Run `pip install 'transformers[sentencepiece]'`."
        ) from error
    logging = transformers.logging
    verbosity, shows_progress = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield transformers
    finally:
        logging.set_verbosity(verbosity)
        if shows_progress:
            logging.enable_progress_bar()


def load_model(transformers: Any, request: BackboneRequest) -> Any:
    """Return the model in fp32, as the class that saved it. Missing weights are an error, and not random."""
    directory, config = files.load_config(request.source)
    if config.get("model_type") not in transformers.CONFIG_MAPPING:
        raise UserError(
            f"--backbone {request.name} has the model type {config.get('model_type')!r}, which transformers "
            f"{transformers.__version__} lacks; a repository's own code is never run. {CUSTOM_REMEDY}"
        )
    if not request.is_local:
        files.fetch_weights(request.source)
    model_class = getattr(transformers, (config.get("architectures") or [""])[0], transformers.AutoModel)
    model, report = model_class.from_pretrained(
        directory, dtype=torch.float32, local_files_only=True, trust_remote_code=False, output_loading_info=True
    )
    if missing := sorted(key for key in report["missing_keys"] if not key.startswith("pooler.")):
        raise UserError(
            f"--backbone {request.name} lacks the weights {format_truncated_list(missing, 3)} of "
            f"{type(model).__name__}. Save the whole model with `model.save_pretrained(DIR)`. {CUSTOM_REMEDY}"
        )
    if report["missing_keys"]:
        model.pooler = None
    return model.eval().requires_grad_(False)


def hash_tensors(*modules: nn.Module | None) -> str:
    """Return a hash of the modules' weights that is independent of their names and their order."""
    tensors = (tensor for module in modules if module is not None for tensor in module.state_dict().values())
    digests = sorted(hashlib.sha256(tensor.contiguous().numpy().data).digest() for tensor in tensors)
    return hashlib.sha256(b"".join(digests)).digest()[:DIGEST_BYTES].hex()


class OutputSelector(nn.Module):
    """Maps images to the logits or the pooled output of a model, or else to its first token or its mean feature."""

    def __init__(self, model: nn.Module, projection: nn.Module | None) -> None:
        super().__init__()
        self.model = model
        self.projection = projection or nn.Identity()

    def forward(self, images: Tensor) -> Tensor:
        output = self.model(pixel_values=images)
        for key in ("logits", "pooler_output"):
            if output.get(key) is not None:
                return self.projection(output[key].flatten(1))
        features = output["last_hidden_state"]
        return features[:, 0] if features.ndim == 3 else features.mean((2, 3))


def load_transformers_backbone(request: BackboneRequest) -> LoadedBackbone:
    """Return a model's image tower. Its vector is the class token of a ViT, and the embedding of CLIP or SigLIP."""
    directory, config = files.load_config(request.source)
    with import_transformers(request) as transformers:
        processor = _load_processor(transformers, request, directory, config)
        transform, size, mean, std = _split_processor(processor, request)  # raises before any weights are downloaded
        model = load_model(transformers, request)
    tower, projection = getattr(model, "vision_model", model.base_model), getattr(model, "visual_projection", None)
    architecture = {"transformers": {key: getattr(tower.config, key, None) for key in BEHAVIOUR_KEYS}}
    if request.pooling == "logits":
        if not type(model).__name__.endswith("ForImageClassification"):
            raise NoLogitsError(request.name)
        tower, projection = model, None
    weights_hash = hash_tensors(tower, projection)
    if request.pooling != "logits" and can_convert(tower):
        network = convert_to_timm(tower, projection, size)
    else:
        network, images = (
            OutputSelector(tower, projection),
            torch.linspace(-1, 1, 3 * size[0] * size[1]).view(1, 3, *size),
        )
        if not torch.allclose(network(images), network(images), atol=1e-5):
            raise UserError(f"--backbone {request.name} gives random outputs, as a masked model does. {CUSTOM_REMEDY}")
    settings = processor.to_dict()
    preprocessing = {
        key: settings.get(key) for key in ("do_resize", "size", "resample", "do_center_crop", "crop_size", "crop_pct")
    } | {"mean": mean, "std": std}
    crops = not settings.get("size", {}).get("height")
    repository = None if request.is_local else request.source
    return LoadedBackbone(
        network,
        [transform],
        size,
        mean,
        std,
        crops,
        repository,
        architecture,
        preprocessing,
        weights_hash,
        DECODE_MARGIN,
    )


def _load_processor(transformers: Any, request: BackboneRequest, directory: Path, config: dict[str, Any]) -> Any:
    if not {"vision_config", "num_channels", "image_size", "auto_map"} & config.keys():
        raise UserError(
            f"--backbone {request.name} is a {config.get('model_type')} model, which is no image encoder. Choose "
            "one such as hf:facebook/dinov2-small."
        )
    if not request.is_local:
        fetch_file(request.source, files.PROCESSOR_CONFIGS, f"the preprocessing of {request.name}")
    elif not any((directory / name).is_file() for name in files.PROCESSOR_CONFIGS):
        raise UserError(
            f"--backbone {directory} lacks {files.PROCESSOR_CONFIGS[0]}. Add that of the model that it was fine-tuned "
            f"from: `transformers.AutoImageProcessor.from_pretrained(BASE).save_pretrained({str(directory)!r})`."
        )
    processor = transformers.AutoImageProcessor.from_pretrained(
        directory, local_files_only=True, trust_remote_code=False
    )
    if request.size:  # scale the resize and the crop alike
        sizes = {key: dict(value) for key in ("size", "crop_size") if (value := getattr(processor, key, None))}
        side = max(sizes["crop_size" if getattr(processor, "do_center_crop", False) else "size"].values())
        scaled = {
            key: {edge: round(value * request.size / side) for edge, value in item.items()}
            for key, item in sizes.items()
        }
        processor = type(processor).from_dict(processor.to_dict() | scaled)
    return processor


def _split_processor(
    processor: Any, request: BackboneRequest
) -> tuple[Any, tuple[int, int], tuple[float, ...], tuple[float, ...]]:
    """Return the processor's resize and crop, their output size, and the mean and std of pixels from 0 to 1."""

    def resize_image(image: Image.Image) -> np.ndarray:
        pixels = processor(image, do_rescale=False, do_normalize=False)["pixel_values"][0]
        return np.asarray(pixels).transpose(1, 2, 0).astype(np.uint8, copy=False)

    scale = 255 * processor.rescale_factor if processor.do_rescale else 255
    mean, std = (processor.image_mean, processor.image_std) if processor.do_normalize else (0, 1)
    mean, std = (np.broadcast_to(values, 3) / scale for values in (mean, std))
    images = make_probe_images()
    resized = list(map(resize_image, images))
    expected = [np.asarray(processor(image)["pixel_values"][0]).transpose(1, 2, 0) for image in images]
    if len({pixels.shape for pixels in resized}) > 1 or not np.allclose(
        (resized[0] / 255 - mean) / std, expected[0], atol=1e-3
    ):
        raise UserError(
            f"The {type(processor).__name__} of --backbone {request.name} does more than resize to one size, crop and "
            f"normalise. {CUSTOM_REMEDY}"
        )
    return resize_image, resized[0].shape[:2], tuple(mean.round(8).tolist()), tuple(std.round(8).tolist())
