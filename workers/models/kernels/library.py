"""Compiles the C kernels for this processor, keeps the result in the user's cache, and loads it."""

import ctypes
import hashlib
import os
import platform
import shutil
import stat
import subprocess
import sys
import tempfile
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Self

import torch
from torch import Tensor

_SOURCES = Path(__file__).parent
_FLAGS = ("-O2", "-ftree-vectorize", "-fno-math-errno", "-fopenmp", "-shared", "-fPIC")
# torch's names for the instruction sets. They are passed one by one and not as -march=native, so
# that they are part of the file's name: the nodes of a cluster may share a cache.
_AVX2 = {"avx2": "-mavx2", "fma3": "-mfma"}
_AVX512 = _AVX2 | {f"avx512_{part}": f"-mavx512{part}" for part in ("f", "bw", "vl", "dq")}
_INSTRUCTION_SETS = {
    torch.float32: (_AVX512, _AVX2),
    torch.bfloat16: (_AVX512 | {"avx512_bf16": "-mavx512bf16"},),
}
_COMPILE_SECONDS = 120
_OTHERS_MAY_WRITE = stat.S_IWGRP | stat.S_IWOTH


class Unavailable(Exception):
    """Raised if the kernels cannot be used here. The message completes "because ..."."""


class Kernels:
    """The library for one precision."""

    def __init__(self, path: Path, dtype: torch.dtype) -> None:
        self._library, self.dtype = ctypes.CDLL(str(path)), dtype
        self.panel_width: int = self._library.panel_width()

    def __deepcopy__(self, _: object) -> Self:
        return self

    def accepts(self, *tensors: Tensor) -> bool:
        return all(tensor.dtype == self.dtype and tensor.is_cpu for tensor in tensors)

    def call(self, name: str, *arguments: Tensor | float | None) -> None:
        """Calls a C function on torch's threads. The caller must check shapes and strides."""
        function = getattr(self._library, name)
        if function.argtypes is None:  # on x86-64, a long is passed just as a pointer is
            kinds = (ctypes.c_double if type(a) is float else ctypes.c_void_p for a in arguments)
            function.argtypes = [ctypes.c_long, *kinds]
        values = [a.data_ptr() if isinstance(a, Tensor) else a for a in arguments]
        function(torch.get_num_threads(), *values)


def load_kernels(dtype: torch.dtype) -> Kernels:
    """Returns the kernels for this precision, or raises Unavailable."""
    if (sys.platform, platform.machine()) != ("linux", "x86_64"):
        raise Unavailable("they need Linux on x86-64")
    abilities = torch.cpu.get_capabilities()
    for instructions in _INSTRUCTION_SETS.get(dtype, ()):
        if all(map(abilities.get, instructions)):
            return _load(dtype, tuple(instructions.values()))
    raise Unavailable(f"they have no {str(dtype).removeprefix('torch.')} code for this processor")


@cache
def _load(dtype: torch.dtype, instructions: tuple[str, ...]) -> Kernels:
    flags = [*_FLAGS, *instructions, *["-DBFLOAT16"] * (dtype == torch.bfloat16)]
    sources = b"".join(path.read_bytes() for path in sorted(_SOURCES.glob("*.[ch]")))
    digest = hashlib.sha256(repr((flags, platform.libc_ver())).encode() + sources).hexdigest()
    name = f"kernels-{digest[:24]}.so"
    # The cache may be read-only, damaged or not the user's own, and there may be no home folder.
    with suppress(OSError, RuntimeError):
        return Kernels(_cached(flags, name), dtype)
    try:
        # On NFS, a library that is loaded leaves a file behind when it is deleted.
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
            return Kernels(_compile(flags, Path(scratch, name)), dtype)
    except OSError as error:
        raise Unavailable(f"they could not be loaded: {error}") from None


def _cached(flags: list[str], name: str) -> Path:
    """Returns the library in the user's cache, where it is first compiled if need be."""
    folder = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "worldlab"
    folder.mkdir(0o700, parents=True, exist_ok=True)
    _refuse_shared(folder)
    if not (library := folder / name).exists():
        # Renamed when it is whole, because several workers may compile it at once.
        with tempfile.TemporaryDirectory(dir=folder) as scratch:
            _compile(flags, Path(scratch, name)).replace(library)
    _refuse_shared(library)
    return library


def _refuse_shared(path: Path) -> None:
    """Loading a library runs it, and on clusters the cache is often in a folder such as /tmp."""
    for status in (path.lstat(), path.stat()):
        is_writable = not stat.S_ISLNK(status.st_mode) and status.st_mode & _OTHERS_MAY_WRITE
        if is_writable or status.st_uid not in (0, os.geteuid()):
            raise PermissionError(f"another user can change {path}")


def _compile(flags: list[str], path: Path) -> Path:
    # gcc's OpenMP runtime is the one that torch has loaded, so the two share their threads.
    if not (compiler := shutil.which("gcc")):
        raise Unavailable("gcc is not installed")
    command = [compiler, *flags, str(_SOURCES / "kernels.c"), "-o", str(path), "-lm"]
    try:
        done = subprocess.run(
            command, capture_output=True, text=True, errors="replace", timeout=_COMPILE_SECONDS
        )
    except subprocess.TimeoutExpired:
        raise Unavailable(f"gcc took more than {_COMPILE_SECONDS} seconds") from None
    if done.returncode:
        complaint = next((line for line in done.stderr.splitlines() if "error" in line), "")
        raise Unavailable(f"gcc failed: {complaint.rpartition('error: ')[2][:200]}")
    path.chmod(0o755)  # whatever the umask
    with path.open("rb") as file:
        os.fsync(file.fileno())
    return path
