"""A loaded backbone on its tuned kernels, which maps images to vectors and is thread-safe."""

import logging
import math
import threading
from collections.abc import Sequence
from contextlib import nullcontext

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn

from embeddings.backbones import cpu, linears
from embeddings.backbones.descriptors import DescriptorRecorder, list_block_outputs
from embeddings.backbones.intermediates import IntermediateFeatures
from embeddings.backbones.loading import hash_weights, load_backbone
from embeddings.backbones.merging import SCHEDULES
from embeddings.backbones.names import BackboneRequest
from embeddings.backbones.precision import get_cpu_precision
from embeddings.backbones.spec import FeatureSpec
from embeddings.backbones.vit import is_plain_vit, replace_vit_blocks
from embeddings.images.formats import use_pillow_settings
from embeddings.runtime.device import choose_device, has_bf16
from embeddings.runtime.errors import UserError, get_first_line
from embeddings.runtime.process import tune_allocator

log = logging.getLogger("vasr")

MAX_ASPECT_RATIO = 16  # longer images are cropped first, as resizing the shorter side would exhaust memory
CPU_BATCH_PIXELS = 16 * 224 * 224  # saturates the matrix kernels, and takes a few seconds at most
MIN_CPU_BATCH_SIZE = 2  # a single row uses other kernels, which round differently
MAX_CPU_BATCH_SIZE = 64
GPU_BATCH_SIZE = 128
MIN_IMAGES_TO_COMPILE = 20_000  # for fewer, compiling takes longer than it saves


def choose_precision(
    requested: str, preferred: str | None, request: BackboneRequest, device: torch.device, plain_vit: bool
) -> str:
    """Return `preferred` if the device has kernels for it, and otherwise the precision that `requested` means on it."""
    tuned = device.type == "cuda" or (plain_vit and linears.can_use_kernel(linears.PackedLinear))
    native = "bf16" if tuned and has_bf16(device) else "fp32"
    has_int8 = device.type == "cpu" and linears.can_use_kernel(linears.QuantisedLinear)
    if preferred and (preferred in ("fp32", native) or (preferred.startswith("int8") and has_int8 and plain_vit)):
        return preferred
    precision = get_cpu_precision(requested, request)
    if not precision.startswith("int8"):
        return native if precision == "auto" else precision
    if not has_int8:
        if requested != "auto":
            log.warning("--fast needs the int8 kernels for x86 CPUs; using %s on %s instead", native, device)
        return native
    if not plain_vit:
        raise UserError("--fast needs a plain vision transformer, such as vit-l32, clip-b32 or dinov2-s.")
    return precision


