"""Checks and times the code paths that large models use, with random weights, on any device."""

import math
import tempfile
import time
from collections.abc import Callable
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

from evaluation.asking import solved_examples
from evaluation.memory_workspace import MemoryWorkspace
from evaluation.models.hf import HuggingFace
from evaluation.protocols import TRAINING, LoraWeights, Prompt, TrainingJob
from simulators.kinds import UserError
from simulators.point_mass.world import PointMass
from workers.models import devices
from workers.models.hf import random_models
from workers.models.hf.base_model import BaseModel, LoadOptions
from workers.models.hf.language_model import LanguageModel
from workers.models.hf.sources import Source

_FUSED = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.CUDNN_ATTENTION]
_ANSWER_TOKENS = 32
_TIMED_SHAPE = 256, 4  # width and layers


class _Skipped(Exception):
    """Raised by a check that cannot run here. The message says what the machine lacks."""


class _Checks:
    """The checks, each of which returns whether it passed. The reference is plain float32 code."""

    def __init__(self, root: Path, device: str) -> None:
        self.root, self.device = root, device
        world = PointMass(preset="simple")
        self.examples = solved_examples(world, world.questions("train", 256))
        self.prompts = [Prompt(example.prompt, _ANSWER_TOKENS) for example in self.examples]
        random_models.save_model(root / "small", random_models.llama(128, 4, initializer_range=0.1))
        one_device = "cuda:0" if device == "cuda" else device
        plain = self.open(device=one_device, fast=False)
        self.replies, self.loss = self.decode(plain), plain.loss(self.examples[:8])
        self.trained_loss = self.train(plain)

    def open(self, name: str = "small", **changes: Any) -> LanguageModel:
        options = replace(LoadOptions(self.device, "float32"), **changes)
        base = BaseModel(Source(name, self.root / name, "random", on_hub=False), options)
        return LanguageModel.open(base, HuggingFace(name=name), lambda _: None, lambda: None)

    def decode(self, model: LanguageModel) -> list[str]:
        return [reply.text for reply in model.generate(self.prompts[:8])]

    def train(self, model: LanguageModel, **changes: Any) -> float:
        job = TrainingJob(
            TRAINING, self.examples, lambda _: 0.0, 1, LoraWeights(16, 32, ()), 4, 8, 1e-3, seed=0
        )
        [trained] = model.train([replace(job, **changes)], MemoryWorkspace(self.root))
        return trained.loss(self.examples[:8])

    def trains_alike(self, model: LanguageModel, **changes: Any) -> bool:
        """Returns whether training lowers the loss as much as on the plain path, within 1%."""
        gain = self.loss - self.trained_loss
        return gain > 0 and abs(self.train(model, **changes) - self.trained_loss) < 0.01 * gain

    def packed_decoding(self) -> bool:
        model = self.open()
        return model.base.packed and self.decode(model) == self.replies

    def packed_training(self) -> bool:
        return self.trains_alike(self.open())

    def gradient_accumulation(self) -> bool:
        return self.trains_alike(self.open(), micro_batch_size=3)

    def gradient_checkpointing(self) -> bool:
        return self.trains_alike(self.open(), gradient_checkpointing=True)

    def bfloat16(self) -> bool:
        model = self.open(precision="bfloat16")
        return math.isclose(self.train(model), self.trained_loss, rel_tol=0.02)

    def fused_attention(self) -> bool:
        """Uses few-shot prompts, because on a CPU only long sequences reach the fused kernel."""
        model = self.open(precision="auto")
        shots = tuple(self.examples[:7])
        with sdpa_kernel(_FUSED):  # torch raises if it would need its unfused fallback
            replies = model.generate([replace(p, shots=shots) for p in self.prompts[:2]])
            return len(replies) == 2 and self.train(model) < self.loss

    def halving_when_out_of_memory(self) -> bool:
        model = self.open()

        def overflow(_: object, inputs: tuple[torch.Tensor, ...]) -> None:
            if inputs[0].numel() > 500:
                raise torch.OutOfMemoryError("out of memory, as this check pretends")

        model.base.network.get_input_embeddings().register_forward_pre_hook(overflow)
        same = self.decode(model) == self.replies
        return same and model.adaptive_batch.size < 8 and self.trains_alike(model)

    def split_over_gpus(self) -> bool:
        if self.device != "cuda" or torch.cuda.device_count() < 2:
            raise _Skipped("needs two GPUs")
        model = self.open()
        used = {tensor.device for tensor in model.base.network.parameters()}
        return len(used) > 1 and self.decode(model) == self.replies and self.trains_alike(model)

    def four_bit_lora(self) -> bool:
        if not find_spec("bitsandbytes"):
            raise _Skipped("needs the quantization extra")
        model = self.open(quantization="4bit")
        before = model.loss(self.examples[:8])
        packed = any(tensor.dtype == torch.uint8 for tensor in model.base.network.parameters())
        gains = before - self.train(model), self.loss - self.trained_loss
        return packed and math.isclose(*gains, rel_tol=0.15)

    def speeds(self, *, large: bool) -> dict[str, Any]:
        """Times decoding and training on the plain path and on the fast one."""
        config = random_models.llama(*((2048, 24) if large else _TIMED_SHAPE))
        random_models.save_model(self.root / "timed", config, torch.bfloat16)
        report: dict[str, Any] = {}
        for path, fast in (("plain", False), ("fast", True)):
            model = self.open("timed", precision="auto", fast=fast)
            self.decode(model)
            self.train(model, steps=1)
            start = time.perf_counter()
            model.generate(self.prompts)
            middle = time.perf_counter()
            self.train(model, steps=10)
            report[path] = {
                "items_per_second": round(len(self.prompts) / (middle - start), 1),
                "seconds_per_step": round((time.perf_counter() - middle) / 10, 4),
            }
            report |= {
                key: model.provenance()[key] for key in ("device", "precision", "parameters")
            }
            del model
            devices.release_memory()
        if self.device.startswith("cuda"):
            report["peak_gpu_gb"] = round(torch.cuda.max_memory_allocated() / 1e9, 2)
        return report


_CHECK_NAMES = (
    "packed_decoding", "packed_training", "gradient_accumulation", "gradient_checkpointing",
    "bfloat16", "fused_attention", "halving_when_out_of_memory", "split_over_gpus", "four_bit_lora",
)  # fmt: skip


def run(device: str, *, large: bool, say: Callable[[str], None]) -> dict[str, Any]:
    """Runs every check and the timings, reports each check through `say`, and returns all."""
    devices.tune_cpu()
    try:
        chosen = devices.choose_device(device)
        torch.zeros(1, device=chosen)
    except (RuntimeError, AssertionError) as error:
        raise UserError(
            f"--device: {device} cannot be used. {str(error).splitlines()[0]}"
        ) from None
    outcomes = {}
    with tempfile.TemporaryDirectory() as folder:
        checks = _Checks(Path(folder), str(chosen))
        for name in _CHECK_NAMES:
            try:
                outcomes[name] = "passed" if getattr(checks, name)() else "failed"
            except _Skipped as reason:
                outcomes[name] = f"skipped: {reason}"
            except Exception as error:  # the remaining checks are still worth running
                outcomes[name] = f"failed: {error!r}"
            say(f"{name}: {outcomes[name]}")
        speeds = checks.speeds(large=large)
    passed = not any(outcome.startswith("failed") for outcome in outcomes.values())
    return {"passed": passed, "checks": outcomes} | speeds
