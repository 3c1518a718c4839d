"""Lets the recurrent layers of Qwen3.5 and Mamba take packed batches."""

from collections.abc import Callable
from functools import partial
from typing import Any

from torch import Tensor, nn

from workers.models.inference import delta_net, mamba
from workers.models.inference.packing import Extension, Tree

RECURRENT_LAYER = "linear_attention"
"""The name that transformers gives to every type of recurrent layer."""

_PackedForward = Callable[[Any, Tensor, Tree | Extension], Tensor]
_FORWARDS: dict[str, _PackedForward] = {
    "Qwen3_5GatedDeltaNet": delta_net.packed_forward,
    "Qwen3_5MoeGatedDeltaNet": delta_net.packed_forward,
    "MambaMixer": mamba.packed_forward,
}


def recurrent_mixers(network: nn.Module) -> list[nn.Module]:
    """Returns the network's recurrent modules for which there is a packed forward pass."""
    return [module for module in network.modules() if type(module).__name__ in _FORWARDS]


def accept_layouts(network: nn.Module) -> None:
    """Makes the recurrent modules follow a pass's layout. Without one they work as before."""
    mixers = recurrent_mixers(network)
    for mixer in mixers:
        vars(mixer)["forward"] = partial(_forward, mixer, mixer.forward)
    if any(type(mixer).__name__ == "MambaMixer" for mixer in mixers):
        network.register_forward_pre_hook(_pass_layout_as_mask, with_kwargs=True)


def _pass_layout_as_mask(_: nn.Module, args: Any, kwargs: dict[str, Any]) -> tuple[Any, Any]:
    """Mamba hands no keyword but the mask down to its mixers, so the layout takes its place."""
    if "layout" in kwargs:
        kwargs = kwargs | {"attention_mask": kwargs["layout"]}
    return args, kwargs


def _forward(
    mixer: nn.Module, original: Callable[..., Tensor], hidden_states: Tensor, **kwargs: Any
) -> Tensor:
    layout = kwargs.get("layout", kwargs.get("attention_mask"))
    if not isinstance(layout, Tree | Extension):
        return original(hidden_states, **kwargs)
    return _FORWARDS[type(mixer).__name__](mixer, hidden_states.squeeze(0), layout)[None]
