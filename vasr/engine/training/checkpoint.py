"""The checkpoint: the current and the best weights, Adam's moments, and the trainer's state."""

from dataclasses import asdict, dataclass, field
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from vasr.engine.tensor_file import load_tensors, save_tensors

History = list[dict[str, float]]  # the metrics of each finished epoch
Weights = dict[str, Tensor]


@dataclass
class TrainState:
    """Training progress. Each field name is a stored key."""

    step: int = 0
    loss_sum: float = 0.0  # over the current epoch
    history: History = field(default_factory=list)
    best_epoch: int = 0  # an index into `history`
    seconds: float = 0.0
    timed_seconds: float = 0.0
    timed_problems: int = 0

    @property
    def problems_per_second(self) -> float | None:
        """The steady-state throughput, or None if there were too few steps to measure it."""
        return self.timed_problems / self.timed_seconds if self.timed_problems else None


def save_checkpoint(
    path: Path, model: nn.Module, optimizer: Optimizer, best_weights: Weights, state: TrainState
) -> None:
    tensors = {f"now.{name}": value for name, value in model.state_dict().items()}
    tensors |= {f"best.{name}": value for name, value in best_weights.items()}
    for index, moments in optimizer.state_dict()["state"].items():
        tensors |= {f"adam.{index}.{name}": value for name, value in moments.items()}
    save_tensors(path, tensors, asdict(state))


def load_checkpoint(path: Path, model: nn.Module, optimizer: Optimizer) -> tuple[Weights, TrainState]:
    """Restore `model` and `optimizer` in place, and return the best weights and the state."""
    tensors, metadata = load_tensors(path)
    sections: dict[str, Weights] = {"now": {}, "best": {}, "adam": {}}
    for key, value in tensors.items():
        section, _, name = key.partition(".")
        sections[section][name] = value
    moments: dict[int, dict[str, Tensor]] = {}
    parameters = [parameter for group in optimizer.param_groups for parameter in group["params"]]
    for key, value in sections["adam"].items():
        index, _, name = key.partition(".")
        # Fused Adam ignores strides, so a moment must have the memory layout of its parameter.
        moment = torch.empty_like(parameters[int(index)]).copy_(value) if value.ndim else value
        moments.setdefault(int(index), {})[name] = moment
    model.load_state_dict(sections["now"])
    optimizer.load_state_dict(optimizer.state_dict() | {"state": moments})
    return sections["best"], TrainState(**metadata)