class Encoder:
    """An image backbone, ready for inference.

    Attributes:
        features: The identity of its output, which keys the cache.
        descriptor_features: With `with_descriptors`, the identity of the values that a call appends to each vector.
        batch_size: The maximum number of images in a batch.
    """

    def __init__(
        self,
        backbone: BackboneRequest,
        precision: str = "auto",
        device: str | None = None,
        with_descriptors: bool = False,
        preferred_precision: str | None = None,
    ) -> None:
        tune_allocator()
        self.device = choose_device(device)
        self.loaded = load_backbone(backbone)
        weights_hash = hash_weights(self.loaded.network)  # before the layers are rewritten
        plain_vit = is_plain_vit(self.loaded.network)
        precision = choose_precision(precision, preferred_precision, backbone, self.device, plain_vit)
        use_reference_kernels = not torch.backends.mkldnn.enabled  # see `vasr.use_reference_kernels`
        self.network, self.blocks = (
            (self.loaded.network, [])
            if use_reference_kernels
            else replace_vit_blocks(self.loaded.network, backbone.uses_intermediates, SCHEDULES.get(precision, ()))
        )
        if backbone.uses_intermediates:
            self.network = IntermediateFeatures(self.network, backbone, self.loaded)
        tuned = self.device.type == "cpu" and linears.can_use_kernel(linears.PackedLinear)
        self.autocast = precision == "bf16" and not (tuned and plain_vit and has_bf16(self.device))
        if tuned and not self.autocast:
            cpu.apply_cpu_kernels(self.network, self.blocks, precision, self.loaded.mean, self.loaded.std)
        self.network.to(self.device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        if self.autocast:
            # Autocast would cast these weights on every call. Norms and the residual stream stay in fp32.
            for layer in nn.ModuleList(self.blocks).modules():
                if isinstance(layer, nn.Linear):
                    layer.bfloat16()
        mean = torch.tensor(self.loaded.mean, device=self.device)
        std = torch.tensor(self.loaded.std, device=self.device)
        # Repeated for a whole row of pixels: a CPU cannot vectorise a broadcast over only three channels.
        self.scale = (1 / (255 * std)).repeat(self.loaded.size[1], 1)
        self.shift = (-mean / std).repeat(self.loaded.size[1], 1)

        self._lock = threading.Lock()
        self._may_compile = self.device.type == "cuda" and not use_reference_kernels
        self._recorder = None
        if with_descriptors:
            self._recorder = DescriptorRecorder(list_block_outputs(self.network) if plain_vit else ())
        width = self._run_blank_batch(1).shape[1]
        if backbone.pooling == "patches":
            self.loaded.architecture["patches"] = self.network.layout
        self.features = FeatureSpec(self.loaded.build_spec(backbone, width, weights_hash), precision)
        self.descriptor_features = self.features.to_descriptors(self._recorder.width) if self._recorder else None
        self.batch_size = self._choose_batch_size()

    def _run_blank_batch(self, batch_size: int) -> Tensor:
        return self.forward(torch.zeros(batch_size, *self.loaded.size, 3, dtype=torch.uint8, device=self.device))

    def _choose_batch_size(self) -> int:
        """Return the batch size: by pixel count on a CPU, and the largest that fits in memory on a GPU."""
        if self.device.type == "cpu":
            return max(MIN_CPU_BATCH_SIZE, min(MAX_CPU_BATCH_SIZE, CPU_BATCH_PIXELS // math.prod(self.loaded.size)))
        size = GPU_BATCH_SIZE
        while size > 1:
            try:
                self._run_blank_batch(size)
                break
            except torch.OutOfMemoryError:
                size //= 2
        return size

    def compile_if_large_job(self, image_count: int) -> None:
        """Compile the network once, if `image_count` images on this device amortise the compilation."""
        if self._may_compile and image_count >= MIN_IMAGES_TO_COMPILE:
            self.compile_network()

    def compile_network(self) -> None:
        """Compile the network. If that fails, log a warning and stay in eager mode."""
        self._may_compile = False
        modules: Sequence[nn.Module] = self.blocks or [self.network]  # identical blocks share one compilation
        eager_forwards = {module: module.forward for module in modules}
        try:
            for module in modules:
                module.forward = torch.compile(module.forward, dynamic=False)  # type: ignore[method-assign]
            self._run_blank_batch(self.batch_size)
        except Exception as error:  # a missing Triton, C compiler or Python.h each raises a different type
            log.warning("Running without torch.compile, which is slower (%s)", get_first_line(error))
            for module, forward in eager_forwards.items():
                module.forward = forward  # type: ignore[method-assign]

    def preprocess_image(self, image: Image.Image) -> np.ndarray:
        """Return an RGB image as uint8 [h, w, 3], after the backbone's resize and crop."""
        width, height = image.size
        max_side = MAX_ASPECT_RATIO * min(width, height)
        with use_pillow_settings():  # `crop` also checks Pillow's pixel limit
            if self.loaded.crops and max(width, height) > max_side:
                left = max(0, width - max_side) // 2
                top = max(0, height - max_side) // 2
                image = image.crop((left, top, width - left, height - top))
            for transform in self.loaded.transforms:
                image = transform(image)
        return np.asarray(image)

    def forward(self, pixels: Tensor) -> Tensor:
        """Return float32 [b, width] for uint8 [b, h, w, 3] on the device."""
        with (
            torch.inference_mode(),
            torch.autocast(self.device.type, torch.bfloat16) if self.autocast else nullcontext(),
        ):
            normalised = torch.addcmul(self.shift, pixels, self.scale)
            return self.network(normalised.permute(0, 3, 1, 2)).float()

    def _compute_rows(self, pixels: Tensor) -> Tensor:
        vectors = self.forward(pixels)
        return self._recorder.build_rows(vectors, pixels) if self._recorder else vectors

    def allocate_batch(self, image_count: int) -> Tensor:
        """Return an uninitialised uint8 host tensor [b, h, w, 3] for `image_count` results of `preprocess_image`."""
        # Kernels are selected by shape and round differently, so a vector would depend on the batch size.
        # A GPU therefore always gets a full batch. A CPU's kernels differ only for a single row.
        size = max(image_count, MIN_CPU_BATCH_SIZE) if self.device.type == "cpu" else self.batch_size
        return torch.empty(size, *self.loaded.size, 3, dtype=torch.uint8, pin_memory=self.device.type == "cuda")

    def __call__(self, pixels: Tensor) -> np.ndarray:
        """Return float32 [b, width] for a batch from `allocate_batch`. Any descriptors follow each vector."""
        if self.device.type == "cpu":
            return self._compute_rows(pixels).numpy()
        with self._lock:
            vectors = self._compute_rows(pixels.to(self.device, non_blocking=True))
        # Outside the lock: while this thread waits for its result, the next one queues its work.
        return vectors.cpu().numpy()
