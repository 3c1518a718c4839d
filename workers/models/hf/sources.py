"""Finds a model's files, in the operator's folders or on the hub. Imports no torch."""

import hashlib
import json
import math
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

import httpx2
import huggingface_hub
from huggingface_hub import constants, errors
from safetensors import SafetensorError, safe_open

from simulators.kinds import UserError

# No pickled weights, no code, and no adapter_config.json, which would name another model to load.
_WANTED = ["*.json", "*.safetensors", "*.txt", "*.model", "*.jinja", "*.tiktoken"]
_UNWANTED = ["*/*", "adapter_*", "consolidated*"]
_ONE_FILE = "model.safetensors"
_INDEX = "model.safetensors.index.json"
_PICKLES = ["pytorch_model.bin", "pytorch_model-*.bin"]  # one file, or else its shards
_CONVERT_ADVICE = (
    "Pickled weights can run code when loaded, so they are refused. If you trust the publisher, "
    "the operator can set WORLDLAB_CONVERT_PICKLES=true, and a worker then converts them once."
)


@dataclass(frozen=True)
class Source:
    """The local folder that holds a model's files, and where they came from."""

    name: str
    folder: Path
    revision: str
    """The commit on the hub, or a hash of a local folder's files."""
    on_hub: bool


def fetch(
    name: str, revision: str | None, model_folders: Sequence[Path], *, convert_pickles: bool = False
) -> Source:
    """Returns a model's files from a model folder, or else downloads them from the hub."""
    if folder := _local_folder(name, model_folders):
        source = Source(name, folder, _hash_folder(folder), on_hub=False)
        if revision not in (None, source.revision):
            raise UserError(
                f"The files of {name} are not those of revision {revision}. "
                "Put the earlier files back, or launch a new run without a revision."
            )
        if not any(folder.glob("*.safetensors")):
            raise UserError(
                f"{name} has no safetensors weights. Other formats can run code when loaded, so "
                "they are refused: convert the model, and put it in a model folder."
            )
        return source
    folder = _download(name, revision, _WANTED)
    commit = folder.name
    if not any(folder.glob("*.safetensors")):
        folder = _converted_folder(name, commit)
        if not folder.is_dir():
            if not convert_pickles:
                raise UserError(f"{name} has no safetensors weights. {_CONVERT_ADVICE}")
            _convert(name, _download(name, commit, _PICKLES), folder)
    return Source(name, folder, commit, on_hub=True)


def _download(name: str, revision: str | None, patterns: list[str]) -> Path:
    """Returns the folder of a snapshot, which is named after its commit."""
    with _hub_errors(name, revision):
        path = huggingface_hub.snapshot_download(
            name, revision=revision, allow_patterns=patterns, ignore_patterns=_UNWANTED
        )
    return Path(path)


def _converted_folder(name: str, commit: str) -> Path:
    return Path(constants.HF_ASSETS_CACHE, "worldlab", name.replace("/", "--"), commit)


def _convert(name: str, snapshot: Path, target: Path) -> None:
    """Writes a copy of a snapshot with safetensors weights. The folder appears only when whole."""
    pickles = next(filter(None, (sorted(snapshot.glob(pattern)) for pattern in _PICKLES)), None)
    if not pickles:
        raise UserError(f"{name} has no safetensors weights, and no PyTorch weights to convert.")
    with _hub_errors(name, target.name):
        target.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=target.parent) as scratch:
            partial = Path(scratch, target.name)
            partial.mkdir()
            for path in snapshot.iterdir():
                if any(map(path.match, _WANTED)) and not path.match("*.index.json"):
                    shutil.copyfile(path, partial / path.name)
            command = [sys.executable, "-P", "-m", f"{__package__}.pickles", *map(str, pickles)]
            done = subprocess.run([*command, str(partial)], capture_output=True, text=True)
            if done.returncode:
                reason = (done.stderr.strip().splitlines() or ["The process was killed."])[-1]
                raise UserError(f"The weights of {name} could not be converted. {reason}")
            try:
                partial.rename(target)
            except OSError:
                if not target.is_dir():  # otherwise another worker was quicker
                    raise


def local_names(model_folders: Sequence[Path]) -> list[str]:
    """Returns the names of the models in the model folders."""
    return sorted(
        config.parent.relative_to(root).as_posix()
        for root in model_folders
        for pattern in ("*/config.json", "*/*/config.json")
        for config in root.glob(pattern)
    )


