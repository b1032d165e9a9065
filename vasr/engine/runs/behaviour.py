"""Detect edits to a reasoner's code from its outputs on fixed inputs.

Renames, docstrings and refactoring leave the outputs equal; an edit in any helper or constant changes them. Outputs are
computed on the CPU in float32, whatever device trains or scores.
"""

import logging
import random
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NotRequired, TypedDict

import numpy as np
import torch
from torch import Tensor

from reasoners import Batch, Reasoner, Task
from reasoners.ops.chunks import set_compilation
from vasr.engine.probe_inputs import add_symbols, generate_floats, generate_noise, make_probe_batch
from vasr.engine.registry import create_reasoner

log = logging.getLogger("vasr")

RELATIVE_TOLERANCE = 1e-4  # of the largest value in an output group
PERTURBATION = 1e-5  # relative; about 100 times float32's rounding error
SENSITIVITY_FACTOR = 4
WEIGHT_NOISE = 0.05  # makes layers that are initialised to zero affect the outputs
OBSERVED_VECTOR_COUNT = 200


class Fingerprint(TypedDict):
    """Groups of output values, with an absolute tolerance for each group."""

    outputs: list[list[float]]
    tolerances: list[float]
    random_draws: NotRequired[list[float]]  # where the outputs depend on torch's random streams


@dataclass
class Probe:
    """A deterministic computation. `compute(perturbation)` returns groups of values."""

    compute: Callable[[float], list[Tensor]]
    uses_random_streams: bool = False

    @cached_property
    def fingerprint(self) -> Fingerprint | None:
        """The fingerprint to store, or None if the code rejects synthetic inputs.

        A tolerance grows with its group's response to a perturbation, so that an ill-conditioned or discontinuous
        output does not fail on a CPU that rounds differently.
        """
        outputs, above, below = self._outputs, self._compute_outputs(PERTURBATION), self._compute_outputs(-PERTURBATION)
        if outputs is None or above is None or below is None:
            return None
        tolerances = [
            RELATIVE_TOLERANCE * _get_max_norm(group)
            + SENSITIVITY_FACTOR * max(_get_max_norm(other - group) for other in perturbed)
            for group, *perturbed in zip(outputs, above, below, strict=True)
        ]
        fingerprint = Fingerprint(outputs=[group.tolist() for group in outputs], tolerances=tolerances)
        if self.uses_random_streams:
            fingerprint["random_draws"] = _draw_random_values()
        return fingerprint

    def matches(self, expected: Fingerprint) -> bool:
        """Return False if the outputs differ. A fingerprint made with other random streams always matches."""
        if "random_draws" in expected and not np.allclose(expected["random_draws"], _draw_random_values(), atol=1e-4):
            return True
        outputs = self._outputs
        if outputs is None or list(map(len, outputs)) != list(map(len, expected["outputs"])):
            return False
        groups = zip(outputs, expected["outputs"], expected["tolerances"], strict=True)
        return all(_get_max_norm(actual - stored) <= tolerance for actual, stored, tolerance in groups)

    @cached_property
    def _outputs(self) -> list[np.ndarray] | None:
        return self._compute_outputs(0)

    def _compute_outputs(self, perturbation: float) -> list[np.ndarray] | None:
        try:
            with _use_deterministic_state():
                groups = self.compute(perturbation)
        except Exception:  # a user's reasoner can raise anything on inputs that are not real data
            log.debug("The behaviour probe failed", exc_info=True)
            return None
        return [group.detach().double().nan_to_num(0, 0, 0).flatten().numpy() for group in groups]


def make_scoring_probe(name: str, task: Task, options: Mapping[str, Any], weights: Mapping[str, Tensor]) -> Probe:
    """Return the probe of the scores that trained `weights` give. It covers `forward` and all that it calls."""

    @torch.no_grad()
    def compute_outputs(perturbation: float) -> list[Tensor]:
        reasoner = create_reasoner(name, task, options)
        reasoner.load_state_dict(weights)
        batch = _perturb_inputs(reasoner, make_probe_batch(task), perturbation)
        return list(reasoner.eval()(batch.context, batch.candidates))

    return Probe(compute_outputs)


