"""A pretrained network with one run's adapter and weight edit, which works on token ids."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Self, TypeVar

import numpy as np
import torch
from torch import Tensor, nn

from evaluation.activations import ActivationEdit, Site
from evaluation.methods.lora_coverage import describe_coverage
from evaluation.models.hf import HuggingFace
from evaluation.protocols import (
    Array,
    LoraWeights,
    Prompt,
    TrainingJob,
    Workspace,
)
from simulators.kinds import UserError
from simulators.prefix_sets import PrefixSet
from simulators.worlds import Json
from workers.models import devices
from workers.models.devices import AdaptiveBatchSize
from workers.models.hf import full_weights
from workers.models.hf.adapter_learner import AdapterLearner, FullLearner, refuse_cut_answers
from workers.models.hf.adapters import Adapter, fresh_adapter
from workers.models.hf.base_model import BaseModel
from workers.models.hf.edits import Edit
from workers.models.hf.objective import summed_loss
from workers.models.hf.text import Encoded, TextFormat
from workers.models.inference.forward import ActivationHook, EditHooks, Reading
from workers.models.inference.padding import Tokens
from workers.models.training import loop

T = TypeVar("T")

_THINKING_TOKENS = 2048
# The limit on a batch's rows × longest sequence. It is lower off CUDA, where running out of memory
# may kill the process instead of raising an error.
_TOKEN_BUDGET = {"cpu": 32_768, "mps": 32_768}
_GPU_TOKEN_BUDGET = 262_144
_LOSS_BATCH = 16


@dataclass(frozen=True)
class AdaptedModel:
    """The base of models that read prompts or a world's tokens: batching, training and edits."""

    base: BaseModel
    spec: HuggingFace
    format: TextFormat
    adaptive_batch: AdaptiveBatchSize
    heartbeat: Callable[[], None]
    adapter: Adapter | None = None
    edit: Edit | None = None
    pretrained: BaseModel | None = None
    """The network as it was loaded, if `base` is a copy whose weights were all trained."""

    @classmethod
    def open(
        cls,
        base: BaseModel,
        spec: HuggingFace,
        log: Callable[[str], None],
        heartbeat: Callable[[], None],
    ) -> Self:
        text = TextFormat(
            base.tokenizer,
            base.end_tokens,
            chat=spec.chat_template,
            thinking=spec.thinking,
            prompts=spec,
        )
        for note in base.notes:
            log(note)
        return cls(base, spec, text, AdaptiveBatchSize(spec.batch_size, log), heartbeat)

    @property
    def batch_size(self) -> int:
        return self.spec.batch_size

    @property
    def batch_sensitive(self) -> bool:
        return bool(self.base.network.dtype != torch.float32)

    def provenance(self) -> dict[str, Json]:
        network = self.base.network
        system = {"system_role": self.format.has_system_role} if self.spec.system_prompt else {}
        return {
            **system,
            "model": self.base.source.name,
            "revision": self.base.source.revision,
            "parameters": self.base.size,
            **devices.provenance(network.device),
            "precision": str(network.dtype).removeprefix("torch."),
            "batch_size": self.batch_size,
            "chat_template": self.format.chat,
            "thinking": self.format.thinking,
            "decoding": "greedy, packed" if self.base.packed else "greedy, padded",
            "cpu_kernels": self.base.cpu_kernels,
        }

    def _limit(self, prompt: Prompt, length: int) -> int:
        """Returns the most tokens to generate after a prompt of `length` tokens, if it fits."""
        default = prompt.answer_length + (_THINKING_TOKENS if self.format.thinking else 0)
        wanted, context = self.spec.max_new_tokens or default, self.base.context_length
        if context and length + min(wanted, prompt.answer_length) > context:
            raise UserError(
                f"A prompt has {length:,} tokens and its answer may need "
                f"{min(wanted, prompt.answer_length):,}, but the context length of "
                f"{self.spec.name} is {context:,}. Use fewer shots, or a model with more."
            )
        return min(wanted, context - length) if context else wanted

    def check_lengths(self, encoded: Sequence[Tokens]) -> None:
        """Raises UserError if a sequence is longer than the model's context."""
        self._limit(Prompt("", 0), max(map(len, encoded), default=0))

    def check_examples(self, encoded: Sequence[Encoded]) -> None:
        """Raises UserError unless every example fits the context.

        On a GPU, a position beyond the context would cause an assert that disables the device.
        """
        self.check_lengths([example.prompt + example.answer[:-1] for example in encoded])

    def _in_batches(
        self, work: Callable[[Sequence[int]], Sequence[T]], lengths: Sequence[int], extra: int = 0
    ) -> list[T]:
        """Calls `work` on batches of indices, and returns its results in the original order.

        The longest inputs go first, so that a batch has similar lengths and any lack of memory
        shows early. `work` may do only the first part of its batch. `extra` is the most tokens that
        it adds to an input.
        """

        def first_of(rows: Sequence[int], size: int) -> Sequence[T]:
            return work(rows[:size])

        self.base.use(self.adapter, self.edit)
        budget = _TOKEN_BUDGET.get(self.base.network.device.type, _GPU_TOKEN_BUDGET)
        order = sorted(range(len(lengths)), key=lambda index: -lengths[index])
        results: dict[int, T] = {}
        while len(results) < len(order):
            self.heartbeat()
            longest = lengths[order[len(results)]]
            within_budget = order[len(results) :][: max(1, budget // (longest + extra))]
            if not self.base.pads_left:
                within_budget = [index for index in within_budget if lengths[index] == longest]
            with torch.inference_mode():
                done = self.adaptive_batch.attempt(
                    partial(first_of, within_budget), len(within_budget)
                )
            results |= zip(within_budget, done, strict=False)
        return [results[index] for index in range(len(order))]

    def loss_on(self, encoded: Sequence[Encoded]) -> float:
        """Returns the mean cross-entropy per answer token."""
        self.check_examples(encoded)

        def work(batch: Sequence[int]) -> list[float]:
            part = [encoded[index] for index in batch[:_LOSS_BATCH]]
            return [summed_loss(self.base, part).item() / len(part)] * len(part)

        shares = self._in_batches(work, [len(example) for example in encoded])
        return sum(shares) / sum(len(example.answer) for example in encoded)

    def _modules_at(self, site: Site) -> list[nn.Module]:
        if site == "neurons":
            self.base.use(self.adapter, self.edit)  # an adapter replaces these modules with its own
            return list(map(self.base.network.get_submodule, self.base.down_projections.names()))
        if site == "state":
            raise UserError(f"{self.spec.name} shows no recurrent state. Use the site residual.")
        if not self.base.blocks:
            raise UserError(f"The blocks of {self.spec.name} cannot be read. Choose another model.")
        return self.base.blocks

    def check_edit(self, edit: ActivationEdit, prefixes: PrefixSet) -> None:
        edit.check(prefixes.lengths, len(self._modules_at(edit.site)))

    def edit_hooks(self, edit: ActivationEdit | None, rows: Sequence[int]) -> EditHooks | None:
        """Returns the hooks that edit a batch of these rows. Lengths must count token ids."""
        return EditHooks(edit.of_sequences(rows), self._modules_at(edit.site)) if edit else None

    def activations_of_ids(
        self, prefixes: PrefixSet, site: Site, edit: ActivationEdit | None
    ) -> Array:
        """Returns activations as `[layer, prefix, feature]`, for prefixes of token ids."""
        self.check_lengths(prefixes.sequences)
        modules = [] if site == "logits" else self._modules_at(site)

        def work(batch: Sequence[int]) -> list[Array]:
            hooks = [ActivationHook(module, reads_input=site == "neurons") for module in modules]
            sequences = [prefixes.sequences[index] for index in batch]
            positions = [[length - 1 for length in prefixes.lengths[index]] for index in batch]
            logits = self.base.read(
                Reading(sequences, positions, hooks, self.edit_hooks(edit, batch))
            )
            layers = [hook.value for hook in hooks] or [logits]
            values = torch.stack([layer.float().cpu() for layer in layers])
            return [part.numpy() for part in values.split(list(map(len, positions)), dim=1)]

        return np.concatenate(self._in_batches(work, list(map(len, prefixes.sequences))), axis=1)

    def trainable_adapter(self, weights: LoraWeights) -> Adapter:
        """Returns a new adapter or a copy, because training must not change this model."""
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
        """Returns this model with a LoRA adapter or all weights trained on the examples."""
        base, weights = self.base, job.weights
        refuse_cut_answers(examples, job.max_length, "Raise method.max_length.")
        refuse_cut_answers(examples, base.context_length, "Use a model with a longer context.")
        if weights is None:
            return self._with_weights(self._train_all(examples, job, dev_loss, workspace))
        start = self.trainable_adapter(weights)
        coverage = describe_coverage(base.linear_layers, weights.targets)
        workspace.log(f"Training on {len(examples):,} examples; LoRA adapts {coverage}")
        workspace.note({"adapted": coverage})
        torch.manual_seed(job.seed)
        try:
            base.use(start, self.edit)
            score = partial(dev_loss, replace(self, adapter=start))
            learner = AdapterLearner(base, job, examples)

            def save(folder: Path) -> None:
                Adapter(start.config, learner.tensors()).save(folder)

            best = loop.train(learner, job, score, save, workspace)
        finally:
            base.use(None)
        return replace(self, adapter=Adapter(start.config, best))

    def _train_all(
        self,
        examples: Sequence[Encoded],
        job: TrainingJob,
        dev_loss: Callable[[Self], float],
        workspace: Workspace,
    ) -> dict[str, Tensor]:
        """Trains a private copy of the network, and returns its best weights."""
        workspace.log(f"Training all weights on {len(examples):,} examples")
        copy = full_weights.trainable_copy(self.base, self.adapter, self.edit)
        learner = FullLearner(copy, job, examples)
        score = partial(dev_loss, replace(self, base=copy, adapter=None, edit=None))

        def save(folder: Path) -> None:
            full_weights.save(learner.tensors(), folder)

        return loop.train(learner, job, score, save, workspace)

    def _with_weights(self, weights: dict[str, Tensor]) -> Self:
        """Returns the model with these weights, which include any earlier adapter and edit."""
        base, pretrained = full_weights.copy_with(self.base, weights), self.pretrained or self.base
        return replace(self, base=base, adapter=None, edit=None, pretrained=pretrained)

    def save_trained(self, folder: Path) -> None:
        if self.adapter:
            self.adapter.save(folder)
        elif self.base.trained_weights:
            full_weights.save(self.base.trained_weights, folder)
        else:
            raise ValueError("this model has no trained weights")

    def with_trained(self, folder: Path) -> Self:
        if weights := full_weights.load(folder):
            return self._with_weights(weights)
        return replace(self, adapter=Adapter.load(folder))

    def original(self) -> Self | None:
        if not (self.adapter or self.edit or self.pretrained):
            return None
        base = self.pretrained or self.base
        return replace(self, base=base, adapter=None, edit=None, pretrained=None)

    def with_random_weights(self, seed: int) -> Self:
        devices.release_memory()  # what training left behind
        base = BaseModel(self.base.source, replace(self.base.options, random_seed=seed))
        return replace(self, base=base, adapter=None, edit=None, pretrained=None)

    def with_scaled_neurons(
        self, neurons: Sequence[Sequence[int]], scale: float, max_change: float | None = None
    ) -> Self:
        return replace(self, edit=self.base.down_projections.scaled(neurons, scale, max_change))

    def save_edit(self, folder: Path) -> Array:
        if self.edit is None:
            raise ValueError("this model has no edit")
        self.edit.save(folder)
        return torch.cat([delta.flatten() for delta in self.edit.deltas.values()]).numpy()

    def with_edit(self, folder: Path) -> Self:
        return replace(self, edit=Edit.load(folder))
