"""A user's own module as a predictor of one world's tokens."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import accumulate
from typing import Self

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from evaluation.activations import ActivationEdit, Site
from evaluation.protocols import Array, BeyondLimits
from simulators.extras import HasVocabulary
from simulators.kinds import Ability, UserError
from simulators.prefix_sets import PrefixSet
from simulators.token_worlds import TokenSequence
from simulators.worlds import Json
from workers.models import devices
from workers.models.inference.edits import edited_span
from workers.models.inference.padding import pad
from workers.models.scratch.base import TrainableNetwork
from workers.models.wrapped import copies, recurrence
from workers.models.wrapped.calls import (
    Layer,
    device_of,
    evaluating,
    logits_of,
    refuse_unless_finite,
)
from workers.models.wrapped.wrapping import Wrapping

_DEFAULT_WIDTH = 256
_LOGITS_PER_FEATURE = 16  # a pass holds each feature many times over, and each logit once
_MAX_NAMED = 10
_MAX_RECORDED = 200

Hookable = Layer | recurrence.Carrier


@dataclass(frozen=True)
class _Pass:
    """The results of one forward pass."""

    places: list[int]
    """The indices of the pass's prefixes in their set."""
    logits: Tensor
    """The logits over the module's vocabulary, as `[prefix, token]`."""
    layers: list[Tensor]
    """Each requested layer's activations, as `[prefix, feature]`."""


