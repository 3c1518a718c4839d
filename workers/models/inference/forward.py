"""One forward pass over a batch, with logits computed only where they are read."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from workers.models.inference.packing import PACKED_ATTENTION, Layout, Tree
from workers.models.inference.padding import Tokens, pad

Network = Any
"""A transformers causal language model."""


@dataclass
class ActivationHook:
    """Collects a module's input or output at the positions that are read."""

    module: nn.Module
    reads_input: bool = False
    value: Tensor = field(init=False)


@dataclass(frozen=True)
class Reading:
    """Where to read a batch of sequences: a list of positions for each."""

    sequences: Sequence[Tokens]
    positions: Sequence[Sequence[int]]
    taps: Sequence[ActivationHook] = ()


def run_packed(
    network: Network, layout: Layout, cells: Sequence[int], taps: Sequence[ActivationHook] = ()
) -> Tensor:
    """Logits at the given packed tokens."""
    device = network.device
    with _reads(network, cells, taps):
        logits: Tensor = network(
            input_ids=torch.tensor([layout.tokens], device=device),
            position_ids=torch.tensor([layout.positions], device=device),
            # Given a mask of four dimensions, transformers builds none; the layout has its own.
            attention_mask=torch.ones((1, 1, 1, 1), dtype=torch.bool, device=device),
            use_cache=False,
            layout=layout,
        ).logits
    return logits.squeeze(0)


def read_packed(network: Network, reading: Reading) -> Tensor:
    tree = Tree(reading.sequences)
    rows = zip(tree.cells, reading.positions, strict=True)
    read = [cells[at] for cells, positions in rows for at in positions]
    return run_packed(network, tree, read, reading.taps)


def read_padded(network: Network, reading: Reading) -> Tensor:
    """The path for any architecture. Padding goes on the right, where nothing causal sees it."""
    ids, mask = pad(reading.sequences, filler=0, side="right")
    width = ids.shape[1]
    cells = [
        row * width + at for row, positions in enumerate(reading.positions) for at in positions
    ]
    with _reads(network, cells, reading.taps):
        logits: Tensor = network(
            input_ids=ids.to(network.device),
            attention_mask=mask.to(network.device),
            use_cache=False,
        ).logits
    return logits.squeeze(0)


@contextmanager
def _reads(
    network: Network, cells: Sequence[int], taps: Sequence[ActivationHook]
) -> Iterator[None]:
    """Selects on the way into the head, so that what a model does to its logits still happens."""

    def select(hidden: Tensor) -> Tensor:
        return hidden.flatten(0, -2).index_select(0, torch.tensor(cells, device=hidden.device))

    def collect(tap: ActivationHook, _: object, inputs: Any, outputs: Any) -> None:
        found = inputs if tap.reads_input else outputs
        # Gradient checkpointing replays a block without this hook, so it must not see it work.
        with torch.autograd.graph.saved_tensors_hooks(lambda saved: saved, lambda saved: saved):
            tap.value = select(found[0] if isinstance(found, tuple) else found)

    with ExitStack() as hooks:
        head = network.get_output_embeddings()
        hooks.enter_context(head.register_forward_pre_hook(lambda _, given: select(given[0])[None]))
        for tap in taps:
            hooks.enter_context(tap.module.register_forward_hook(partial(collect, tap)))
        yield


def try_packing(network: Network, sample: Tokens) -> bool:
    """Switches on packed attention if the model is plain attention and passes a trial."""
    config = network.config.get_text_config()
    layer_types = getattr(config, "layer_types", None)
    windowed = layer_types is None and getattr(config, "sliding_window", None)
    rope = (getattr(config, "rope_parameters", None) or {}).get("rope_type")
    if (
        config._attn_implementation != "sdpa"
        or not network._supports_attention_backend
        or set(layer_types or ()) - {"full_attention"}
        or windowed
        or rope in ("dynamic", "longrope")  # these depend on the longest sequence of the batch
    ):
        return False
    trial = Reading([sample[:9], [*sample[:4], *sample[9:12]]], [[8], [5, 6]])
    with torch.inference_mode():
        expected = read_padded(network, trial)
        network.set_attn_implementation(PACKED_ATTENTION)
        try:
            works = agree(read_packed(network, trial), expected)
        except (RuntimeError, TypeError, ValueError, IndexError):
            works = False
    if not works:
        network.set_attn_implementation("sdpa")
    return works


def agree(logits: Tensor, expected: Tensor) -> bool:
    """Whether logits differ by no more than rounding in their precision explains."""
    allowed = max(1e-4, 8 * torch.finfo(expected.dtype).eps)
    return bool((logits - expected).float().norm() <= allowed * expected.float().norm())
