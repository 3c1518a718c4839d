"""A pretrained model that reads and writes text, behind the lab's model protocols."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from math import exp
from typing import Self

import numpy as np

from evaluation.activations import ActivationEdit, Site
from evaluation.protocols import (
    Array,
    Example,
    Prompt,
    Reply,
    Sampling,
    SequenceModel,
    TrainingJob,
    Workspace,
)
from simulators.prefix_sets import PrefixSet
from workers.models.hf.adapted_model import AdaptedModel
from workers.models.hf.objective import answer_reading
from workers.models.hf.text import Encoded
from workers.models.hf.tokens_as_text import TokensAsTextModel
from workers.models.inference.decoding import Row, decode_packed, decode_padded
from workers.models.inference.padding import Tokens
from workers.models.inference.speculation import Drafter


@dataclass(frozen=True)
class LanguageModel(AdaptedModel):
    """Generates replies, scores them and trains on them, for prompts given as text."""

    drafter: Drafter = field(init=False)

    def __post_init__(self) -> None:
        # Reading the weights takes as long as computing a few tokens on a CPU, and many on a GPU.
        on_cpu = self.base.network.device.type == "cpu"
        object.__setattr__(self, "drafter", Drafter(pass_cost=20 if on_cpu else 150))

    def generate(self, prompts: Sequence[Prompt]) -> list[Reply]:
        rendered = [self.format.render(prompt.text, prompt.shots) for prompt in prompts]
        encoded = self.format.encode_prompts(rendered)
        limits = [
            self._limit(prompt, len(ids)) for prompt, ids in zip(prompts, encoded, strict=True)
        ]
        openings = self.format.encode_replies([prompt.opening for prompt in prompts])
        starts = [ids + opening for ids, opening in zip(encoded, openings, strict=True)]
        self.check_lengths(starts)
        limits = [max(1, limit - len(o)) for limit, o in zip(limits, openings, strict=True)]
        rows = self.decode(starts, limits, [prompt.sampling for prompt in prompts])
        return [
            Reply(self.format.decode(opening + row.reply), text, cut_off=not row.ended)
            for text, opening, row in zip(rendered, openings, rows, strict=True)
        ]

    def as_read(self, text: str) -> str:
        return self.format.render(text)

    def decode(
        self,
        prompts: Sequence[Tokens],
        limits: Sequence[int],
        sampling: Sequence[Sampling | None] = (),
    ) -> list[Row]:
        """Decodes each prompt up to its limit of new tokens, greedily if it has no `sampling`."""
        sampling = sampling or [None] * len(prompts)

        def work(batch: Sequence[int]) -> list[Row]:
            rows = [Row(prompts[i], limits[i], self.format.has_ended, sampling[i]) for i in batch]
            if self.base.packs(max(len(row.prompt) + row.limit for row in rows)):
                decode_packed(self.base.network, rows, self.drafter, self.heartbeat)
            else:
                decode_padded(self.base.network, rows, self.heartbeat)
            return rows

        lengths = [len(prompt) for prompt in prompts]
        return self._in_batches(work, lengths, extra=max(limits, default=0))

    def loss(self, examples: Sequence[Example]) -> float:
        return self.loss_on(self.format.encode_examples(examples))

    def opening_probabilities(self, prompts: Sequence[Prompt]) -> list[float]:
        rendered = [self.format.render(prompt.text, prompt.shots) for prompt in prompts]
        return list(map(exp, self._log_probabilities(rendered, [p.opening for p in prompts])))

    def reply_log_probabilities(
        self, prompts: Sequence[str], replies: Sequence[str], edit: ActivationEdit | None = None
    ) -> Array:
        edit = self._in_tokens(edit, PrefixSet.whole(prompts))
        return np.array(
            self._log_probabilities(list(map(self.format.render, prompts)), replies, edit)
        )

    def _log_probabilities(
        self, rendered: Sequence[str], replies: Sequence[str], edit: ActivationEdit | None = None
    ) -> list[float]:
        openings = self.format.encode_replies(replies)
        encoded = list(map(Encoded, self.format.encode_prompts(rendered), openings))
        self.check_examples(encoded)

        def work(batch: Sequence[int]) -> list[float]:
            reading, targets = answer_reading([encoded[index] for index in batch])
            logits = self.base.read(replace(reading, edit=self.edit_hooks(edit, batch)))
            log_probabilities = logits.float().log_softmax(-1)[range(len(targets)), targets]
            parts = log_probabilities.split([len(openings[index]) for index in batch])
            return [part.sum().item() for part in parts]

        return self._in_batches(work, [len(example) for example in encoded])

    def _in_tokens(self, edit: ActivationEdit | None, prefixes: PrefixSet) -> ActivationEdit | None:
        if not edit:
            return None
        self.check_edit(edit, prefixes)
        prompts, count = prefixes.sequences, cache(self.format.tokens_in_prefix)
        return edit.in_tokens(lambda row, length: count(prompts[row], length))

    def activations(
        self, prefixes: PrefixSet, site: Site = "residual", edit: ActivationEdit | None = None
    ) -> Array:
        prompts, count = prefixes.sequences, self.format.tokens_in_prefix
        encoded = self.format.encode_prompts(list(map(self.format.render, prompts)))
        lengths = [
            [len(ids) if length == len(prompt) else count(prompt, length) for length in read]
            for prompt, ids, read in zip(prompts, encoded, prefixes.lengths, strict=True)
        ]
        edit = self._in_tokens(edit, prefixes)
        return self.activations_of_ids(PrefixSet(encoded, lengths), site, edit)

    def train(self, jobs: Sequence[TrainingJob], workspace: Workspace) -> list[Self]:
        encode = self.format.encode_examples
        return [self.train_on(encode(job.examples), job, job.dev_loss, workspace) for job in jobs]

    def as_sequence_model(self, vocabulary: Sequence[str]) -> SequenceModel:
        self.spec.refuse_prompt_for_tokens()
        return TokensAsTextModel(self, tuple(vocabulary))
