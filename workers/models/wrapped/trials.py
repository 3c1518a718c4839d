"""Quick trials of a user's module: whether it can be scored at all, and how to read its layers."""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from simulators.kinds import UserError
from workers.models.wrapped.calls import (
    Layer,
    evaluating,
    first_tensor,
    logits_of,
    refuse_unless_finite,
)

_POSITIONS = 8
_ROWS = 5, 3
"""Two trials differ by two rows and one position, which tells those axes from all others."""
_LEAST_LOG_PROBABILITY = -30.0  # below which a masked token's logit would set the tolerance

Shapes = list[tuple[int, ...] | None]
"""The shape of a submodule's tensor in each of its calls."""


@dataclass(frozen=True)
class Trials:
    module: nn.Module
    vocabulary: Sequence[str | None]
    start_token: int | None
    context: int | None

    def ids(self, rows: int = _ROWS[0], shorter_by: int = 0, shift: int = 0) -> Tensor:
        """Returns rows of named tokens. With a shift of 1, each of them is another token."""
        named = torch.tensor([i for i, name in enumerate(self.vocabulary) if name is not None])
        shape = rows, min(_POSITIONS, self.context or _POSITIONS) - shorter_by
        generator = torch.Generator().manual_seed(0)
        draws = torch.randint(len(named), shape, generator=generator, device="cpu")
        ids = named[(draws + shift) % len(named)]
        if self.start_token is not None:
            ids[:, 0] = self.start_token
        return ids

    def _logits(self, ids: Tensor) -> Tensor:
        with evaluating(self.module):
            logits = logits_of(self.module, ids, len(self.vocabulary))
        refuse_unless_finite(logits)
        return logits

    def check(self) -> None:
        """Raises UserError unless each prediction depends on its own prefix alone."""
        # Token 0 exists however long the vocabulary is, so a wrong length is reported as such.
        self._logits(torch.zeros_like(self.ids()))
        ids, others = self.ids(), self.ids(shift=1)
        logits = self._logits(ids)
        if _are_probabilities(logits):
            raise UserError(
                "module: it returns probabilities, but must return logits or log probabilities. "
                "Leave out its last softmax."
            )
        if _differ(self._logits(ids), logits):
            raise UserError(
                "module: it gave different logits for the same ids. In eval mode it must draw "
                "nothing at random, and keep no state from one call to the next."
            )
        middle, mixed = len(ids) // 2, others.clone()
        mixed[middle] = ids[middle]
        if _differ(self._logits(mixed)[middle], logits[middle]):
            raise UserError(
                "module: the logits of one row depend on the other rows of the batch. It is given "
                "ids as [batch, position], so its layers may need batch_first=True."
            )
        for cut in sorted({1, ids.shape[1] // 2, ids.shape[1] - 1}):
            changed = self._logits(torch.cat((ids[:, :cut], others[:, cut:]), dim=1))
            if _differ(changed[:, :cut], logits[:, :cut]):
                raise UserError(
                    "module: it is not causal, as its logits at one position change with later "
                    "tokens. It would see the tokens that it must predict: give it a causal mask."
                )
        # Another shape may take other kernels, whose rounding differs.
        if _differ(self._logits(ids[:, :-1]), logits[:, :-1], least_share=0.01):
            raise UserError(
                "module: it is not causal, as its logits at one position change with the length "
                "of the row, and so would change with padding."
            )

    def layers(self, names: Sequence[str]) -> tuple[Layer, ...]:
        """Raises UserError for a submodule whose output has no vector for each position."""
        trials = [self._shapes(names, trial)[1] for trial in (0, 1)] if names else []
        layers = []
        for name in names:
            shapes = [outputs.get(name, []) for outputs in trials]
            if not shapes[0]:
                raise UserError(f"layers: the module's forward never calls {name}")
            if not (layer := self._layer(name, shapes)):
                raise UserError(
                    f"layers: {name} must return one vector for each row and position. For ids of "
                    f"the shape {list(self.ids().shape)} it was called {len(shapes[0])} time(s), "
                    f"and returned {list(shapes[0][0]) if shapes[0][0] else 'no tensor'}."
                )
            layers.append(layer)
        return tuple(layers)

    def head(self) -> Layer | None:
        """Returns the last submodule that maps vectors to logits, to be read at its input."""
        names = [name for name, part in self.module.named_modules() if name and _may_be_head(part)]
        (inputs, outputs), (other_inputs, _) = (self._shapes(names, trial) for trial in (0, 1))
        name = next(reversed(outputs), None)
        if name is None or (outputs[name][0] or ())[-1:] != (len(self.vocabulary),):
            return None
        return self._layer(name, [inputs[name], other_inputs[name]], reads_input=True)

    def _shapes(
        self, names: Sequence[str], trial: int
    ) -> tuple[dict[str, Shapes], dict[str, Shapes]]:
        """Returns the shapes of the submodules' inputs and outputs, in the order of their calls."""
        inputs: dict[str, Shapes] = defaultdict(list)
        outputs: dict[str, Shapes] = defaultdict(list)

        def record(name: str, _: nn.Module, given: Any, returned: Any) -> None:
            for shapes, tensor in (
                (inputs, first_tensor(given)),
                (outputs, first_tensor(returned)),
            ):
                is_vectors = tensor is not None and tensor.is_floating_point()
                shapes[name].append(
                    tuple(tensor.shape) if tensor is not None and is_vectors else None
                )

        with ExitStack() as hooks:
            for name in names:
                part = self.module.get_submodule(name)
                hooks.enter_context(part.register_forward_hook(partial(record, name)))
            self._logits(self.ids(_ROWS[trial], shorter_by=trial))
        return inputs, outputs

    def _layer(
        self, name: str, shapes: Sequence[Shapes], reads_input: bool = False
    ) -> Layer | None:
        positions = self.ids().shape[1], self.ids().shape[1] - 1
        first, second = (calls[0] if len(set(calls)) == 1 else None for calls in shapes)
        if not first or not second or len(first) != len(second):
            return None
        sizes, calls = list(zip(first, second, strict=True)), tuple(map(len, shapes))
        varying = sorted(pair for pair in sizes if pair[0] != pair[1])
        size = torch.Size(first).numel() // _ROWS[0]
        if calls == (1, 1) and varying == sorted([_ROWS, positions]):
            axes = sizes.index(_ROWS), sizes.index(positions)
            return Layer(name, size // positions[0], axes, reads_input)
        if calls == positions and varying == [_ROWS] and set(first[: sizes.index(_ROWS)]) <= {1}:
            return Layer(name, size, None, reads_input)
        return None


def _may_be_head(part: nn.Module) -> bool:
    if isinstance(part, torch.jit.ScriptModule):  # which takes no hooks
        return False
    has_weights = next(part.parameters(), None) is not None
    is_innermost = all(next(child.parameters(), None) is None for child in part.children())
    return isinstance(part, nn.Linear) or (has_weights and is_innermost)


def _are_probabilities(outputs: Tensor) -> bool:
    """A second softmax would flatten probabilities, and every score would be silently wrong."""
    tolerance = max(1e-3, 2 * torch.finfo(outputs.dtype).eps)
    return bool((outputs >= 0).all() and ((outputs.float().sum(-1) - 1).abs() < tolerance).all())


def _differ(logits: Tensor, expected: Tensor, least_share: float = 1e-4) -> bool:
    """Whether the predictions differ by more than rounding explains."""
    first, second = (
        values.float().log_softmax(-1).clamp(min=_LEAST_LOG_PROBABILITY)
        for values in (logits, expected)
    )
    spread = (second.amax(-1) - second.amin(-1)).max().item()
    share = max(least_share, 8 * torch.finfo(expected.dtype).eps)
    return bool((first - second).abs().max() > share * spread + 1e-6)
