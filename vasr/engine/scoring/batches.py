"""Score a table of problems in batches."""

from collections.abc import Callable, Iterator

import numpy as np
import torch
from torch import Tensor

from embeddings.runtime.errors import UserError
from embeddings.runtime.process import tune_allocator
from embeddings.runtime.progress import create_progress_bar
from embeddings.runtime.threads import count_process_cores, create_torch_pool, prefetch_map
from reasoners import Batch, Reasoner
from reasoners.symbolic.symbols import compute_text_metrics, score_by_edit_distance
from vasr.core import distributed
from vasr.core.problems import Problems

BATCH_SIZES = {"vectors": 256, "patches": 16, "pixels": 32, "images": 4, "symbols": 512}
GPU_BATCH_FACTOR = 8
MAX_THREADS = 8  # the single reading thread cannot supply more
TEXT_METRICS = ("token_accuracy", "f1", "ter")

BatchFunction = Callable[[Batch], Tensor]
TextMetrics = dict[str, dict[str, float]]  # for "all" and for each configuration


def get_batch_size(reasoner: Reasoner, device: torch.device) -> int:
    """Return the number of problems to score at a time. On a GPU it never exceeds the training batch size."""
    is_gpu = device.type != "cpu"
    batch_size = BATCH_SIZES[reasoner.task.cell] * (GPU_BATCH_FACTOR if is_gpu else 1)
    return min(batch_size, reasoner.recipe.batch_size) if is_gpu and reasoner.trainable else batch_size


def map_batches(
    function: BatchFunction, output_width: int, problems: Problems, device: torch.device, batch_size: int
) -> Tensor:
    """Apply `function` to every batch of `problems`, without gradients.

    Each process takes whole batches, so nothing is padded and the result equals that of a single process.

    Args:
        function: maps a batch to [batch_size, output_width].

    Returns:
        [problem_count, output_width], on the CPU.
    """
    tune_allocator()
    group = distributed.get_process_group(device.type)
    distributed.require_same_on_all_processes(problems.fingerprint, "data set")
    results = torch.zeros(len(problems), output_width, device=device)
    starts = range(0, len(problems), batch_size)[group.rank :: group.world_size]
    batches = [torch.arange(start, min(start + batch_size, len(problems))) for start in starts]
    is_threaded = device.type == "cpu" and problems.task.cell in ("patches", "images")
    map_function = _map_threaded if is_threaded else _map_sequential
    outputs = map_function(torch.no_grad()(function), problems, batches, device)
    for values, start in zip(create_progress_bar("Scoring", len(batches), "batches", outputs), starts, strict=True):
        results[start : start + batch_size] = values
    return distributed.sum_across_processes(results).cpu()


def _map_sequential(
    function: BatchFunction, problems: Problems, batches: list[Tensor], device: torch.device
) -> Iterator[Tensor]:
    """Yield the outputs for each batch of row indices, halving the chunk size after each out-of-memory error."""
    max_size = max(map(len, batches), default=1)
    for rows in batches:
        values = None
        while values is None:
            try:
                values = torch.cat([function(problems.get_batch(chunk, device)) for chunk in rows.split(max_size)])
            except torch.OutOfMemoryError:
                if max_size == 1:
                    raise
                max_size //= 2
        yield values


def _map_threaded(
    function: BatchFunction, problems: Problems, batches: list[Tensor], device: torch.device
) -> Iterator[Tensor]:
    """Yield the outputs for each batch from a thread pool, while this thread reads the next batches."""
    thread_count = min(count_process_cores(), MAX_THREADS)
    with create_torch_pool(thread_count) as pool:
        yield from prefetch_map(
            pool, function, (problems.get_batch(rows, device) for rows in batches), thread_count + 1
        )


def score_problems(reasoner: Reasoner, problems: Problems, device: torch.device) -> Tensor:
    """Return the scores [problem_count, candidate_count], on the CPU."""
    reasoner.to(device).eval()
    output_width, batch_size = problems.candidates.shape[1], get_batch_size(reasoner, device)
    scores = map_batches(
        lambda batch: reasoner(batch.context, batch.candidates), output_width, problems, device, batch_size
    )
    if not scores.isfinite().all():
        raise UserError("The reasoner's scores contain NaN or infinity. If it was trained, lower --learning-rate.")
    return scores


def score_generated_text(
    reasoner: Reasoner, problems: Problems, device: torch.device, counted: np.ndarray
) -> tuple[Tensor, TextMetrics]:
    """Score a reasoner that `predicts_symbols`.

    Args:
        counted: bool [problem_count], the problems that the text metrics cover.

    Returns:
        The scores [problem_count, candidate_count], and the `TEXT_METRICS` of the predicted panels.
    """

    import pandas as pd

    def compare_prediction(batch: Batch) -> Tensor:
        predicted, expected = (
            reasoner.predict_symbols(batch.context),
            batch.candidates[range(len(batch.answer)), batch.answer],
        )
        return torch.cat(
            [score_by_edit_distance(predicted, batch.candidates), compute_text_metrics(predicted, expected)], dim=1
        )

    reasoner.to(device).eval()
    sizes, configurations = [problems.task.candidates, len(TEXT_METRICS)], problems.tags["configuration"]
    scores, values = map_batches(
        compare_prediction, sum(sizes), problems, device, get_batch_size(reasoner, device)
    ).split(sizes, dim=1)

    frame = pd.DataFrame(values[counted].numpy(), columns=TEXT_METRICS)
    return scores, {"all": frame.mean().to_dict()} | frame.groupby(configurations[counted]).mean().to_dict("index")
