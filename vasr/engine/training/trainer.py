"""The training loop for every reasoner.

All randomness is a function of the seed and the step. So a checkpoint needs no generator state, and a resumed run
takes exactly the steps of an uninterrupted one.
"""

import logging
import math
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from accelerate import Accelerator
from accelerate.utils import broadcast
from torch import Tensor, nn
from tqdm import tqdm

from embeddings.runtime.adaptive_threads import AdaptiveThreadCount
from embeddings.runtime.process import tune_allocator
from embeddings.runtime.progress import create_progress_bar, should_show_progress
from reasoners import Batch, Reasoner
from reasoners.ops import chunks
from reasoners.ops.chunks import set_compilation
from reasoners.ops.norm import synchronise_batch_norm
from vasr.core.metrics import compute_correctness
from vasr.core.problems import Problems
from vasr.engine.scoring.batches import score_problems
from vasr.engine.training.checkpoint import TrainState, Weights, load_checkpoint, save_checkpoint
from vasr.engine.training.optimization import build_optimizer, compute_learning_rate, should_stop_early
from vasr.engine.training.throughput import ThroughputMeter

log = logging.getLogger("vasr")

SHUFFLE, CANDIDATE_ORDER, DROPOUT = range(3)  # the independent random streams
LOG_SECONDS = 30.0  # the minimum interval between log lines
CHECKPOINT_SECONDS = 2.0  # the minimum interval between checkpoints
CHECKPOINT_TIME_FRACTION = 0.02  # the maximum fraction of the time that is spent on checkpoints


class Objective(nn.Module):
    """The loss as a module's `forward`, which Accelerate wraps for autocast and gradient synchronisation."""

    def __init__(self, reasoner: Reasoner) -> None:
        super().__init__()
        self.reasoner = reasoner

    def forward(self, batch: Batch) -> Tensor:
        return self.reasoner.loss(batch)


def derive_seed(seed: int, *keys: int) -> int:
    """Return an independent seed for `keys`, such as a random stream and a step."""
    return int(np.random.SeedSequence([seed, *keys]).generate_state(1)[0])


