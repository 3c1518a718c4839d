"""Recognises a lack of memory and a broken GPU. It imports no torch, so any process can use it."""

import gc
import sys
from typing import Any

# The allocators of CUDA, cuBLAS, cuDNN, MPS and the CPU all raise RuntimeError or a subclass, each
# in its own words.
_PHRASES = (
    "out of memory",
    "can't allocate memory",
    "not enough memory",
    "invalid buffer size",
    "_status_alloc_failed",
)


def is_out_of_memory(error: BaseException) -> bool:
    return isinstance(error, MemoryError) or (
        isinstance(error, RuntimeError) and any(phrase in str(error).lower() for phrase in _PHRASES)
    )


def gpu_is_broken() -> bool:
    """Returns whether an earlier error, such as a device-side assert, has disabled CUDA.

    Such an error lasts until the process ends. It surfaces in many different words, so this asks
    the GPU instead of reading a message.
    """
    torch: Any = sys.modules.get("torch")
    if not (torch and torch.cuda.is_initialized()):
        return False
    try:
        for index in range(torch.cuda.device_count()):
            if torch.cuda.memory_reserved(index):  # asking an unused GPU would take its memory
                torch.cuda.synchronize(index)
    except RuntimeError:
        return True
    return False


def release_gpu_memory() -> None:
    """Hands back the GPU memory that torch holds but no tensor uses."""
    torch: Any = sys.modules.get("torch")
    if torch and torch.accelerator.is_available():
        gc.collect()
        torch.accelerator.empty_cache()
