"""A pretrained model, with or without an adapter, behind the lab's model protocols."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Self, TypeVar

import numpy as np
import torch

from evaluation.kinds import require
from evaluation.methods.lora_coverage import describe_coverage
from evaluation.models.hf import HuggingFace
from evaluation.protocols import (
    Array,
    Example,
    LoraWeights,
    Prompt,
    Reply,
    SequenceModel,
    Site,
    TrainingJob,
    Workspace,
)
from simulators.kinds import UserError
from simulators.worlds import Json
from workers.models import devices
from workers.models.devices import AdaptiveBatchSize
from workers.models.hf.adapter_learner import AdapterLearner, refuse_cut_answers
from workers.models.hf.adapters import Adapter, fresh_adapter
from workers.models.hf.base_model import BaseModel
from workers.models.hf.edits import Edit
from workers.models.hf.objective import answer_reading, summed_loss
from workers.models.hf.text import Encoded, TextFormat
from workers.models.inference.decoding import Row, decode_packed, decode_padded
from workers.models.inference.forward import ActivationHook, Reading
from workers.models.inference.padding import Tokens
from workers.models.inference.speculation import Drafter
from workers.models.training import loop

T = TypeVar("T")

_THINKING_TOKENS = 2048
# Rows × longest sequence in one batch. A GPU says when it is full; a CPU's process is killed.
_TOKEN_BUDGET = {"cpu": 32_768, "mps": 32_768}
_GPU_TOKEN_BUDGET = 262_144
_LOSS_BATCH = 16


@dataclass(frozen=True)
class LanguageModel:
    base: BaseModel
    spec: HuggingFace
    format: TextFormat
    adaptive_batch: AdaptiveBatchSize
    heartbeat: Callable[[], None]
    adapter: Adapter | None = None
    edit: Edit | None = None
    drafter: Drafter = field(init=False)

    def __post_init__(self) -> None:
        # A wrong guess costs a CPU a token's work, and a GPU next to nothing.
        on_cpu = self.base.network.device.type == "cpu"
        object.__setattr__(self, "drafter", Drafter(confidence=0.7 if on_cpu else 0.3))

    @classmethod
    def open(
        cls,
        base: BaseModel,
        spec: HuggingFace,
        log: Callable[[str], None],
        heartbeat: Callable[[], None],
    ) -> Self:
        text = TextFormat(
            base.tokenizer, base.end_tokens, chat=spec.chat_template, thinking=spec.thinking
        )
        return cls(base, spec, text, AdaptiveBatchSize(spec.batch_size, log), heartbeat)

    @property
    def batch_size(self) -> int:
        return self.spec.batch_size

    @property
    def batch_sensitive(self) -> bool:
        return bool(self.base.network.dtype != torch.float32)

    def provenance(self) -> dict[str, Json]:
        network = self.base.network
        return {
            "model": self.base.source.name,
            "revision": self.base.source.revision,
            "parameters": self.base.size,
            **devices.provenance(network.device),
            "precision": str(network.dtype).removeprefix("torch."),
            "batch_size": self.batch_size,
            "chat_template": self.format.chat,
            "thinking": self.format.thinking,
            "decoding": "greedy, packed" if self.base.packed else "greedy, padded",
        }

    def generate(self, prompts: Sequence[Prompt]) -> list[Reply]:
        rendered = [self.format.render(prompt.text, prompt.shots) for prompt in prompts]
        encoded = self.format.encode_prompts(rendered)
        limits = [
            self._limit(prompt, len(ids)) for prompt, ids in zip(prompts, encoded, strict=True)
        ]
        openings = self.format.encode_replies([prompt.opening for prompt in prompts])
        starts = [ids + opening for ids, opening in zip(encoded, openings, strict=True)]
        limits = [max(1, limit - len(o)) for limit, o in zip(limits, openings, strict=True)]
        return [
            Reply(self.format.decode(opening + row.reply), text, cut_off=not row.ended)
            for text, opening, row in zip(
                rendered, openings, self.decode(starts, limits), strict=True
            )
        ]

    def _limit(self, prompt: Prompt, length: int) -> int:
        usual = prompt.answer_length + (_THINKING_TOKENS if self.format.thinking else 0)
        wanted, context = self.spec.max_new_tokens or usual, self.base.context_length
        if context and length + min(wanted, prompt.answer_length) > context:
            raise UserError(
                f"A prompt has {length:,} tokens and its answer may need "
                f"{min(wanted, prompt.answer_length):,}, but the context length of "
                f"{self.spec.name} is {context:,}. Use fewer shots, or a model with more."
            )
        return min(wanted, context - length) if context else wanted

    def check_lengths(self, encoded: Sequence[Tokens]) -> None:
        self._limit(Prompt("", 0), max(map(len, encoded), default=0))

    def decode(self, prompts: Sequence[Tokens], limits: Sequence[int]) -> list[Row]:
        def work(batch: Sequence[int]) -> list[Row]:
            rows = [Row(prompts[index], limits[index], self.format.has_ended) for index in batch]
            if self.base.packed:
                decode_packed(self.base.network, rows, self.drafter, self.heartbeat)
            else:
                decode_padded(self.base.network, rows, self.heartbeat)
            return rows

        lengths = [len(prompt) for prompt in prompts]
        return self._in_batches(work, lengths, extra=max(limits, default=0))

    def _in_batches(
        self, work: Callable[[Sequence[int]], Sequence[T]], lengths: Sequence[int], extra: int = 0
    ) -> list[T]:
        """Longest first, so that like lengths meet and memory runs out early if at all."""

        def first_of(rows: Sequence[int], size: int) -> Sequence[T]:
            return work(rows[:size])

        self.base.use(self.adapter, self.edit)
        budget = _TOKEN_BUDGET.get(self.base.network.device.type, _GPU_TOKEN_BUDGET)
        order = sorted(range(len(lengths)), key=lambda index: -lengths[index])
        results: dict[int, T] = {}
        while len(results) < len(order):
            self.heartbeat()
            longest = lengths[order[len(results)]]
            fitting = order[len(results) :][: max(1, budget // (longest + extra))]
            if not self.base.pads_left:
                fitting = [index for index in fitting if lengths[index] == longest]
            with torch.inference_mode():
                done = self.adaptive_batch.attempt(partial(first_of, fitting), len(fitting))
            results |= zip(fitting, done, strict=False)
        return [results[index] for index in range(len(order))]

    def loss(self, examples: Sequence[Example]) -> float:
        return self.loss_on(self.format.encode_examples(examples))

    def loss_on(self, encoded: Sequence[Encoded]) -> float:
        def work(batch: Sequence[int]) -> list[float]:
            part = [encoded[index] for index in batch[:_LOSS_BATCH]]
            return [summed_loss(self.base, part).item() / len(part)] * len(part)

        shares = self._in_batches(work, [len(example) for example in encoded])
        return sum(shares) / sum(len(example.answer) for example in encoded)

    def opening_probabilities(self, prompts: Sequence[Prompt]) -> list[float]:
        rendered = [self.format.render(prompt.text, prompt.shots) for prompt in prompts]
        openings = self.format.encode_replies([prompt.opening for prompt in prompts])
        encoded = list(map(Encoded, self.format.encode_prompts(rendered), openings))

        def work(batch: Sequence[int]) -> list[float]:
            reading, targets = answer_reading([encoded[index] for index in batch])
            probabilities = (
                self.base.read(reading).float().log_softmax(-1)[range(len(targets)), targets]
            )
            parts = probabilities.split([len(openings[index]) for index in batch])
            return [part.sum().exp().item() for part in parts]

        return self._in_batches(work, [len(example) for example in encoded])

    def activations(self, prompts: Sequence[str], site: Site) -> Array:
        encoded = self.format.encode_prompts([self.format.render(prompt) for prompt in prompts])
        return self.activations_at(encoded, [[len(ids) - 1] for ids in encoded], site)

    def activations_at(
        self, encoded: Sequence[Tokens], positions: Sequence[Sequence[int]], site: Site
    ) -> Array:
        base = self.base
        self.check_lengths(encoded)
        if not base.blocks:
            raise UserError(f"The blocks of {self.spec.name} cannot be read. Choose another model.")

        def work(batch: Sequence[int]) -> list[Array]:
            taps = [ActivationHook(block) for block in base.blocks]
            if site == "neurons":
                layers = map(base.network.get_submodule, base.down_projections.names())
                taps = [ActivationHook(layer, reads_input=True) for layer in layers]
            read = [positions[index] for index in batch]
            base.read(Reading([encoded[index] for index in batch], read, taps))
            values = torch.stack([tap.value.float().cpu() for tap in taps])
            return [part.numpy() for part in values.split(list(map(len, read)), dim=1)]

        return np.concatenate(self._in_batches(work, [len(ids) for ids in encoded]), axis=1)

    def train(self, jobs: Sequence[TrainingJob], workspace: Workspace) -> list[Self]:
        encode = self.format.encode_examples
        return [self.train_on(encode(job.examples), job, job.dev_loss, workspace) for job in jobs]

    def trainable_adapter(self, weights: LoraWeights) -> Adapter:
        """A copy, because training changes the attached adapter and this model must not change."""
        if self.adapter:
            return replace(self.adapter)
        return fresh_adapter(self.base.network, self.base.linear_layers, weights, self.base.source)

    def train_on(
        self,
        examples: Sequence[Encoded],
        job: TrainingJob,
        dev_loss: Callable[[Self], float],
        workspace: Workspace,
    ) -> Self:
        base, weights = self.base, require(job.weights, LoraWeights)
        refuse_cut_answers(examples, job.max_length, "Raise method.max_length.")
        refuse_cut_answers(examples, base.context_length, "Use a model with a longer context.")
        start = self.trainable_adapter(weights)
        coverage = describe_coverage(base.linear_layers, weights.targets)
        workspace.log(f"Training on {len(examples):,} examples; LoRA adapts {coverage}")
        workspace.note({"adapted": coverage})
        torch.manual_seed(job.seed)
        try:
            base.use(start, self.edit)
            score = partial(dev_loss, replace(self, adapter=start))
            best = loop.train(AdapterLearner(base, job, examples), job, score, workspace)
        finally:
            base.use(None)
        return replace(self, adapter=Adapter(start.config, best))

    def spelling(self, vocabulary: Sequence[str]) -> SequenceModel:
        from workers.models.hf.tokens_as_text import TokensAsTextModel  # which builds on this class

        return TokensAsTextModel(self, tuple(vocabulary))

    def save_trained(self, folder: Path) -> None:
        if self.adapter is None:
            raise ValueError("this model has no adapter")
        self.adapter.save(folder)

    def with_trained(self, folder: Path) -> Self:
        return replace(self, adapter=Adapter.load(folder))

    def original(self) -> Self | None:
        return replace(self, adapter=None, edit=None) if self.adapter or self.edit else None

    def with_random_weights(self, seed: int) -> Self:
        base = BaseModel(self.base.source, replace(self.base.options, random_seed=seed))
        return replace(self, base=base, adapter=None, edit=None)

    def with_scaled_neurons(self, neurons: Sequence[Sequence[int]], scale: float) -> Self:
        return replace(self, edit=self.base.down_projections.scaled(neurons, scale))

    def save_edit(self, folder: Path) -> Array:
        if self.edit is None:
            raise ValueError("this model has no edit")
        self.edit.save(folder)
        return torch.cat([delta.flatten() for delta in self.edit.deltas.values()]).numpy()

    def with_edit(self, folder: Path) -> Self:
        return replace(self, edit=Edit.load(folder))
