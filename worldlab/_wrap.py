"""Makes a user's own torch module a model."""

from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING

from evaluation.models.wrapped import Wrapped
from simulators.kinds import UserError
from worldlab._guest import InputError

if TYPE_CHECKING:
    from torch import nn


def wrap(
    module: "nn.Module",
    vocabulary: Sequence[str | None],
    *,
    start_token: int | None = None,
    layers: "Iterable[nn.Module] | nn.Module | None" = None,
    context: int | None = None,
    untrained: "Callable[[int], nn.Module] | None" = None,
) -> Wrapped:
    """Makes a causal torch module a model of a token world, for `evaluate` or `Model.load`.

    The module is tried on a few short rows at once, and is neither copied nor changed.

    Args:
        module: Maps ids `[batch, position]` to logits `[batch, position, vocabulary]`. It may
            return a tensor, a tuple that begins with one, or an object with `.logits`.
        vocabulary: The world's name for each of the module's ids, or None where it has none.
        start_token: The id that precedes each sequence. Without it, the first token is not scored.
        layers: The submodules whose outputs probes read.
        context: The most positions that the module can read. Longer splits are skipped.
        untrained: A function from a seed to a fresh module, for the control with random weights.
    """
    from workers.models.wrapped import wrapping  # which imports torch

    try:
        return wrapping.wrap(
            module,
            vocabulary,
            start_token=start_token,
            layers=layers,
            context=context,
            untrained=untrained,
        )
    except UserError as error:
        raise InputError(str(error)) from None