def make_training_probe(name: str, task: Task, options: Mapping[str, Any]) -> Probe:
    """Return the probe of an untrained reasoner: initialisation, `observe`, scores, loss and gradients."""

    def compute_outputs(perturbation: float) -> list[Tensor]:
        reasoner = create_reasoner(name, task, options)
        initial_state = {key: value.clone() for key, value in reasoner.state_dict().items()}
        width = task.patches.vector if task.patches else task.width
        if reasoner.reads_text:
            reasoner.observe_text(generate_floats("phrases", len(reasoner.phrases()), width))
        if reasoner.overrides_observe and task.cell in ("vectors", "patches"):
            vectors = generate_floats("observed", OBSERVED_VECTOR_COUNT, width) + generate_floats("mean", width)
            reasoner.observe(_add_relative_noise(vectors, perturbation))
        outputs = [_compute_magnitudes(initial_state), _compute_magnitudes(reasoner.state_dict())]
        if reasoner.trainable:
            _add_weight_noise(reasoner, initial_state)
        batch = _perturb_inputs(reasoner, make_probe_batch(task), perturbation)
        with torch.no_grad():
            outputs += reasoner.eval()(batch.context, batch.candidates)
        if reasoner.trainable:
            loss = reasoner.train().loss(add_symbols(batch) if reasoner.learns_from_symbols else batch)  # type: ignore[arg-type]
            loss.backward()
            gradients = {key: value.grad for key, value in reasoner.named_parameters() if value.grad is not None}
            outputs += [loss, _compute_magnitudes(gradients)]
        return outputs

    return Probe(compute_outputs, uses_random_streams=True)


def _draw_random_values() -> list[float]:
    with _use_deterministic_state():
        truncated = torch.nn.init.trunc_normal_(torch.empty(32))
        draws = torch.rand(32), torch.randn(32), torch.randint(9, (32,)), torch.dropout(torch.ones(32), 0.5, True)
    return [(values * torch.arange(32.0)).mean().item() for values in (truncated, *draws)]


def _get_max_norm(values: np.ndarray) -> float:
    return float(np.abs(values).max(initial=0))


def _compute_magnitudes(tensors: Mapping[str, Tensor]) -> Tensor:
    """Return each tensor's root mean square, in key order. It ignores the arbitrary signs of eigenvectors."""
    return torch.tensor([tensors[key].float().square().mean().sqrt().item() for key in sorted(tensors)])


def _add_weight_noise(reasoner: Reasoner, initial_state: Mapping[str, Tensor]) -> None:
    """Add fixed noise to the weights, and replace those that `observe` set, as their signs can depend on the CPU."""
    for key, value in reasoner.state_dict().items():
        if value.is_floating_point():
            noise = WEIGHT_NOISE * generate_noise(key, value)
            is_initial = key in initial_state and torch.equal(value, initial_state[key])
            value.copy_(value + noise if is_initial else noise.abs() + WEIGHT_NOISE / 10)


def _add_relative_noise(values: Tensor, scale: float) -> Tensor:
    if not scale or not values.is_floating_point():
        return values
    return values * (1 + scale * generate_noise("perturbation", values))


@torch.no_grad()
def _perturb_inputs(reasoner: Reasoner, batch: Batch, scale: float) -> Batch:
    """Add relative noise to the reasoner's parameters in place, and return `batch` with such noise."""
    for parameter in reasoner.parameters():
        parameter.copy_(_add_relative_noise(parameter, scale))
    context, candidates = (_add_relative_noise(cells, scale) for cells in (batch.context, batch.candidates))
    return batch._replace(context=context, candidates=candidates)


@contextmanager
def _use_deterministic_state() -> Iterator[None]:
    """Seed the global generators and select full float32 precision; restore the caller's state afterwards."""
    matmul = torch.backends.mkldnn.matmul  # type: ignore[attr-defined]
    python_state, numpy_state, precision = random.getstate(), np.random.get_state(), matmul.fp32_precision
    try:
        random.seed(0)
        np.random.seed(0)
        matmul.fp32_precision = "ieee"
        with (
            torch.random.fork_rng([]),
            torch.autocast("cpu", enabled=False),
            torch.enable_grad(),
            set_compilation(False),
        ):
            torch.default_generator.manual_seed(0)
            yield
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)
        matmul.fp32_precision = precision
