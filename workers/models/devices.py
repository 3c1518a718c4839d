"""Chooses a device and a precision, and handles running out of memory."""

import ctypes
import gc
import json
import mmap
import os
import platform
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TypeVar

import torch

from workers.models.guest import IS_GUEST
from workers.models.memory import is_out_of_memory

In = TypeVar("In")
Out = TypeVar("Out")

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3
_MADV_PAGEOUT = 21
_PRESENT_IN_FILE = 0b1010_0000  # bits 63 and 61 of an entry in /proc/self/pagemap


def choose_device(setting: str) -> torch.device:
    if setting != "auto":
        return torch.device(setting)
    if torch.cuda.is_available():
        return torch.device("cuda")
    return torch.device("mps" if torch.backends.mps.is_available() else "cpu")


def choose_precision(setting: str, device: torch.device) -> torch.dtype:
    """Returns the dtype for a setting. `auto` is bfloat16 only where the hardware supports it.

    bfloat16 is several times faster than float32 with hardware support, and slower without.
    """
    if setting != "auto":
        dtype: torch.dtype = getattr(torch, setting)
        return dtype
    if device.type == "cuda":
        # `torch.cuda.is_bf16_supported` asks only the current GPU, which may not be this one.
        oldest = min(torch.cuda.get_device_properties(index).major for index in _gpus(device))
        native = bool(torch.version.hip) or oldest >= 8
    elif device.type == "mps":
        native = torch.backends.mps.is_macos_or_newer(14, 0)
    else:
        abilities = torch.cpu.get_capabilities()
        native = bool(abilities.get("amx_bf16") or abilities.get("avx512_bf16"))
    return torch.bfloat16 if native else torch.float32


def _gpus(device: torch.device) -> Sequence[int]:
    """Returns the indices of a CUDA device's GPUs. A bare "cuda" stands for all visible ones."""
    torch.cuda.init()  # raises with the reason if there is no GPU, or the driver is too old
    return range(torch.cuda.device_count()) if device.index is None else [device.index]


def available_gpu_gb(setting: str) -> float:
    """Returns the CUDA memory that is free or that this process holds already."""
    indices = _gpus(choose_device(setting))
    return sum(torch.cuda.mem_get_info(i)[0] + torch.cuda.memory_reserved(i) for i in indices) / 1e9


def describe(setting: str) -> str:
    """Returns JSON with the device's name, its GB (null for a CPU) and whether it has bfloat16."""
    device = choose_device(setting)
    torch.empty(1, device=device)  # raises if there is no such device
    has_bfloat16 = choose_precision("auto", device) == torch.bfloat16
    if device.type == "mps":
        return json.dumps(["mps", torch.mps.recommended_max_memory() / 1e9, has_bfloat16])
    if device.type != "cuda":
        return json.dumps(["cpu", None, has_bfloat16])
    cards = [torch.cuda.get_device_properties(index) for index in _gpus(device)]
    name = f"{len(cards)} × " * (len(cards) > 1) + cards[0].name
    return json.dumps([name, sum(card.total_memory for card in cards) / 1e9, has_bfloat16])


def provenance(device: torch.device) -> dict[str, str | int]:
    name = torch.cuda.get_device_name(device) if device.type == "cuda" else device.type
    return {"device": name, "threads": torch.get_num_threads()}


def tune_cpu() -> None:
    """Tunes torch and the allocator for CPUs.

    Call it before torch starts its threads, which inherit the floating-point mode.
    """
    if IS_GUEST.get():  # none of this can be undone
        return
    # Gradients hold many numbers below 1e-38, which a CPU multiplies very slowly.
    torch.set_flush_denormal(True)
    # oneDNN keeps a compiled kernel for each shape that it sees, and batches vary in length.
    for cache in ("LRU_CACHE_CAPACITY", "ONEDNN_PRIMITIVE_CACHE_CAPACITY"):
        os.environ.setdefault(cache, "256")
    # Otherwise glibc returns each freed tensor to the system, only to fault it in again.
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_THRESHOLD, 1 << 30)
        libc.mallopt(_M_TRIM_THRESHOLD, 1 << 30)


def page_out(tensor: torch.Tensor) -> None:
    """Tells Linux that a CPU tensor will not be read for a while. Its values stay as they are."""
    if sys.platform != "linux" or not tensor.is_contiguous():
        return
    first = -(-tensor.data_ptr() // mmap.PAGESIZE)
    pages = (tensor.data_ptr() + tensor.nbytes) // mmap.PAGESIZE - first
    if pages > 0:
        # Unmapped pages stay in the system's cache, so that the next use need not read the disk.
        advice = mmap.MADV_DONTNEED if _are_pages_of_a_file(first, pages) else _MADV_PAGEOUT
        start, size = ctypes.c_void_p(first * mmap.PAGESIZE), ctypes.c_size_t(pages * mmap.PAGESIZE)
        ctypes.CDLL(None).madvise(start, size, advice)


def _are_pages_of_a_file(first: int, count: int) -> bool:
    """Returns whether these pages are all mapped from a file, and none has a private change."""
    try:
        with Path("/proc/self/pagemap").open("rb", buffering=0) as pagemap:
            pagemap.seek(8 * first)
            flags = pagemap.read(8 * count)[7::8]  # the high byte of each page's entry
    except OSError:
        return False
    is_readable = sys.byteorder == "little" and len(flags) == count
    return is_readable and all(flag & _PRESENT_IN_FILE == _PRESENT_IN_FILE for flag in set(flags))


def release_memory() -> None:
    gc.collect()
    if torch.accelerator.is_available():
        torch.accelerator.empty_cache()


class AdaptiveBatchSize:
    """A batch size that is halved permanently whenever a batch runs out of memory."""

    def __init__(self, size: int, log: Callable[[str], None]) -> None:
        self.size = size
        self._log = log

    def attempt(self, work: Callable[[int], Out], rows: int) -> Out:
        """Calls `work` with the batch size until it fits. `rows` is the most that it could use."""
        while True:
            try:
                return work(self.size)
            except Exception as error:
                if not is_out_of_memory(error) or min(self.size, rows) == 1:
                    raise
            # Outside the handler, whose traceback holds on to the tensors.
            release_memory()
            self.size = min(self.size, rows) // 2
            self._log(f"Out of memory; continuing with batches of {self.size}")


def chunks(values: Sequence[In], size: int) -> list[Sequence[In]]:
    return [values[start : start + size] for start in range(0, len(values), size)]
