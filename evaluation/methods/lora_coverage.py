"""Counts the attention blocks of a model that a choice of LoRA targets adapts."""

import re
from collections.abc import Iterable, Sequence

_ATTENTION_BLOCK = re.compile(r"^.*?\.\d+\.\w*(attn|attention|mixer)\w*(?=\.)")
_NOT_THE_DECODER = re.compile(r"(^|\.)(visual|vision\w*|audio\w*|mtp)\.")


def in_decoder(layer: str) -> bool:
    """Returns whether a layer belongs to the text decoder, and not to a vision or other module."""
    return not _NOT_THE_DECODER.search(layer)


def is_target(layer: str, targets: Sequence[str]) -> bool:
    """Returns whether a target names the layer or a module around it. No targets means all."""
    return not targets or any(f".{target}." in f".{layer}." for target in targets)


def describe_coverage(layers: Iterable[str], targets: Sequence[str]) -> str:
    """Returns text such as "1 of 4 attention blocks", given the names of all linear layers."""
    reached: dict[str, bool] = {}
    for layer in filter(in_decoder, layers):
        if block := _ATTENTION_BLOCK.match(layer):
            reached[block[0]] = reached.get(block[0], False) or is_target(layer, targets)
    return f"{sum(reached.values())} of {len(reached)} attention blocks"
