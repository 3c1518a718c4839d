"""Gives a network's modules faster forward passes on a CPU, if a trial shows that they agree.

The modules stay those of transformers, so hooks, adapters and edits work as before. A module whose
class is not named here keeps its own forward pass.
"""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import psutil
import torch
from torch import Tensor, nn

from workers.models.hf.linear import packed_for_inference, speed_up_linear
from workers.models.inference.forward import Network, failure_of
from workers.models.inference.packing import Layout
from workers.models.kernels.blocks import after_attention, before_attention
from workers.models.kernels.layers import normalise, rotate, swiglu
from workers.models.kernels.library import Kernels, Unavailable, load_kernels
from workers.models.kernels.products import CompiledProducts, OneDnnProducts, Products

CPU_KERNELS = ("compiled", "onednn", "none")
"""The kinds of kernel, from the fastest to the plainest."""

_TITLES = {"compiled": "The compiled CPU kernels", "onednn": "oneDNN's packed weights"}
_LIKE_LLAMA = ("Llama", "Mistral", "Qwen2", "Qwen3")
_ATTENTIONS = {f"{family}Attention" for family in _LIKE_LLAMA}
_BLOCKS = {f"{family}DecoderLayer" for family in _LIKE_LLAMA}
_MLPS = {f"{family}MLP" for family in (*_LIKE_LLAMA, "Qwen3_5")}
_PROJECTIONS = ("q_proj", "k_proj", "v_proj", "o_proj", "gate_proj", "up_proj", "down_proj")
_HEAD_NORMS = ("q_norm", "k_norm")
# What each norm adds to its weight.
_NORMS = {f"{family}RMSNorm": 0 for family in _LIKE_LLAMA}
_NORMS |= {"Qwen3_5RMSNorm": 1, "Gemma2RMSNorm": 1, "Gemma3RMSNorm": 1}
# Repacking keeps two more copies of the weights, so only small models get it.
_MAX_SHARE_OF_MEMORY = 0.1

_Changes = Iterator[tuple[nn.Module, dict[str, Any]]]


def speed_up(
    network: Network, fastest: str, trial: Callable[[], Tensor], log: Callable[[str], None]
) -> str:
    """Installs the first kind of kernel, from `fastest` on, that leaves the trial's result as is.

    Returns that kind, and logs why any faster one is not used.
    """
    candidates = CPU_KERNELS[CPU_KERNELS.index(fastest) : -1]
    if network.device.type != "cpu" or not candidates:
        return "none"

    def with_and_without_gradients() -> Tensor:  # which take different paths
        with torch.inference_mode(False):
            differentiable = trial()
        return torch.stack((differentiable, trial()))

    with torch.inference_mode():
        expected = trial().expand(2, -1, -1)
    for kind in candidates:
        try:
            changes = list(_compiled(network) if kind == "compiled" else _onednn(network))
        except Unavailable as reason:
            log(f"{_TITLES[kind]} are not used, because {reason}.")
            continue
        for module, attributes in changes:
            vars(module).update(attributes)
        if not (failure := failure_of(with_and_without_gradients, expected)):
            return kind
        log(f"{_TITLES[kind]} are not used, because {failure}.")
        for module, attributes in changes:
            for name in attributes:
                del vars(module)[name]
    return "none"


def _is_small(network: Network) -> bool:
    weights = sum(tensor.nbytes for tensor in network.parameters())
    return bool(weights <= _MAX_SHARE_OF_MEMORY * psutil.virtual_memory().total)


def _linear_layers(network: Network, products: Products) -> _Changes:
    for layer in network.modules():
        if type(layer) is nn.Linear and layer.weight.dtype == network.dtype:
            yield layer, speed_up_linear(layer, products)


def _onednn(network: Network) -> _Changes:
    if not torch.backends.mkldnn.is_available() or network.dtype == torch.float16:
        raise Unavailable("torch lacks them for this processor or precision")
    if not _is_small(network):
        raise Unavailable("the copies would take too much memory")
    return _linear_layers(network, OneDnnProducts())


