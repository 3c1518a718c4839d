"""The training loop."""

import math
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import count, islice

import numpy as np
import torch

from evaluation.kinds import require
from evaluation.protocols import TRAINING, Interrupted, TrainingJob, Workspace
from evaluation.results import Figure
from simulators.kinds import UserError
from workers.models import checkpoints
from workers.models.adapters import Adapter, Attachment
from workers.models.base_model import BaseModel
from workers.models.checkpoints import History
from workers.models.devices import Halving, chunks
from workers.models.edits import Edit
from workers.models.objective import guided_losses, summed_loss
from workers.models.text import Encoded

CHECKPOINT_SECONDS = 60.0
_FIGURE_SECONDS = 2.0
_FIGURE_POINTS = 300
_WARM_UP, _DECAY = 0.03, 0.6


def refuse_cut_answers(examples: Sequence[Encoded], limit: int | None, remedy: str) -> None:
    """Cutting an example would train on part of its answer, or on none of it."""
    if limit and (cut := sum(len(example) > limit for example in examples)):
        raise UserError(
            f"{cut} of {len(examples)} answers would be cut at {limit} tokens; "
            f"{max(map(len, examples))} tokens are needed. {remedy}"
        )


def train(
    base: BaseModel,
    start: Adapter,
    edit: Edit | None,
    job: TrainingJob,
    examples: Sequence[Encoded],
    dev_loss: Callable[[], float],
    workspace: Workspace,
) -> Adapter:
    """Trains `start` in the network, and returns the checkpoint that did best on dev."""
    torch.manual_seed(job.seed)
    base.use(start, edit)
    attachment = require(base.attachment, Attachment)
    parameters = [tensor for tensor in base.network.parameters() if tensor.requires_grad]
    optimiser = torch.optim.AdamW(parameters, betas=(0.9, 0.98), weight_decay=0, fused=True)
    history = History()
    if folder := workspace.kept(job.checkpoint):
        history = checkpoints.restore(folder, attachment, optimiser)
        workspace.log(f"Resuming after step {len(history.losses)}")

    def save_checkpoint() -> None:
        with workspace.keep(job.checkpoint) as folder:
            checkpoints.save(folder, history, attachment, optimiser)

    checks = {
        math.ceil(job.steps * (index + 1) / job.dev_checks) for index in range(job.dev_checks)
    }
    order = islice(_shuffled(len(examples), job.seed), len(history.losses) * job.batch_size, None)
    micro_batch = Halving(job.micro_batch_size or job.batch_size, workspace.log)
    saved_at = shown_at = time.monotonic()
    for step in range(len(history.losses) + 1, job.steps + 1):
        try:
            workspace.advance(job.name, step - 1)
        except Interrupted:
            save_checkpoint()
            raise
        started = time.monotonic()
        rows = list(islice(order, job.batch_size))
        torch.manual_seed(job.seed * 1_000_003 + step)
        with _training_mode(base, job.gradient_checkpointing):
            loss = micro_batch.attempt(partial(_gradients, base, job, examples, rows), len(rows))
        norm = torch.nn.utils.clip_grad_norm_(parameters, 1.0).item()
        _refuse_divergence(loss + norm, step)
        optimiser.param_groups[0]["lr"] = job.learning_rate * _schedule(step, job.steps)
        optimiser.step()
        history.losses.append(loss)
        history.seconds += time.monotonic() - started

        if step in checks:
            history.dev_losses[step] = dev_loss()
            _refuse_divergence(history.dev_losses[step], step)
            workspace.log(f"Step {step}: loss {loss:.4f}, dev loss {history.dev_losses[step]:.4f}")
            if history.best_step == step:
                history.best = attachment.tensors()
        if step in checks or time.monotonic() - shown_at > _FIGURE_SECONDS:
            workspace.show(f"loss {job.name}", _loss_figure(history, job.name))
            shown_at = time.monotonic()
        if step < job.steps and time.monotonic() - saved_at >= CHECKPOINT_SECONDS:
            save_checkpoint()
            saved_at = time.monotonic()

    workspace.log(f"Keeping the checkpoint of step {history.best_step}, the best on dev")
    if job.name == TRAINING:
        seconds = round(history.seconds, 1)
        workspace.note({"chosen_step": history.best_step, "training_seconds": seconds})
    return Adapter(start.config, history.best)


def _gradients(
    base: BaseModel, job: TrainingJob, examples: Sequence[Encoded], rows: Sequence[int], size: int
) -> float:
    """Weighs by tokens, so that the result does not depend on the micro-batch size."""
    base.network.zero_grad()
    tokens = sum(len(examples[row].answer) for row in rows)
    total = 0.0
    for part in chunks(rows, size):
        batch = [examples[row] for row in part]
        if job.read_out:
            loss, added = guided_losses(base, batch, job.read_out, part)
            (loss / tokens + added / len(rows)).backward()
        else:
            loss = summed_loss(base, batch)
            (loss / tokens).backward()
        total += loss.item() / tokens
    return total


@contextmanager
def _training_mode(base: BaseModel, gradient_checkpointing: bool) -> Iterator[None]:
    network = base.network
    if gradient_checkpointing:
        network.activation_checkpointing_enable({"use_reentrant": False})
    network.train()
    try:
        yield
    finally:
        network.eval()
        if gradient_checkpointing:
            network.activation_checkpointing_disable()
            network.disable_input_require_grads()


def _shuffled(size: int, seed: int) -> Iterator[int]:
    for epoch in count():
        yield from np.random.default_rng([seed, epoch]).permutation(size).tolist()


def _schedule(step: int, steps: int) -> float:
    return min(1.0, step / (_WARM_UP * steps), (steps - step + 1) / (_DECAY * steps))


def _refuse_divergence(value: float, step: int) -> None:
    if not math.isfinite(value):
        raise UserError(
            f"The loss or its gradient became NaN or infinite at step {step}. "
            "Lower method.learning_rate, or set model.precision to float32."
        )


def _loss_figure(history: History, name: str) -> Figure:
    width = math.ceil(len(history.losses) / _FIGURE_POINTS)
    windows = chunks(history.losses, width)
    steps = [index * width + len(window) for index, window in enumerate(windows)]
    return {
        "title": f"{name.capitalize()}: loss on the answer's tokens",
        "x_title": "step",
        "y_title": "cross-entropy",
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
