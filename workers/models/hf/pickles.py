"""Converts a checkpoint's pickled weights to safetensors: `python -m MODULE FILE... FOLDER`.

This is the only place where Worldlab unpickles anything, and the operator must allow it. With
`weights_only`, torch builds nothing but tensors and plain containers. It runs as a process of its
own, so that its memory is returned and the caller need not import torch.
"""

import json
import pickle
import sys
from collections.abc import Sequence
from pathlib import Path

import torch
from safetensors.torch import save_file


def convert(files: Sequence[Path], target: Path) -> None:
    """Writes a safetensors shard for each file, and their index. A bad file raises ValueError."""
    shard_of: dict[str, str] = {}
    for number, path in enumerate(files, 1):
        try:
            tensors = torch.load(path, map_location="cpu", weights_only=True)
        except (pickle.UnpicklingError, RuntimeError, EOFError):
            # torch's own message advises turning `weights_only` off.
            raise ValueError(f"{path.name} is damaged, or holds more than tensors.") from None
        if not isinstance(tensors, dict) or not all(map(torch.is_tensor, tensors.values())):
            raise ValueError(f"{path.name} is not a table of named tensors.")
        for name, tensor in tensors.items():
            # safetensors refuses tensors that share memory, as tied embeddings do.
            tensors[name] = tensor.detach().clone(memory_format=torch.contiguous_format)
        shard = f"model-{number:05}-of-{len(files):05}.safetensors"
        save_file(tensors, target / shard, metadata={"format": "pt"})
        shard_of |= dict.fromkeys(tensors, shard)
        del tensors
    index = {"metadata": {}, "weight_map": shard_of}
    (target / "model.safetensors.index.json").write_text(json.dumps(index))


if __name__ == "__main__":
    *paths, folder = map(Path, sys.argv[1:])
    try:
        convert(paths, folder)
    except ValueError as error:
        sys.exit(str(error))