def _compiled(network: Network) -> _Changes:
    kernels = load_kernels(network.dtype)
    # oneDNN can use Intel's matrix units, which are several times as fast as vector code.
    has_amx = kernels.dtype == torch.bfloat16 and torch.cpu.get_capabilities().get("amx_bf16")
    if _is_small(network):
        products = OneDnnProducts() if has_amx else CompiledProducts(kernels)
        yield from _linear_layers(network, products)
    for module in network.modules():
        name = type(module).__name__
        if hasattr(module, "is_causal"):  # any attention layer, which the packed layouts ask
            yield module, {"kernels": kernels}
        if name in _ATTENTIONS:
            yield module, {"forward": partial(_attention, module, kernels)}
        elif name in _BLOCKS and not has_amx and module.mlp.config.hidden_act == "silu":
            yield module, {"forward": partial(_block, module, kernels)}
        elif name in _MLPS and module.config.hidden_act == "silu":
            yield module, {"forward": partial(_mlp, module, kernels)}
        elif name in _NORMS:
            yield module, {"forward": partial(_norm, module, kernels, _NORMS[name])}


def _norm(module: Any, kernels: Kernels, offset: int, hidden: Tensor) -> Tensor:
    weight = module.weight
    if weight.requires_grad or not kernels.accepts(hidden, weight):
        return type(module).forward(module, hidden)
    epsilon = module.eps if offset else module.variance_epsilon
    return normalise(kernels, hidden, weight, offset, epsilon)


def _mlp(module: Any, kernels: Kernels, hidden: Tensor) -> Tensor:
    return module.down_proj(swiglu(kernels, module.gate_proj(hidden), module.up_proj(hidden)))


def _attention(
    module: Any, kernels: Kernels, *arguments: Any, **options: Any
) -> tuple[Tensor, Tensor | None]:
    layout: Layout | None = options.get("layout")
    if (
        layout is None
        or not kernels.accepts(module.q_proj.weight)
        or torch.is_autocast_enabled("cpu")
    ):
        return type(module).forward(module, *arguments, **options)
    hidden, (cosines, sines) = options["hidden_states"], options["position_embeddings"]
    shape = hidden.shape[1], -1, module.head_dim
    query, key = module.q_proj(hidden).view(shape), module.k_proj(hidden).view(shape)
    if type(module).__name__ == "Qwen3Attention":
        query, key = module.q_norm(query), module.k_norm(key)
    query, key = (rotate(kernels, states, cosines[0], sines[0]) for states in (query, key))
    value = module.v_proj(hidden).view(shape)
    dropout = module.attention_dropout if module.training else 0.0
    mixed = layout.attend(module, query, key, value, module.scaling, dropout)
    return module.o_proj(mixed.reshape(1, len(mixed), -1)), None


def _block(block: Any, kernels: Kernels, hidden_states: Tensor, **options: Any) -> Tensor:
    """Computes a packed block without calling its modules, unless one of them has to be called."""
    modules = block._modules  # a module's attributes are slow to look up
    attention, mlp = modules["self_attn"], modules["mlp"]
    parts = modules | attention._modules | mlp._modules
    is_needed = (
        "layout" not in options
        or torch.is_grad_enabled()
        or block.training
        or any(part._forward_hooks or part._forward_pre_hooks for part in parts.values())
    )
    packed = [] if is_needed else [packed_for_inference(parts[name]) for name in _PROJECTIONS]
    if len(weights := [weight for weight in packed if weight]) < len(_PROJECTIONS):
        return type(block).forward(block, hidden_states, **options)

    hidden, first, second = hidden_states[0], block.input_layernorm, block.post_attention_layernorm
    query_norm, key_norm = (parts[name].weight if name in parts else None for name in _HEAD_NORMS)
    states = before_attention(
        kernels, hidden, (first.weight, query_norm, key_norm), first.variance_epsilon, weights[:3],
        [table[0] for table in options["position_embeddings"]],
    )  # fmt: skip
    mixed = options["layout"].attend(attention, *states, attention.scaling, 0.0).flatten(1)
    rest = second.weight, second.variance_epsilon, weights[3:]
    read = options["read_cells"]
    if attention.layer_idx + 1 < attention.config.num_hidden_layers or len(read) >= len(hidden):
        return after_attention(kernels, hidden, mixed.contiguous(), *rest)[None]
    # Nothing attends to the last block's output, so it is needed only where it is read.
    cells = torch.tensor(sorted(set(read)), dtype=torch.long)
    outputs = after_attention(kernels, hidden[cells], mixed[cells], *rest)
    return hidden.index_copy(0, cells, outputs)[None]
