"""Copies of a user's module: one to train, and one with random weights."""

import copy

import torch
from torch import Tensor, nn

from simulators.kinds import UserError
from workers.models.memory import is_out_of_memory
from workers.models.wrapped.calls import device_of, evaluating, logits_of
from workers.models.wrapped.wrapping import Wrapping, uncompiled


class NotCopyable(UserError):
    def __init__(self, reason: str) -> None:
        super().__init__(
            f"module: training needs a copy of it, but {reason}. Give wrap the argument "
            "`untrained`, so that a fresh module can take its weights."
        )


def untrained_module(wrapping: Wrapping, seed: int) -> nn.Module | None:
    if wrapping.untrained is None:
        return None
    torch.manual_seed(seed)  # so that a function that ignores its seed is repeatable too
    fresh: object = wrapping.untrained(seed)
    if not isinstance(fresh, nn.Module):
        raise UserError(f"untrained: it must return a torch.nn.Module, not {fresh!r:.60}")
    fresh, original = uncompiled(fresh), wrapping.module
    if set(map(id, fresh.parameters())) & set(map(id, original.parameters())):
        raise UserError("untrained: it must return a fresh module, but this one shares weights")
    if _shapes(fresh) != _shapes(original):
        raise UserError("untrained: its module must have the same parameters as the wrapped one")
    device = device_of(original)
    return fresh if device_of(fresh) == device else fresh.to(device)


def _shapes(module: nn.Module) -> dict[str, torch.Size]:
    return {name: tensor.shape for name, tensor in module.named_parameters()}


def trainable_copy(wrapping: Wrapping, module: nn.Module) -> nn.Module:
    """Returns a copy to train, in float32 if the module is in half precision.

    Frozen parameters stay frozen, unless all of them are.
    """
    try:
        copied = _deep_copy(wrapping, module)
    except NotCopyable:
        if (fresh := untrained_module(wrapping, 0)) is None:
            raise
        fresh.load_state_dict(module.state_dict())
        copied = fresh
    floats = [tensor for tensor in copied.parameters() if tensor.is_floating_point()]
    if not any(tensor.requires_grad for tensor in floats):
        for tensor in floats:
            tensor.requires_grad_(True)
    for part in copied.modules():
        if isinstance(part, nn.RNNBase):  # cuDNN wants a layer's weights in one block again
            part.flatten_parameters()
    is_half = any(tensor.element_size() < 4 for tensor in floats)
    return copied.float() if is_half else copied


def _deep_copy(wrapping: Wrapping, module: nn.Module) -> nn.Module:
    # torch refuses to copy a tensor that has a history, such as an activation kept for inspection.
    results = {
        id(value): value.detach().clone()
        for part in module.modules()
        for value in (*vars(part).values(), *part.buffers(recurse=False))
        if isinstance(value, Tensor) and not value.is_leaf
    }
    try:
        copied = copy.deepcopy(module, results)
    except Exception as error:
        if is_out_of_memory(error):
            raise
        raise NotCopyable(f"copy.deepcopy said: {str(error)[:200].rstrip('.')}") from error
    if _calls_original(wrapping, copied, module):
        raise NotCopyable("a copy still calls the original's layers, as through a lambda")
    return copied


def _calls_original(wrapping: Wrapping, copied: nn.Module, original: nn.Module) -> bool:
    """Returns whether the copy still calls the original's layers, as through a closure."""
    parts, called = set(map(id, original.modules())), set[int]()
    watching = nn.modules.module.register_module_forward_pre_hook(
        lambda part, _: called.add(id(part))
    )
    with watching, evaluating(original), evaluating(copied):
        logits_of(copied, wrapping.trials(copied).ids(), len(wrapping.vocabulary))
    return bool(parts & called)
