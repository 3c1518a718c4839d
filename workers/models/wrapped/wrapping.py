"""Checks the arguments of `worldlab.wrap`, and holds them."""

import hashlib
import json
import operator
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Set
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from evaluation.models.wrapped import Wrapped
from simulators.kinds import UserError
from workers.models.wrapped.calls import Layer
from workers.models.wrapped.trials import Trials


@dataclass(frozen=True, eq=False)
class Wrapping:
    module: nn.Module
    vocabulary: tuple[str | None, ...]
    start_token: int | None
    layers: tuple[Layer, ...]
    head: Layer | None
    context: int | None
    untrained: Callable[[int], nn.Module] | None

    def trials(self, module: nn.Module) -> Trials:
        return Trials(module, self.vocabulary, self.start_token, self.context)

    def digest(self) -> str:
        names = [layer.name for layer in self.layers]
        reading = [self.vocabulary, self.start_token, names, self.context]
        hashed = hashlib.sha256(json.dumps([type(self.module).__name__, *reading]).encode())
        for name, tensor in self.module.state_dict().items():
            if isinstance(tensor, Tensor):
                hashed.update(f"{name} {tensor.dtype} {list(tensor.shape)}".encode())
                values = tensor.detach().cpu().to_dense().contiguous().reshape(-1)
                hashed.update(values.view(torch.uint8).numpy().data)
        return hashed.hexdigest()[:16]


def wrap(module: Any, vocabulary: Any, **options: Any) -> Wrapped:
    held = checked(module, vocabulary, **options)
    return Wrapped.holding(
        held,
        name=type(held.module).__name__,
        start_token=held.start_token,
        layers=tuple(layer.name for layer in held.layers),
        context=held.context,
        untrained=held.untrained is not None,
    )


def checked(
    module: Any,
    vocabulary: Any,
    *,
    start_token: Any = None,
    layers: Any = None,
    context: Any = None,
    untrained: Any = None,
) -> Wrapping:
    """Raises UserError, naming the argument, unless the module passes a quick trial."""
    if not isinstance(module, nn.Module):
        raise UserError(f"module: must be a torch.nn.Module, not {module!r:.60}")
    if isinstance(untrained, nn.Module) or not (untrained is None or callable(untrained)):
        raise UserError("untrained: must be a function from a seed to a fresh module")
    module, names = uncompiled(module), _vocabulary(vocabulary)
    start, positions = _start_token(start_token, module, names), _context(context, module)
    layer_names = _layer_names(layers, module)
    trials = Trials(module, names, start, positions)
    with torch.random.fork_rng(devices=[]):  # a module that draws at random is refused, harmlessly
        trials.check()
        return Wrapping(
            module, names, start, trials.layers(layer_names), trials.head(), positions, untrained
        )


def uncompiled(module: nn.Module) -> nn.Module:
    """Returns the module as it was before any `torch.compile`.

    A compiled module would ignore new hooks, and be compiled again for each shape.
    """
    return getattr(module, "_orig_mod", module)


def _vocabulary(vocabulary: Any) -> tuple[str | None, ...]:
    if isinstance(vocabulary, str | Mapping | Set) or not isinstance(vocabulary, Iterable):
        raise UserError(
            "vocabulary: must be a list of names in the order of the module's token ids, not a "
            f"{type(vocabulary).__name__}"
        )
    names = tuple(vocabulary)
    for index, name in enumerate(names):
        if not isinstance(name, str | None):
            raise UserError(
                f"vocabulary: entry {index} is {name!r:.40}, but must be None or a token's name "
                "as a string"
            )
    counts = Counter(name for name in names if name is not None)
    if not counts:
        raise UserError("vocabulary: it names no token")
    name, times = counts.most_common(1)[0]
    if times > 1:
        raise UserError(
            f"vocabulary: {name!r:.40} occurs {times} times. Name each of the world's tokens once, "
            "and write None for the others."
        )
    return tuple(name and str(name) for name in names)


def _whole_number(value: Any) -> int | None:
    try:
        return None if isinstance(value, bool) else operator.index(value)
    except TypeError:
        return None


def _start_token(value: Any, module: nn.Module, names: tuple[str | None, ...]) -> int | None:
    if value is None:
        return None
    # A module may read one token more than it predicts, as the lab's own networks do.
    sizes = {part.num_embeddings for part in module.modules() if isinstance(part, nn.Embedding)}
    tokens, token = len(names) + (len(names) + 1 in sizes), _whole_number(value)
    if token is None or not 0 <= token < tokens:
        raise UserError(
            f"start_token: must be the id of one of the vocabulary's tokens, from 0 to "
            f"{tokens - 1}, not {value!r:.40}"
        )
    return token


def _context(value: Any, module: nn.Module) -> int | None:
    if value is None:  # as transformers and TransformerLens state it
        stated = (
            getattr(getattr(module, settings, None), name, None)
            for settings, name in (("config", "max_position_embeddings"), ("cfg", "n_ctx"))
        )
        return next((size for size in stated if isinstance(size, int) and size > 1), None)
    if (positions := _whole_number(value)) is None or positions < 2:
        raise UserError(f"context: must be a whole number of at least 2, not {value!r:.40}")
    return positions


def _layer_names(layers: Any, module: nn.Module) -> list[str]:
    """Layers are kept by name, by which they are found in a copy of the module too."""
    if layers is None:
        return []
    if isinstance(layers, Mapping | nn.ModuleDict):
        layers = layers.values()
    elif isinstance(layers, str) or not isinstance(layers, Iterable):
        layers = [layers]
    known = {id(part): name for name, part in module.named_modules()}
    names = []
    for index, layer in enumerate(layers):
        if not isinstance(layer, nn.Module):
            raise UserError(
                f"layers: entry {index} is {layer!r:.40}, but must be a submodule itself, as in "
                "layers=net.blocks"
            )
        if id(layer) not in known:
            raise UserError(
                f"layers: entry {index}, a {type(layer).__name__}, is not part of the module"
            )
        if known[id(layer)] in names:
            raise UserError(f"layers: {known[id(layer)]} is listed twice")
        names.append(known[id(layer)])
    return names