@dataclass(frozen=True)
class WrappedModel(TrainableNetwork[Wrapping, nn.Module]):
    """Predicts with `network`: the user's module, which is never changed, or a copy of it."""

    vocabulary: tuple[str, ...]
    ids: tuple[int, ...]
    """The module's id for each of the world's tokens."""
    given: int
    """How many of a sequence's first tokens are left out of the loss."""

    batch_size = 512

    @classmethod
    def open(cls, wrapping: Wrapping, world: HasVocabulary, heartbeat: Callable[[], None]) -> Self:
        names = tuple(world.vocabulary())
        ids = {name: index for index, name in enumerate(wrapping.vocabulary)}
        if missing := [name for name in names if name not in ids]:
            raise UserError(
                f"vocabulary: it lacks the world's token{'s' * (len(missing) > 1)} "
                f"{listed(missing)}. The world's tokens are {listed(names)}."
            )
        given = max(world.given_tokens, int(wrapping.start_token is None))
        return cls(wrapping, wrapping.module, heartbeat, names, tuple(ids[n] for n in names), given)

    @property
    def shortest_prefix(self) -> int:
        return int(self.spec.start_token is None)

    @property
    def context(self) -> int | None:
        return self.spec.context

    def why_unable(self, ability: Ability) -> str | None:
        if ability == Ability.HIDDEN_STATES and not self.spec.layers:
            return "the model was wrapped without layers"
        return self._why_not_tunable if ability == Ability.LEARNING else None

    @cached_property
    def _why_not_tunable(self) -> str | None:
        if not self._last_layer:
            return "the model's last layer was not found, so give wrap its layers"
        try:
            self._copy()
        except copies.NotCopyable as error:
            return str(error).removeprefix("module: ").rstrip(".")
        return None

    @property
    def _last_layer(self) -> Layer | None:
        return self.spec.head or next(reversed(self.spec.layers), None)

    @property
    def device(self) -> torch.device:
        return device_of(self.network)

    @property
    def width(self) -> int:
        return self._last_layer.width if self._last_layer else _DEFAULT_WIDTH

    @property
    def features_per_token(self) -> int:
        return max(self.width, len(self.spec.vocabulary) // _LOGITS_PER_FEATURE)

    def size(self) -> int:
        return sum(tensor.numel() for tensor in self.network.parameters())

    def provenance(self) -> dict[str, Json]:
        pairs = [f"{name} → {index}" for name, index in zip(self.vocabulary, self.ids, strict=True)]
        more = f", and {len(pairs) - _MAX_RECORDED:,} more" * (len(pairs) > _MAX_RECORDED)
        precisions = {str(p.dtype).removeprefix("torch.") for p in self.network.parameters()}
        start = self.spec.start_token
        return {
            "parameters": self._size,
            **devices.provenance(self.device),
            "precision": ", ".join(sorted(precisions)),
            "token_ids": ", ".join(pairs[:_MAX_RECORDED]) + more,
            "start_token": "none" if start is None else start,
        } | ({"context": self.context} if self.context else {})

    def reads(self) -> Json:
        ids = dict(zip(self.vocabulary, self.ids, strict=True))
        return {"token_ids": ids, "start_token": self.spec.start_token}

    def description(self) -> Json:
        return {"module": type(self.network).__name__}

    def _copy(self) -> Self:
        return replace(self, network=copies.trainable_copy(self.spec, self.network))

    def with_random_weights(self, seed: int) -> Self | None:
        fresh = copies.untrained_module(self.spec, seed)
        return None if fresh is None else replace(self, network=fresh)

    def _in_passes(
        self,
        prefixes: PrefixSet,
        layers: Sequence[Hookable] = (),
        edit: ActivationEdit | None = None,
    ) -> Iterator[_Pass]:
        """Yields the forward passes over the prefixes, in eval mode unless a copy is training."""
        lengths, starts = prefixes.lengths, [0, *accumulate(map(len, prefixes.lengths))]
        if any(read[0] < self.shortest_prefix for read in lengths):
            raise BeyondLimits("without a start_token, the model cannot read an empty prefix")
        opening = [] if self.spec.start_token is None else [self.spec.start_token]
        rows = [
            opening + [self.ids[token] for token in sequence[: read[-1]]]
            for sequence, read in zip(prefixes.sequences, lengths, strict=True)
        ]
        if self.context and (needed := max(map(len, rows), default=0)) > self.context:
            raise BeyondLimits(
                f"a sequence needs {needed:,} positions, but the context is {self.context:,}"
            )
        for group in self.passes(rows):
            ids, _ = pad([rows[index] for index in group], filler=self.ids[0], side="right")
            last = len(opening) - 1  # the position at which an empty prefix ends
            cells = [r * ids.shape[1] + last + n for r, i in enumerate(group) for n in lengths[i]]
            part = edit.of_sequences(group) if edit else None
            part = replace(part, lengths=[n + len(opening) for n in part.lengths]) if part else None
            yield _Pass(
                [place for index in group for place in range(starts[index], starts[index + 1])],
                *self._read(ids, torch.tensor(cells), layers, part),
            )

    def _read(
        self, ids: Tensor, cells: Tensor, layers: Sequence[Hookable], edit: ActivationEdit | None
    ) -> tuple[Tensor, list[Tensor]]:
        """Returns logits and activations at `cells`, which count positions over all rows."""
        outputs: dict[Hookable, list[Tensor]] = {layer: [] for layer in layers}
        edited = {self._layers_at(edit.site)[index]: index for index in edit.values} if edit else {}

        def visit(layer: Hookable, values: Tensor, first: int) -> Tensor | None:
            changed = values
            if edit and layer in edited:  # whose vectors are padded to the widest layer
                vectors = {0: edit.values[edited[layer]][:, : layer.width]}
                changed = edited_span(values, replace(edit, values=vectors), 0, first)
            if layer in outputs:
                outputs[layer].append(changed.clone())  # the module may change it in place
            return None if changed is values else changed

        with ExitStack() as stack:
            if not torch.is_grad_enabled():
                stack.enter_context(evaluating(self.network))
            for layer in dict.fromkeys((*edited, *outputs)):
                stack.enter_context(layer.hooked(self.network, len(ids), partial(visit, layer)))
            logits = logits_of(self.network, ids, len(self.spec.vocabulary))
        logits, *read = (
            values.flatten(0, 1)[cells].float()
            for values in (logits, *(torch.cat(outputs[layer], dim=1) for layer in layers))
        )
        if not torch.is_grad_enabled():  # training has a message of its own for divergence
            refuse_unless_finite(logits)
        return logits, read

    @torch.no_grad()
    def _gathered(
        self,
        prefixes: PrefixSet,
        take: Callable[[_Pass], Tensor],
        layers: Sequence[Hookable] = (),
        edit: ActivationEdit | None = None,
    ) -> Array:
        """Returns what `take` gives for each pass, whose first axis is put in the set's order."""
        values = np.empty((0, len(self.ids)), np.float32)
        for done in self._in_passes(prefixes, layers, edit):
            taken = take(done).cpu().numpy()
            if not len(values):
                values = np.empty((sum(map(len, prefixes.lengths)), *taken.shape[1:]), np.float32)
            values[done.places] = taken
        return values

    def _world_logits(self, done: _Pass) -> Tensor:
        logits = done.logits[:, list(self.ids)]
        if not logits.amax(-1).isfinite().all():
            raise UserError("module: it gives no probability to any of the world's tokens")
        return logits

    def probabilities_after(self, prefixes: PrefixSet) -> Array:
        return self._gathered(prefixes, lambda done: self._world_logits(done).softmax(-1))

    def _before_each_token(
        self, sequences: Sequence[TokenSequence], compute: Callable[[PrefixSet], Array]
    ) -> list[Array]:
        """Returns the values before each token. The first is NaN if there is no start token."""
        values = compute(_before_tokens(sequences, self.shortest_prefix))
        results, start = [], 0
        for sequence in sequences:
            results.append(np.full((len(sequence), *values.shape[1:]), np.nan, np.float32))
            count = max(len(sequence) - self.shortest_prefix, 0)
            results[-1][self.shortest_prefix :] = values[start : start + count]
            start += count
        return results

    def predict(self, sequences: Sequence[TokenSequence]) -> list[Array]:
        return self._before_each_token(sequences, self.probabilities_after)

    def removed_probabilities(self, sequences: Sequence[TokenSequence]) -> list[Array]:
        def removed(done: _Pass) -> Tensor:
            probabilities = done.logits.softmax(-1)
            probabilities[:, list(self.ids)] = 0
            return probabilities.sum(-1, keepdim=True)

        by_sequence = self._before_each_token(sequences, lambda part: self._gathered(part, removed))
        return [values[:, 0] for values in by_sequence]

    def follow(self, prefixes: Sequence[TokenSequence]) -> "_Cursor":
        return _Cursor(self, list(prefixes))

    def activations(
        self, prefixes: PrefixSet, site: Site = "residual", edit: ActivationEdit | None = None
    ) -> Array:
        """Returns `[layer, prefix, feature]` activations, padding narrower layers with zeros."""
        if "neurons" in (site, edit and edit.site):
            raise UserError("A wrapped module has no site neurons. Use the site residual.")
        if not self.spec.layers and (edit or site != "logits"):
            raise BeyondLimits("the model was wrapped without layers")
        if edit:
            self._check_edit(edit, prefixes)
        if site == "logits":
            return self._gathered(prefixes, self._world_logits, (), edit)[None]
        layers = self._layers_at(site)
        width = max(layer.width for layer in layers)

        def stacked(done: _Pass) -> Tensor:
            padded = [F.pad(values.cpu(), (0, width - values.shape[1])) for values in done.layers]
            return torch.stack(padded, dim=1)

        return self._gathered(prefixes, stacked, layers, edit).swapaxes(0, 1)

    def _layers_at(self, site: Site) -> Sequence[Hookable]:
        return self._carriers if site == "state" else self.spec.layers

    @cached_property
    def _carriers(self) -> list[Hookable]:
        return recurrence.carriers(self.spec.trials(self.network), self.spec.layers)

    def _check_edit(self, edit: ActivationEdit, prefixes: PrefixSet) -> None:
        edit.check(prefixes.lengths, len(self.spec.layers))
        places = zip(edit.rows, edit.lengths, strict=True)
        if edit.site == "state" or all(prefixes.lengths[row][-1] == at for row, at in places):
            return
        for index in edit.values:
            if recurrence.is_recurrent(self.network, self.spec.layers[index]):
                raise BeyondLimits(
                    f"the layer {self._carriers[index].name} is recurrent, and an edit of its "
                    "output does not reach the state that it carries. Use the site state"
                )

    def features(self, prefixes: PrefixSet) -> Iterator[tuple[list[int], Tensor]]:
        if not (layer := self._last_layer):
            raise BeyondLimits(str(self._why_not_tunable))
        for done in self._in_passes(prefixes, [layer]):
            hidden = done.layers[0].to(self.device)
            # A head's input is ready to be read, but a residual stream has yet to be normalised.
            yield done.places, hidden if layer.reads_input else F.layer_norm(hidden, [layer.width])

    def count_targets(self, sequences: Sequence[TokenSequence]) -> int:
        return max(1, sum(max(len(sequence) - self.given, 0) for sequence in sequences))

    def summed_loss(self, sequences: Sequence[TokenSequence], noise: float = 0) -> Tensor:
        """The loss is over the module's whole vocabulary, as in its owner's own training."""
        targets = [self.ids[token] for sequence in sequences for token in sequence[self.given :]]
        total = torch.zeros((), requires_grad=True)
        for done in self._in_passes(_before_tokens(sequences, self.given)):
            wanted = torch.tensor([targets[p] for p in done.places], device=done.logits.device)
            total = total + F.cross_entropy(done.logits, wanted, reduction="sum").cpu()
        return total


def listed(names: Sequence[str]) -> str:
    more = f" and {len(names) - _MAX_NAMED:,} more" * (len(names) > _MAX_NAMED)
    return ", ".join(map(repr, names[:_MAX_NAMED])) + more


def _before_tokens(sequences: Sequence[TokenSequence], shortest: int) -> PrefixSet:
    """Returns every prefix of at least this length that a token follows."""
    kept = [sequence for sequence in sequences if len(sequence) > shortest]
    return PrefixSet(kept, [range(shortest, len(sequence)) for sequence in kept])


class _Cursor:
    """A cursor that rereads its rows at each step, because an arbitrary module has no cache."""

    def __init__(self, model: WrappedModel, rows: list[TokenSequence]) -> None:
        self._model = model
        self._read(rows)

    def advance(self, rows: Array, tokens: Array) -> None:
        moves = zip(rows.tolist(), tokens.tolist(), strict=True)
        self._read([(*self._rows[row], token) for row, token in moves])

    def _read(self, rows: list[TokenSequence]) -> None:
        self._rows = rows
        self.probabilities: Array = self._model.probabilities_after(PrefixSet.whole(rows))