def linear_layers(name: str, revision: str | None, model_folders: Sequence[Path]) -> list[str]:
    """Returns the names of the layers whose weight is a matrix."""
    shapes = _shapes(name, revision, model_folders)
    return [key.removesuffix(".weight") for key, shape in shapes.items() if len(shape) == 2]


def parameter_count(name: str, revision: str | None, model_folders: Sequence[Path]) -> int:
    return sum(map(math.prod, _shapes(name, revision, model_folders).values()))


def _shapes(name: str, revision: str | None, model_folders: Sequence[Path]) -> dict[str, list[int]]:
    """Returns each tensor's shape from the files' headers, without downloading the weights."""
    shapes: dict[str, list[int]] = {}
    with _hub_errors(name, revision):
        folder = _local_folder(name, model_folders)
        files = list(folder.glob("*.safetensors")) if folder else _cached_weights(name, revision)
        if not (folder or files):
            metadata = huggingface_hub.get_safetensors_metadata(name, revision=revision)
            for header in metadata.files_metadata.values():
                shapes |= {key: tensor.shape for key, tensor in header.tensors.items()}
        for path in files:
            with safe_open(path, "numpy") as file:
                shapes |= {key: file.get_slice(key).get_shape() for key in file.keys()}  # noqa: SIM118
    return shapes


def _cached_weights(name: str, revision: str | None) -> list[Path]:
    """Returns the weight files of a model from the hub, if all of them are on this machine."""
    config = huggingface_hub.try_to_load_from_cache(name, "config.json", revision=revision)
    if not isinstance(config, str):
        return []
    snapshot = Path(config).parent
    for folder in (snapshot, _converted_folder(name, snapshot.name)):
        names = {_ONE_FILE}
        with suppress(OSError, ValueError, KeyError):
            names = set(json.loads((folder / _INDEX).read_text())["weight_map"].values())
        files = [path for path in folder.glob("*.safetensors") if path.name in names]
        if len(files) == len(names):
            return files
    return []


def _local_folder(name: str, model_folders: Sequence[Path]) -> Path | None:
    candidates = (root / name for root in model_folders)
    return next((folder for folder in candidates if (folder / "config.json").is_file()), None)


def _hash_folder(folder: Path) -> str:
    files = [path for path in sorted(folder.iterdir()) if any(map(path.match, _WANTED))]
    hashes = [path.name + _hash_file(path, path.stat().st_mtime_ns) for path in files]
    return hashlib.sha256("".join(hashes).encode()).hexdigest()[:40]


@lru_cache(maxsize=1024)
def _hash_file(path: Path, _modified: int) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


@contextmanager
def _hub_errors(name: str, revision: str | None) -> Iterator[None]:
    try:
        yield
    except errors.NotASafetensorsRepoError:
        raise UserError(f"{name} has no safetensors weights. {_CONVERT_ADVICE}") from None
    except (SafetensorError, errors.SafetensorsParsingError):
        raise UserError(f"The weights of {name} are damaged.") from None
    except (OSError, httpx2.HTTPError, errors.HFValidationError) as error:
        raise UserError(_explain(error, name, revision)) from error


def _explain(error: BaseException, name: str, revision: str | None) -> str:
    # When the cache has no copy either, the hub's own answer is the error's cause.
    cause = error.__cause__ if isinstance(error, errors.LocalEntryNotFoundError) else error
    if isinstance(cause, errors.GatedRepoError):
        return f"{name} is gated. Accept its terms on the hub, and set HF_TOKEN for the worker."
    if isinstance(cause, errors.RevisionNotFoundError):
        return f"{name} has no revision {revision}. Check it, or leave it out."
    status = isinstance(cause, errors.HfHubHTTPError) and cause.response.status_code
    if status in (401, 403, 404) or isinstance(cause, errors.HFValidationError):
        return (
            f"No model named {name} was found on the hub or in the model folders. Check its "
            "spelling, which is owner/model; for a private model, set HF_TOKEN for the worker."
        )
    if isinstance(error, OSError) and error.errno:
        return f"{name} could not be saved: {error.strerror}. Free some space or set HF_HOME."
    return (
        f"The Hugging Face hub could not be reached, and {name} is not in its cache. "
        "Check the worker's connection and retry, or put the model in a model folder."
    )
