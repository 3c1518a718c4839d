"""One forward pass over a batch, with logits computed only where they are read.

A cell is the index of a token in the flattened input of a forward pass.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from evaluation.activations import ActivationEdit
from workers.models.inference.edits import edited
from workers.models.inference.hybrids import RECURRENT_LAYER, accept_layouts, recurrent_mixers
from workers.models.inference.packing import PACKED_ATTENTION, Cache, Indices, Layout, Tree
from workers.models.inference.padding import Tokens, pad
from workers.models.memory import is_out_of_memory

Network = Any
"""A transformers causal language model."""


@dataclass
class ActivationHook:
    """Collects a module's input or output at the positions that are read."""

    module: nn.Module
    reads_input: bool = False
    value: Tensor = field(init=False)
    """The activations of the last pass, as `[read position, feature]`."""


@dataclass(frozen=True)
class EditHooks:
    """Applies an edit, whose lengths count token ids, through a hook on each layer's module."""

    edit: ActivationEdit
    modules: Sequence[nn.Module]

    @property
    def positions(self) -> list[int]:
        """The first edited position of each sequence."""
        places = sorted(zip(self.edit.rows, self.edit.lengths, strict=True), reverse=True)
        return [length - 1 for _, length in sorted(dict(places).items())]

    @contextmanager
    def attached(self, cells: Sequence[int]) -> Iterator[None]:
        """Applies the edit inside the block. `cells` gives each edited position."""

        def change(layer: int, _: object, *arguments: Any) -> Any:
            given = arguments[-1]  # the module's inputs in a pre-hook, or else its output
            if isinstance(given, tuple):
                return change(layer, None, given[0]), *given[1:]
            return edited(given, cells, self.edit.values[layer], self.edit.replaces)

        with ExitStack() as hooks:
            for layer in self.edit.values:
                module, hook = self.modules[layer], partial(change, layer)
                if self.edit.site == "neurons":
                    hooks.enter_context(module.register_forward_pre_hook(hook))
                else:
                    hooks.enter_context(module.register_forward_hook(hook))
            yield


@dataclass(frozen=True)
class Reading:
    """A request for a forward pass: a batch of sequences, and the positions to read in each."""

    sequences: Sequence[Tokens]
    positions: Sequence[Sequence[int]]
    hooks: Sequence[ActivationHook] = ()
    edit: EditHooks | None = None


def run_packed(
    network: Network, layout: Layout, cells: Sequence[int], hooks: Sequence[ActivationHook] = ()
) -> Tensor:
    """Returns the logits at the given packed tokens, as `[cell, token]`."""
    device = network.device
    with _reading_only(network, cells, hooks):
        logits: Tensor = network(
            input_ids=torch.tensor([layout.tokens], device=device),
            position_ids=torch.tensor([layout.positions], device=device),
            # Given a mask of four dimensions, transformers builds none; the layout has its own.
            attention_mask=torch.ones((1, 1, 1, 1), dtype=torch.bool, device=device),
            use_cache=False,
            layout=layout,
            read_cells=cells,
        ).logits
    return logits.squeeze(0)


def read_packed(network: Network, reading: Reading, cache: Cache | None = None) -> Tensor:
    """Returns logits as `[read position, token]`, and fills any cache for later tokens."""
    edit = reading.edit
    tree = Tree(reading.sequences, cache, edit.positions if edit else ())
    rows = zip(tree.cells, reading.positions, strict=True)
    read = [cells[at] for cells, positions in rows for at in positions]
    with _editing(edit, tree.cells):
        return run_packed(network, tree, read, reading.hooks)


def read_padded(network: Network, reading: Reading) -> Tensor:
    """Returns logits as `[read position, token]`, for any architecture.

    Padding goes on the right, where a causal model cannot see it.
    """
    ids, mask = pad(reading.sequences, filler=0, side="right")
    cells = [range(start, start + ids.shape[1]) for start in range(0, ids.numel(), ids.shape[1])]
    read = [cells[row][at] for row, positions in enumerate(reading.positions) for at in positions]
    with _editing(reading.edit, cells), _reading_only(network, read, reading.hooks):
        logits: Tensor = network(
            input_ids=ids.to(network.device),
            attention_mask=mask.to(network.device),
            use_cache=False,
        ).logits
    return logits.squeeze(0)


def _editing(
    edit: EditHooks | None, cells: Sequence[Sequence[int]]
) -> AbstractContextManager[None]:
    """Returns a context that applies the edit, if any. `cells` is `[sequence, position]`."""
    if edit is None:
        return nullcontext()
    places = zip(edit.edit.rows, edit.edit.lengths, strict=True)
    return edit.attached([cells[row][length - 1] for row, length in places])


