"""A language model that reads a world's tokens as text.

Here a token belongs to the world, and a piece belongs to the model's tokenizer. A token's code is
the sequence of pieces that spells it.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate, pairwise
from operator import add
from pathlib import Path
from typing import Self

import numpy as np
import torch
from torch import Tensor

from evaluation.activations import ActivationEdit, Site
from evaluation.models import token_text
from evaluation.protocols import Array, LoraWeights, Task, TrainingJob, Workspace
from simulators.kinds import UserError
from simulators.prefix_sets import PrefixSet
from simulators.token_worlds import TokenSequence
from workers.models.devices import chunks
from workers.models.hf.adapted_model import AdaptedModel
from workers.models.hf.encodable import USE_NATIVE_TOKENS, encode
from workers.models.hf.text import Encoded
from workers.models.inference.forward import (
    ActivationHook,
    EditHooks,
    Reading,
    read_packed,
    run_packed,
)
from workers.models.inference.packing import Cache, Extension
from workers.models.inference.padding import Tokens
from workers.models.training import tasks

Pieces = tuple[int, ...]

_TASK_ADAPTER = LoraWeights(rank=16, alpha=32, targets=())
_SEQUENCES_PER_PASS = 32


@dataclass(frozen=True)
class TokensAsTextModel:
    """Predicts a world's tokens with a language model.

    A token's probability is the product of its pieces' probabilities, normalised over all tokens.
    """

    text: AdaptedModel
    vocabulary: tuple[str, ...]

    @property
    def batch_size(self) -> int:
        return self.text.batch_size

    @cached_property
    def codes(self) -> list[Pieces]:
        """Each token's pieces, spelled so that no code is a prefix of another."""
        for spelling in token_text.SPELLINGS:
            texts = list(map(spelling.format, self.vocabulary))
            rows = encode(self.text.base.tokenizer, texts, add_special_tokens=False)
            codes = list(map(tuple, rows))
            if not any(b[: len(a)] == a for a, b in pairwise(sorted(codes))):
                return codes
        raise UserError(
            f"{self.text.spec.name} cannot tell this world's tokens apart as text. "
            + USE_NATIVE_TOKENS
        )

    @cached_property
    def opening(self) -> list[int]:
        """The ids of the text that precedes every sequence."""
        text = token_text.opening(self.vocabulary)
        return encode(self.text.base.tokenizer, [text], add_special_tokens=True)[0]

    def as_read(self, tokens: TokenSequence) -> str:
        """Returns the text that the model reads for these tokens, decoded from its ids."""
        return str(self.text.base.tokenizer.decode(self.opening + self._pieces(tokens)))

    @cached_property
    def stems(self) -> dict[Pieces, list[int]]:
        """Prefixes of codes, each with the tokens that one forward pass over it can score."""
        tokens_by_stem: dict[Pieces, list[int]] = {}
        ordered = sorted(range(len(self.codes)), key=lambda token: self.codes[token][:-1])
        stem: Pieces = ()
        for token in reversed(ordered):  # so that a stem comes before its prefixes
            prefix = self.codes[token][:-1]
            stem = stem if stem[: len(prefix)] == prefix else prefix
            tokens_by_stem.setdefault(stem, []).append(token)
        return tokens_by_stem

    def _pieces(self, sequence: TokenSequence) -> list[int]:
        return [piece for token in sequence for piece in self.codes[token]]

    def follow(self, prefixes: Sequence[TokenSequence]) -> "_Cursor":
        return _Cursor(self, [self.opening + self._pieces(prefix) for prefix in prefixes])

    def predict(self, sequences: Sequence[TokenSequence]) -> list[Array]:
        predictions: list[list[Array]] = [[] for _ in sequences]
        for unfinished in chunks(range(len(sequences)), self.batch_size):
            cursor, done = self.follow([()] * len(unfinished)), 0
            while unfinished:
                for index, probabilities in zip(unfinished, cursor.probabilities, strict=True):
                    predictions[index].append(probabilities)
                done += 1
                rows = [row for row, index in enumerate(unfinished) if done < len(sequences[index])]
                if unfinished := [unfinished[row] for row in rows]:
                    cursor.advance(
                        np.array(rows), np.array([sequences[i][done - 1] for i in unfinished])
                    )
        return list(map(np.array, predictions))

    def _ids(self, prefixes: PrefixSet) -> PrefixSet:
        """Returns the prefixes in the tokenizer's ids, each sequence cut after its last prefix."""
        sequences, lengths = [], []
        for tokens, read in zip(prefixes.sequences, prefixes.lengths, strict=True):
            ends = list(accumulate((len(self.codes[t]) for t in tokens), initial=len(self.opening)))
            sequences.append(self.opening + self._pieces(tokens[: read[-1]]))
            lengths.append([ends[length] for length in read])
        return PrefixSet(sequences, lengths)

    def activations(
        self, prefixes: PrefixSet, site: Site = "residual", edit: ActivationEdit | None = None
    ) -> Array:
        """Reads each token at its last piece. The `logits` site covers the world's tokens."""
        ids = self._ids(prefixes)
        if edit:
            self.text.check_edit(edit, prefixes)
            edited = [prefixes.sequences[row] for row in edit.rows]
            ends = self._ids(PrefixSet(edited, [[at] for at in edit.lengths])).lengths
            edit = replace(edit, lengths=[end for [end] in ends])
        if site != "logits":
            return self.text.activations_of_ids(ids, site, edit)
        places = [(row, length) for row, read in enumerate(ids.lengths) for length in read]
        logits = []
        for batch in chunks(places, self.batch_size):
            hooks = self.text.edit_hooks(edit, [row for row, _ in batch])
            logits.append(_Cursor(self, [ids.sequences[r][:n] for r, n in batch], hooks).logits)
        return np.concatenate(logits)[None]

    def learn(self, task: Task, asked: Sequence[PrefixSet]) -> list[list[Array]]:
        """Learns the task through a copy of the model's LoRA adapter, or else through a new one."""
        text, base = self.text, self.text.base
        if not base.blocks:
            raise UserError(f"The blocks of {text.spec.name} cannot be read. Choose another model.")

        def features(prefixes: PrefixSet) -> Iterator[tuple[list[int], Tensor]]:
            starts = [0, *accumulate(map(len, prefixes.lengths))]
            for rows in chunks(range(len(prefixes.lengths)), _SEQUENCES_PER_PASS):
                text.heartbeat()
                part, hook = slice(rows[0], rows[-1] + 1), ActivationHook(base.blocks[-1])
                ids = self._ids(PrefixSet(prefixes.sequences[part], prefixes.lengths[part]))
                text.check_lengths(ids.sequences)
                positions = [[length - 1 for length in read] for read in ids.lengths]
                base.read(Reading(ids.sequences, positions, [hook]))
                hidden = torch.layer_norm(hook.value.float(), hook.value.shape[-1:])
                yield (
                    list(range(starts[part.start], starts[part.stop])),
                    hidden.to(head.weight.device),
                )

        width = base.network.config.get_text_config().hidden_size
        head = tasks.fresh_head(task, width).to(base.network.device)
        try:
            base.use(text.trainable_adapter(_TASK_ADAPTER), text.edit)
            return tasks.learn(base.network, features, head, task, asked)
        finally:
            base.use(None)

    def with_random_weights(self, seed: int) -> Self:
        return replace(self, text=self.text.with_random_weights(seed))

    def _examples(self, sequences: Sequence[TokenSequence]) -> list[Encoded]:
        return [Encoded(self.opening, self._pieces(sequence)) for sequence in sequences]

    def loss(self, examples: Sequence[TokenSequence]) -> float:
        return self.text.loss_on(self._examples(examples))

    def train(self, jobs: Sequence[TrainingJob], workspace: Workspace) -> list[Self]:
        def trained(job: TrainingJob) -> AdaptedModel:
            def dev_loss(candidate: AdaptedModel) -> float:
                return job.dev_loss(replace(self, text=candidate))

            return self.text.train_on(self._examples(job.examples), job, dev_loss, workspace)

        return [replace(self, text=trained(job)) for job in jobs]

    def save_trained(self, folder: Path) -> None:
        self.text.save_trained(folder)

    def with_trained(self, folder: Path) -> Self:
        return replace(self, text=self.text.with_trained(folder))


