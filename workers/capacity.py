"""Finds how much memory a worker has, and estimates the least that a run needs."""

import json
import subprocess
import sys
from collections.abc import Sequence
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path

import psutil

from evaluation.specs import RunSpec
from simulators.kinds import UserError
from store.runs import work
from store.runs.lifecycle import WITHOUT_BFLOAT16, Device
from store.settings import Settings
from workers.models.hf import sources

_CGROUP_LIMIT = Path("/sys/fs/cgroup/memory.max")
_PROBE = f"from {__package__}.models.devices import describe; print(describe(input()))"


def main_memory_gb(settings: Settings) -> float:
    """Returns the main memory that a run may use: the configured limit, or 90% of the total."""
    total = psutil.virtual_memory().total
    with suppress(OSError, ValueError):
        total = min(total, int(_CGROUP_LIMIT.read_text()))  # the container's limit
    return settings.memory_limit_gb or 0.9 * total / 1e9


def worker_device(settings: Settings) -> Device:
    """Returns this worker's device and its memory.

    A subprocess asks torch, because importing it here would hold main and GPU memory for good.
    """
    has_only_cpu = settings.device == "auto" and version("torch").endswith("+cpu")
    name, gigabytes, has_bfloat16 = "cpu", None, False
    if settings.device != "cpu" and not has_only_cpu:
        command = [sys.executable, "-P", "-c", _PROBE]
        probe = subprocess.run(command, input=settings.device, capture_output=True, text=True)
        if probe.returncode:
            reason = (probe.stderr.strip().splitlines() or ["torch crashed"])[-1]
            raise UserError(f"WORLDLAB_DEVICE: cannot use {settings.device}. {reason}")
        name, gigabytes, has_bfloat16 = json.loads(probe.stdout.splitlines()[-1])
    if name != "cpu" and not has_bfloat16:
        name += WITHOUT_BFLOAT16
    return Device(name, gigabytes or main_memory_gb(settings))


def least_memory(settings: Settings, specs: Sequence[RunSpec]) -> tuple[float, float]:
    """Returns the least gigabytes that a run needs on a CPU and on a GPU.

    The estimate is based on the model's weights alone, and is zero if their size is unknown.
    """
    return work.weights_gb(specs, _parameters(settings, specs))


def refuse_unless_it_fits(settings: Settings, specs: Sequence[RunSpec], device: Device) -> None:
    """Raises UserError if there is no room to load the model now.

    The demo shares its GPU with a worker, whose run would fail if the demo took its memory.
    """
    sizes = work.weights_gb(specs, _parameters(settings, specs), only_loads=True)
    needed, room = device.needed(*sizes), device.memory_gb
    if needed and device.name.removesuffix(WITHOUT_BFLOAT16) not in ("cpu", "mps"):
        from workers.models.devices import available_gpu_gb  # imports torch

        room = available_gpu_gb(settings.device)
    if needed > room:
        raise UserError(
            f"This model needs at least {needed:.3g} GB, and the demo's worker has {room:.3g} GB "
            "for it. Choose a smaller model, or launch a run instead."
        )


def _parameters(settings: Settings, specs: Sequence[RunSpec]) -> int:
    """Returns the size of the checkpoint with which the chain began, or 0 if it has none."""
    if checkpoint := specs[0].model.checkpoint():
        with suppress(UserError):  # the download will say what is wrong
            return sources.parameter_count(*checkpoint, settings.all_model_folders)
    return 0