@contextmanager
def _reading_only(
    network: Network, cells: Sequence[int], hooks: Sequence[ActivationHook]
) -> Iterator[None]:
    """Restricts the output head and the hooks to these cells, inside the block.

    The cells are selected before the head, so any scaling that a model does to its logits still
    applies.
    """

    indices = Indices(cells)

    def select(hidden: Tensor) -> Tensor:
        return hidden.flatten(0, -2).index_select(0, indices.beside(hidden))

    def collect(hook: ActivationHook, _: object, inputs: Any, outputs: Any) -> None:
        values = inputs if hook.reads_input else outputs
        # Gradient checkpointing replays a block without this hook, so it must not record the hook.
        with torch.autograd.graph.saved_tensors_hooks(lambda saved: saved, lambda saved: saved):
            hook.value = select(values[0] if isinstance(values, tuple) else values)

    with ExitStack() as stack:
        head = network.get_output_embeddings()
        stack.enter_context(head.register_forward_pre_hook(lambda _, given: select(given[0])[None]))
        for hook in hooks:
            stack.enter_context(hook.module.register_forward_hook(partial(collect, hook)))
        yield


def attention_window(network: Network) -> int | None:
    """Returns how many tokens a sliding-window layer sees, or None if no layer has a window."""
    config = network.config.get_text_config()
    slides = "sliding_attention" in (getattr(config, "layer_types", None) or ["sliding_attention"])
    return (getattr(config, "sliding_window", None) or None) if slides else None


def try_packing(network: Network, sample: Tokens) -> str | None:
    """Switches on packed attention if a trial matches the plain path, or else returns why not.

    Packed attention has no window, so it is right only for sequences within `attention_window`.
    """
    config = network.config.get_text_config()
    layer_types = list(getattr(config, "layer_types", None) or ())
    rope = getattr(config, "rope_parameters", None) or {}
    rope_types = {p.get("rope_type") for p in (rope, *rope.values()) if isinstance(p, dict)}
    if others := set(layer_types) - {"full_attention", "sliding_attention", RECURRENT_LAYER}:
        return f"it has layers of the type {', '.join(sorted(others))}"
    mixers = recurrent_mixers(network)
    if layer_types.count(RECURRENT_LAYER) != len(mixers):
        return "its recurrent layers are not those of Qwen3.5 or Mamba"
    attends = set(layer_types) != {RECURRENT_LAYER}
    # Qwen3.5 does not declare it, but its attention can be replaced like any other.
    is_replaceable = network._supports_attention_backend or mixers
    if attends and not (is_replaceable and config._attn_implementation == "sdpa"):
        return "transformers does not let its attention be replaced"
    if rope_types & {"dynamic", "longrope"}:
        return "its rotary embeddings depend on the longest sequence of a batch"
    trial = trial_reading(sample)
    with torch.inference_mode():
        expected = read_padded(network, trial)
    accept_layouts(network)
    if attends:
        network.set_attn_implementation(PACKED_ATTENTION)
    failure = failure_of(lambda: read_packed(network, trial), expected)
    if failure and attends:
        network.set_attn_implementation("sdpa")
    return failure


def trial_reading(sample: Tokens) -> Reading:
    """Returns two sequences that begin alike, made from a sample of at least 12 tokens."""
    return Reading([sample[:9], [*sample[:4], *sample[9:12]]], [[8], [5, 6]])


def failure_of(fast_path: Callable[[], Tensor], expected: Tensor) -> str | None:
    """Returns how a trial of a fast path failed, or None if it gave the expected values.

    A lack of memory or a fault of the device says nothing about the path, so it is raised.
    """
    try:
        with torch.inference_mode():
            return None if agree(fast_path(), expected) else "a trial gave other numbers"
    except (RuntimeError, TypeError, ValueError, IndexError, AttributeError) as error:
        if is_out_of_memory(error) or isinstance(error, torch.AcceleratorError):
            raise
        first_line = str(error).partition("\n")[0][:200]
        return f"a trial raised {type(error).__name__}: {first_line}"


def agree(logits: Tensor, expected: Tensor) -> bool:
    """Returns whether the logits differ by no more than rounding in their precision explains."""
    allowed = max(1e-4, 8 * torch.finfo(expected.dtype).eps)
    return bool((logits - expected).float().norm() <= allowed * expected.float().norm())
