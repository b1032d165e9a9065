"""A user's own module as a backbone."""

import re
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from embeddings.runtime.errors import UserError

if TYPE_CHECKING:
    from PIL.Image import Image
    from torch import nn


class Backbone:
    """Any `nn.Module` with its transform, to pass as `backbone`. A copy of it runs in eval mode, in fp32.

    Its vectors are cached by its weights and its behaviour, so they are computed again after more training.

    Args:
        module: maps a batch of the transform's outputs to vectors [b, width].
        transform: maps an RGB PIL image to a tensor of a fixed shape, without randomness.
        name: for tables and runs; by default that of the module's class.
    """

    def __init__(self, module: "nn.Module", transform: "Callable[[Image], Any]", name: str | None = None) -> None:
        if not hasattr(module, "state_dict") or isinstance(module, type):
            raise UserError(f"module must be an instance of torch.nn.Module, got {type(module).__name__}.")
        if not callable(transform):
            raise UserError(f"transform must be a function of a PIL image, got {type(transform).__name__}.")
        self.module = module
        self.transform = transform
        self.name = re.sub(r"[+/\\]", "-", name or type(module).__name__)

    def __str__(self) -> str:
        return f"module:{self.name}"
