"""What a worker has, and the least that a run needs."""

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
from store.runs.lifecycle import Device
from store.settings import Settings
from workers.models.hf import sources

_HEADROOM = 1.2
_CGROUP_LIMIT = Path("/sys/fs/cgroup/memory.max")
_PROBE = f"from {__package__}.models.devices import describe; print(describe(input()))"


def main_memory_gb(settings: Settings) -> float:
    total = psutil.virtual_memory().total
    with suppress(OSError, ValueError):
        total = min(total, int(_CGROUP_LIMIT.read_text()))  # a container's own
    return settings.memory_limit_gb or 0.9 * total / 1e9


def own_device(settings: Settings) -> Device:
    """Another process asks torch, which would hold memory here and on the GPU."""
    has_only_cpu = settings.device == "auto" and version("torch").endswith("+cpu")
    name, gigabytes = "cpu", None
    if settings.device != "cpu" and not has_only_cpu:
        command = [sys.executable, "-P", "-c", _PROBE]
        done = subprocess.run(command, input=settings.device, capture_output=True, text=True)
        if done.returncode:
            reason = (done.stderr.strip().splitlines() or ["torch crashed"])[-1]
            raise UserError(f"WORLDLAB_DEVICE: cannot use {settings.device}. {reason}")
        name, gigabytes = json.loads(done.stdout.splitlines()[-1])
    return Device(name, gigabytes or main_memory_gb(settings))


def least_memory(settings: Settings, specs: Sequence[RunSpec]) -> tuple[float, float]:
    """Gigabytes on a CPU and on a GPU, from the weights alone. Zero where nothing is known."""
    model, parameters = specs[0].model, 0
    if checkpoint := model.checkpoint():
        with suppress(UserError):  # the download will say what is wrong
            parameters = sources.parameter_count(*checkpoint, settings.all_model_folders)
    on_cpu, on_gpu = model.least_memory(parameters, trains=specs[-1].method.trains)
    return _HEADROOM * on_cpu / 1e9, _HEADROOM * on_gpu / 1e9
