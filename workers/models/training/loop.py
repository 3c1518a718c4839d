"""The training loop."""

import math
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from functools import partial
from pathlib import Path

import torch
from torch import Tensor

from evaluation.analysis.training_curves import has_log_axis
from evaluation.protocols import (
    TRAINING,
    Interrupted,
    StorageFailure,
    TrainingJob,
    Workspace,
    snapshot_name,
)
from evaluation.results import Figure
from evaluation.training_sets import batches
from simulators.kinds import UserError
from workers.models.devices import AdaptiveBatchSize, chunks
from workers.models.training import checkpoints
from workers.models.training.checkpoints import History, Learner

_FIGURE_SECONDS = 2.0
_FIGURE_POINTS = 300
_WARM_UP, _DECAY = 0.03, 0.6


def train(
    learner: Learner,
    job: TrainingJob,
    dev_loss: Callable[[], float],
    save_trained: Callable[[Path], None],
    workspace: Workspace,
) -> dict[str, Tensor]:
    """Trains or resumes a job, and returns the weights that had the lowest dev loss.

    `save_trained` writes the current weights into a folder, from which `with_trained` loads them.
    """
    history = History()
    if folder := workspace.kept(job.checkpoint):
        history = checkpoints.restore(folder, learner)
        workspace.log(f"Resuming after step {len(history.losses)}")
    drawn = len(history.losses) * job.batch_size
    with closing(batches(job.examples, job.batch_size, job.seed, drawn, workspace.log)) as order:
        _take_steps(learner, job, history, order, dev_loss, save_trained, workspace)
    workspace.log(f"Keeping the checkpoint of step {history.best_step}, the best on dev")
    if job.name == TRAINING:
        seconds = round(history.seconds, 1)
        workspace.note({"chosen_step": history.best_step, "training_seconds": seconds})
    return history.best


def _take_steps(
    learner: Learner,
    job: TrainingJob,
    history: History,
    order: Iterator[list[int]],
    dev_loss: Callable[[], float],
    save_trained: Callable[[Path], None],
    workspace: Workspace,
) -> None:
    """Takes the steps that `history` lacks, and records them in it."""
    optimiser = learner.optimiser
    parameters = [tensor for group in optimiser.param_groups for tensor in group["params"]]

    def save_checkpoint() -> None:
        try:
            with workspace.keep(job.checkpoint) as folder:
                checkpoints.save(folder, history, learner)
        except StorageFailure as error:
            workspace.log(f"Continuing without this checkpoint. {error}")

    def gradients(rows: Sequence[int], size: int) -> float:
        optimiser.zero_grad()
        return learner.gradients(rows, size)

    checks = {
        math.ceil(job.steps * (index + 1) / job.dev_checks) for index in range(job.dev_checks)
    }
    micro_batch = AdaptiveBatchSize(job.micro_batch_size or job.batch_size, workspace.log)
    saved_at = shown_at = time.monotonic()
    for step in range(len(history.losses) + 1, job.steps + 1):
        try:
            workspace.advance(job.name, step - 1)
        except Interrupted:
            save_checkpoint()
            raise
        started = time.monotonic()
        rows = next(order)
        torch.manual_seed(job.seed * 1_000_003 + step)
        loss = micro_batch.attempt(partial(gradients, rows), len(rows))
        norm = torch.nn.utils.clip_grad_norm_(parameters, 1.0).item()
        _refuse_divergence(loss + norm, step)
        for group in optimiser.param_groups:
            group["lr"] = job.learning_rate * schedule(step, job.steps)
        optimiser.step()
        history.losses.append(loss)
        history.seconds += time.monotonic() - started

        if step in job.snapshot_steps:
            with workspace.keep(snapshot_name(step)) as folder:
                save_trained(folder)
        if step in checks:
            history.dev_losses[step] = dev_loss()
            _refuse_divergence(history.dev_losses[step], step)
            workspace.log(f"Step {step}: loss {loss:.4f}, dev loss {history.dev_losses[step]:.4f}")
            if history.best_step == step:
                history.best = learner.tensors()
        if step in checks or time.monotonic() - shown_at > _FIGURE_SECONDS:
            figure = _loss_figure(history, job.name)
            if has_log_axis(job.snapshot_steps):
                figure["x_log"] = True
            workspace.show(f"loss {job.name}", figure)
            shown_at = time.monotonic()
        if step < job.steps and time.monotonic() - saved_at >= workspace.checkpoint_seconds:
            save_checkpoint()
            saved_at = time.monotonic()


def schedule(step: int, steps: int) -> float:
    """Returns the learning rate's multiplier: a linear warm-up, a plateau, then a linear decay."""
    return min(1.0, step / (_WARM_UP * steps), (steps - step + 1) / (_DECAY * steps))


def _refuse_divergence(value: float, step: int) -> None:
    if not math.isfinite(value):
        raise UserError(
            f"The loss or its gradient became NaN or infinite at step {step}. "
            "Lower method.learning_rate or, in half precision, set model.precision to float32."
        )


def _loss_figure(history: History, name: str) -> Figure:
    width = math.ceil(len(history.losses) / _FIGURE_POINTS)
    windows = chunks(history.losses, width)
    steps = [index * width + len(window) for index, window in enumerate(windows)]
    return {
        "title": f"{name.capitalize()}: loss on the target tokens",
        "x_title": "step",
        "y_title": "loss",
        "series": [
            {"name": "train", "x": steps, "y": [sum(w) / len(w) for w in windows], "style": "line"},
            {
                "name": "dev",
                "x": list(history.dev_losses),
                "y": list(history.dev_losses.values()),
                "style": "path",
            },
        ],
    }