class Trainer:
    """Trains `reasoner` under its recipe. It saves checkpoints to `checkpoint_path`, and resumes from that file."""

    def __init__(
        self,
        reasoner: Reasoner,
        seed: int,
        train: Problems,
        dev: Problems,
        accelerator: Accelerator,
        checkpoint_path: Path | None,
    ) -> None:
        tune_allocator()
        self.reasoner = reasoner
        self.seed = seed
        self.accelerator = accelerator
        self.checkpoint_path = checkpoint_path
        self.recipe = reasoner.recipe
        self.device = accelerator.device
        self.train, self.dev = train.to(self.device), dev.to(self.device)
        # Every process takes the same number of problems, so an epoch skips up to `process_count - 1` of them.
        process_count = accelerator.num_processes
        self.batch_size = max(self.recipe.batch_size // process_count, 1) * process_count
        self.epoch_size = len(train) // process_count * process_count
        self.steps_per_epoch = math.ceil(self.epoch_size / self.batch_size)

        if process_count > 1:
            synchronise_batch_norm(reasoner)
        self.adam = build_optimizer(reasoner.to(self.device), self.recipe)
        self.objective, self.optimizer = accelerator.prepare(Objective(reasoner), self.adam)
        self.learning_rate = self.recipe.learning_rate

        self.state = TrainState()
        self.best_weights: Weights = {}  # by dev accuracy
        self.best_scores: Tensor | None = None  # of `best_weights` on dev; a checkpoint does not store them
        if checkpoint_path and checkpoint_path.exists():
            self.best_weights, self.state = load_checkpoint(checkpoint_path, reasoner, self.adam)
            log.info("Resuming from step %d", self.state.step)
        loss_dtype = torch.float64 if self.device.type == "cpu" else torch.float32  # MPS has no float64
        self.loss_sum = torch.tensor(self.state.loss_sum, dtype=loss_dtype, device=self.device)
        self.meter = ThroughputMeter(self.state, self.device)
        self.saved_step = self.state.step
        # Both are values of `state.seconds`.
        self.next_save, self.next_log = self.state.seconds + CHECKPOINT_SECONDS, self.state.seconds + LOG_SECONDS

    def fit(self, max_steps: int | None) -> Tensor:
        """Train until the recipe ends or `max_steps` is reached, then load the best weights.

        Returns:
            The dev scores of those weights, [problem_count, candidate_count].
        """
        state = self.state
        last_step = min(self.recipe.epochs * self.steps_per_epoch, max_steps or 1 << 62)
        threads = AdaptiveThreadCount(enabled=self.device.type == "cpu" and self.accelerator.num_processes == 1)
        with threads, create_progress_bar("Training", last_step, "steps", done=state.step) as progress_bar:
            while state.step < last_step and not should_stop_early(self.recipe, state.history):
                self.reasoner.train()
                for rows in self._list_remaining_batches()[: last_step - state.step]:
                    self._train_batch(rows)
                    progress_bar.update()
                    threads.update_thread_count()
                    self.meter.record_step(len(rows))
                    if state.step % self.steps_per_epoch == 0:
                        self._validate_epoch()
                        self._log_epoch(progress_bar)
                    if state.seconds > self.next_save:
                        self._save_checkpoint()
        self._save_checkpoint()
        # An epoch that `max_steps` interrupted can give the best weights, but is not recorded in the checkpoint.
        if state.step % self.steps_per_epoch:
            self._validate_epoch()
        self.reasoner.load_state_dict(self.best_weights)
        return score_problems(self.reasoner, self.dev, self.device) if self.best_scores is None else self.best_scores

    def _list_remaining_batches(self) -> tuple[Tensor, ...]:
        """Return the row indices of each remaining batch of the current epoch."""
        epoch, batch_index = divmod(self.state.step, self.steps_per_epoch)
        generator = torch.Generator().manual_seed(derive_seed(self.seed, SHUFFLE, epoch))
        order = torch.randperm(len(self.train), generator=generator)
        return order[: self.epoch_size].split(self.batch_size)[batch_index:]

    def _train_batch(self, rows: Tensor) -> None:
        """Take one step on the problems `rows` [batch_size], of which each process computes its slice."""
        state, rank = self.state, self.accelerator.process_index
        local_slice = slice(rank, None, self.accelerator.num_processes)
        generator = torch.Generator().manual_seed(derive_seed(self.seed, CANDIDATE_ORDER, state.step))
        candidate_order = torch.rand(len(rows), self.train.task.candidates, generator=generator).argsort(1)
        self._seed_dropout(derive_seed(self.seed, DROPOUT, state.step, rank))
        self.learning_rate = compute_learning_rate(self.recipe, state.step, self.steps_per_epoch, state.history)
        for group in self.adam.param_groups:
            group["lr"] = self.learning_rate
        batch = self.train.get_training_batch(rows[local_slice], self.device, candidate_order[local_slice])
        with set_compilation(self._should_compile(len(rows))):
            loss = self.objective(batch)
        self.accelerator.backward(loss)
        if self.recipe.clip:
            self.accelerator.clip_grad_norm_(self.reasoner.parameters(), self.recipe.clip)
        self.optimizer.step()
        self.optimizer.zero_grad()
        self.loss_sum += loss.detach() * len(rows)
        state.step += 1

    def _should_compile(self, problem_count: int) -> bool:
        """Compile only long runs. On a GPU, skip an epoch's smaller last batch, which would be compiled again."""
        # `max_steps` is ignored, so that a resumed run uses the same kernels as an uninterrupted one.
        is_long = len(self.train) * self.recipe.epochs >= chunks.MIN_PROBLEMS_TO_COMPILE
        return is_long and (self.device.type == "cpu" or problem_count == min(self.batch_size, self.epoch_size))

    def _seed_dropout(self, seed: int) -> None:
        torch.default_generator.manual_seed(seed)
        if self.device.type == "cuda":
            torch.cuda.manual_seed(seed)
        elif self.device.type == "mps":
            torch.mps.manual_seed(seed)

    def _validate_epoch(self) -> None:
        """Append the epoch's metrics to the history, and copy the weights if they are the best on dev so far."""
        state = self.state
        problem_count = min(((state.step - 1) % self.steps_per_epoch + 1) * self.batch_size, self.epoch_size)
        with self.meter.exclude_time():
            if self.accelerator.num_processes > 1:  # torch's batch norm has separate statistics in each process
                broadcast(list(self.reasoner.buffers()))
            scores = score_problems(self.reasoner, self.dev, self.device)
            train_loss = self.accelerator.reduce(self.loss_sum, "mean").item() / problem_count
        entry = {
            "epoch": round(state.step / self.steps_per_epoch, 3),
            "step": state.step,
            "train_loss": train_loss,
            "dev_loss": F.cross_entropy(scores, self.dev.answer).item(),
            "dev_accuracy": float(compute_correctness(scores, self.dev).mean()),
            "learning_rate": self.learning_rate,
            "seconds": round(state.seconds, 2),
        }
        best = state.history[state.best_epoch] if state.history else None
        if not best or (entry["dev_accuracy"], -entry["dev_loss"]) > (best["dev_accuracy"], -best["dev_loss"]):
            state.best_epoch, self.best_scores = len(state.history), scores
            self.best_weights = {name: value.detach().clone() for name, value in self.reasoner.state_dict().items()}
        state.history.append(entry)
        self.loss_sum.zero_()
        self.reasoner.train()
        self.accelerator.log(entry, state.step)

    def _log_epoch(self, progress_bar: tqdm) -> None:
        """Show the last epoch's metrics on the progress bar. If bars are hidden, log them at growing intervals."""
        state = self.state
        text = "epoch {epoch:g}, loss {train_loss:.3f}, dev accuracy {dev_accuracy:.1%}".format(**state.history[-1])
        progress_bar.set_postfix_str(text, refresh=False)
        if not should_show_progress() and state.seconds > self.next_log:
            log.info("Training: %s", text)
            self.next_log = state.seconds + max(LOG_SECONDS, state.seconds / 2)

    def _save_checkpoint(self) -> None:
        state = self.state
        if self.checkpoint_path and self.accelerator.is_main_process and state.step > self.saved_step:
            with self.meter.exclude_time():
                start, state.loss_sum = state.seconds, self.loss_sum.item()
                save_checkpoint(self.checkpoint_path, self.reasoner, self.adam, self.best_weights, state)
            self.next_save = state.seconds + max(CHECKPOINT_SECONDS, (state.seconds - start) / CHECKPOINT_TIME_FRACTION)
            self.saved_step = state.step
