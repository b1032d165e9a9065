"""The encoder of a user's `Backbone`, whose transform may return any tensor."""

import copy
import json
import math
import threading
from contextlib import nullcontext

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from embeddings.backbones.descriptors import DescriptorRecorder
from embeddings.backbones.encoder import MIN_CPU_BATCH_SIZE, Encoder
from embeddings.backbones.loading import LoadedBackbone, hash_weights, make_probe_images
from embeddings.backbones.names import BackboneRequest
from embeddings.backbones.spec import THUMBNAIL_SIDE, FeatureSpec
from embeddings.runtime.device import choose_device
from embeddings.runtime.errors import UserError
from embeddings.runtime.hashing import compute_digest

BATCH_SIZE = 16
THUMBNAIL_SHAPE = (2 * THUMBNAIL_SIDE, 2 * THUMBNAIL_SIDE, 3)  # of the pixels that descriptors are computed from
SKETCH_BITS = 64


class CustomEncoder(Encoder):
    """Each row of its batches is the transform's output, flattened, and then a small copy of the image."""

    def __init__(
        self,
        backbone: BackboneRequest,
        precision: str = "auto",
        device: str | None = None,
        with_descriptors: bool = False,
        preferred_precision: str | None = None,
    ) -> None:
        if backbone.custom is None:
            raise UserError(
                f"The backbone {backbone.name} is a Python object, and these images have no cached vectors from it. "
                "Call this from Python, with backbone=vasr.Backbone(module, transform)."
            )
        if backbone.output != "pooled" or precision not in ("auto", "fp32"):
            raise UserError(
                f"{backbone.name} gives only its module's output, in fp32; got {backbone.output} in {precision}. "
                "Omit pooling, layers, fast and precision, or choose a reasoner that reads vectors."
            )
        self.device, self.batch_size = choose_device(device), BATCH_SIZE
        self._name, self._transform = backbone.name, backbone.custom.transform
        self.network = copy.deepcopy(backbone.custom.module).cpu().float().eval().requires_grad_(False)
        self._lock, self._may_compile = threading.Lock(), False
        # Hooks usually store their output in one shared variable.
        has_hooks = any(module._forward_hooks for module in self.network.modules())
        self._forward_lock = threading.Lock() if has_hooks else nullcontext()
        self._recorder = DescriptorRecorder(()) if with_descriptors else None

        inputs, vectors = self._run_probes()
        self._input_shape = inputs.shape[1:]
        architecture = {"outputs": _sketch_vectors(vectors)}
        preprocessing = {"inputs": compute_digest(inputs.numpy().tobytes()).hex()}
        # A transform may depend on the image's scale, so images are decoded in full.
        self.loaded = LoadedBackbone(self.network, [], (0, 0), (), (), False, None, architecture, preprocessing)
        self.features = FeatureSpec(
            self.loaded.build_spec(backbone, vectors.shape[1], hash_weights(self.network)), "fp32"
        )
        self.descriptor_features = self.features.to_descriptors(self._recorder.width) if self._recorder else None
        self.network.to(self.device)

    def _run_probes(self) -> tuple[Tensor, Tensor]:
        """Return the inputs and the vectors of fixed images, after checking that they are deterministic."""
        images = make_probe_images()
        with torch.random.fork_rng([]):
            first, *repeats = ([self._transform_image(image.copy()) for image in images] for _ in range(8))
            if len(shapes := {tuple(tensor.shape) for tensor in first}) > 1:
                raise UserError(
                    f"The transform of {self._name} gives the shapes {sorted(shapes)}, expected one. Add a crop."
                )
            if not all(torch.equal(a, b) for repeat in repeats for a, b in zip(first, repeat, strict=True)):
                raise UserError(f"The transform of {self._name} is random. Pass the one for evaluation.")
            inputs = torch.stack(first)
            vectors = self.forward(inputs.clone())
            if not torch.allclose(vectors, self.forward(inputs.clone()), rtol=1e-4, atol=1e-6, equal_nan=True):
                raise UserError(f"{self._name} is random in eval mode, so its vectors cannot be cached. Remove that.")
        if (vectors == vectors[0]).all():
            raise UserError(f"{self._name} gives the same vector for different images. Return them from `forward`.")
        return inputs, vectors

    def _transform_image(self, image: Image.Image) -> Tensor:
        output = self._transform(image)
        if not isinstance(output, Tensor | np.ndarray):
            raise UserError(
                f"The transform of {self._name} returns {type(output).__name__}, expected a tensor such as [3, h, w]. "
                "End it with ToTensor, or select the tensor."
            )
        return (output.detach().cpu() if isinstance(output, Tensor) else torch.tensor(output.copy())).float()

    def preprocess_image(self, image: Image.Image) -> np.ndarray:
        thumbnail = np.asarray(image.resize(THUMBNAIL_SHAPE[:2], Image.Resampling.BOX), np.float32)
        return np.concatenate([self._transform_image(image).numpy().ravel(), thumbnail.ravel()])

    def allocate_batch(self, image_count: int) -> Tensor:
        size = max(image_count, MIN_CPU_BATCH_SIZE) if self.device.type == "cpu" else self.batch_size
        return torch.zeros(size, math.prod(self._input_shape) + math.prod(THUMBNAIL_SHAPE))

    def forward(self, pixels: Tensor) -> Tensor:
        with torch.inference_mode(), self._forward_lock:
            output = self.network(pixels)
        if not isinstance(output, Tensor) or output.ndim < 2 or len(output) != len(pixels):
            actual = f"the shape {list(output.shape)}" if isinstance(output, Tensor) else type(output).__name__
            raise UserError(
                f"{self._name} returns {actual}, expected a tensor [{len(pixels)}, width]. Wrap it in a module that "
                "selects the vectors."
            )
        return output.flatten(1).float()

    def _compute_rows(self, pixels: Tensor) -> Tensor:
        inputs, thumbnails = pixels.tensor_split([math.prod(self._input_shape)], dim=1)
        vectors = self.forward(inputs.unflatten(1, self._input_shape).contiguous())
        return (
            self._recorder.build_rows(vectors, thumbnails.unflatten(1, THUMBNAIL_SHAPE)) if self._recorder else vectors
        )


def _sketch_vectors(vectors: Tensor) -> str:
    """Return a text that tells an edited `forward` apart, and is coarse enough to be equal on other CPUs."""
    projection = np.random.RandomState(0).standard_normal((vectors.shape[1], SKETCH_BITS))
    signs = np.packbits(vectors.double().numpy() @ projection > 0).tobytes().hex()
    return json.dumps([signs, f"{vectors.norm():.2g}"])