class _Cursor:
    """A cursor that caches keys and values if attention is packed, and otherwise rereads rows."""

    def __init__(
        self, model: TokensAsTextModel, rows: list[list[int]], edit: EditHooks | None = None
    ) -> None:
        self._model, self._base, self._rows, self._edit = model, model.text.base, rows, edit
        self._cache, self._packed = Cache(), True
        reading = Reading(rows, [[len(row) - 1] for row in rows], edit=edit)
        with self._inference():
            if self._stays_packed(max(map(len, rows))):
                self._score(read_packed(self._base.network, reading, self._cache))
            else:
                self._score(self._base.read(reading))

    def _stays_packed(self, longest: int) -> bool:
        """Gives up the cache for good once a row outgrows the model's sliding window."""
        if self._packed and not self._base.packs(longest):
            self._cache, self._packed = Cache(), False
        return self._packed

    def _inference(self) -> torch.inference_mode:
        """Checks the rows' lengths, attaches the adapter, and returns the inference context."""
        text, context = self._model.text, self._base.context_length
        text.heartbeat()
        if context and max(map(len, self._rows)) + max(map(len, self._model.codes)) > context:
            raise UserError(
                f"The sequences outgrow the context length of {text.spec.name}, {context:,} "
                "tokens. Lower world.length, or choose a model with more."
            )
        self._base.use(text.adapter, text.edit)
        return torch.inference_mode()

    def advance(self, rows: Array, tokens: Array) -> None:
        self._rows = [self._rows[row] for row in rows]
        if self._edit:
            self._edit = replace(self._edit, edit=self._edit.edit.of_sequences(rows.tolist()))
        feeds = [self._model.codes[token] for token in tokens]
        with self._inference():
            self._cache.keep_rows(rows.tolist())
            logits = self._logits_after(feeds, last=1)
            self._rows = [[*row, *feed] for row, feed in zip(self._rows, feeds, strict=True)]
            self._score(logits[:, 0])

    def _logits_after(self, feeds: Sequence[Tokens], last: int) -> Tensor:
        """Returns the logits at the last pieces of each feed, as `[row, position, piece]`.

        Anything that the cache holds beyond the end of a row is ignored.
        """
        starts = list(map(len, self._rows))
        if self._stays_packed(max(map(add, starts, map(len, feeds)))):
            step = Extension(feeds, starts, self._cache)
            cells = [cell for row_cells in step.cells for cell in row_cells[-last:]]
            logits = run_packed(self._base.network, step, cells)
        else:
            rows = [[*row, *feed] for row, feed in zip(self._rows, feeds, strict=True)]
            positions = [range(len(row) - last, len(row)) for row in rows]
            logits = self._base.read(Reading(rows, positions, edit=self._edit))
        return logits.unflatten(0, (len(feeds), last))

    def _score(self, logits: Tensor) -> None:
        """Scores the world's tokens from the `[row, piece]` logits at the end of each row."""
        codes, first = self._model.codes, logits[:, None].float().log_softmax(-1)
        totals = first.new_empty(len(first), len(codes))
        for stem, tokens in self._model.stems.items():
            log_probabilities = first
            if stem:
                later = self._logits_after([stem] * len(first), len(stem)).float().log_softmax(-1)
                log_probabilities = torch.cat((first, later), dim=1)
            for token in tokens:
                totals[:, token] = log_probabilities[:, range(len(codes[token])), codes[token]].sum(
                    -1
                )
        self.logits: Array = totals.cpu().numpy()
        self.probabilities: Array = totals.softmax(-1).cpu().numpy()
