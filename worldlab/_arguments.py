"""Turns what a caller passes, be it a spec, a kind's name or an object, into the lab's kinds."""

import os
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from pydantic import TypeAdapter, ValidationError

from app import problems, spec_files
from evaluation.models.wrapped import Wrapped
from evaluation.registry import BASES, KINDS, register
from evaluation.specs import MAX_NESTING, TOO_DEEP, Name
from simulators.kinds import Kind, UserError, is_plugin
from simulators.worlds import World
from store import uploads
from store.settings import Settings

T = TypeVar("T")

Choice = str | Mapping[str, Any] | Kind | type[Kind]
"""A kind's name, a spec such as `{"kind": "scratch", "size": "tiny"}`, an object or a class."""

FILES: dict[str, bytes] = {}
"""The files that this process's specs have named by path, by their ids as uploads."""

_NAME = TypeAdapter[str](Name)
_GROUPS = {name: group for group in BASES for name in (group, group.removesuffix("s"))}


@contextmanager
def naming(*prefix: str) -> Iterator[None]:
    """Puts a validation error in words that begin with the argument's name."""
    try:
        yield
    except ValidationError as error:
        errors = [entry | {"loc": (*prefix, *entry["loc"])} for entry in error.errors()]
        raise UserError(problems.describe(errors)) from None


def checked_name(name: str) -> str:
    with naming("name"):
        return _NAME.validate_python(name.strip() if isinstance(name, str) else name)


def plain(value: Any, path: tuple[str, ...] = ()) -> Any:
    """Returns the values as a spec file would give them, apart from objects of a kind."""
    if len(path) > MAX_NESTING:
        raise UserError(f"{path[0]}: {TOO_DEEP}")
    if isinstance(value, Mapping):
        return {key: plain(entry, (*path, str(key))) for key, entry in value.items()}
    if isinstance(value, list | tuple | range):
        return [plain(entry, (*path, str(index))) for index, entry in enumerate(value)]
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    # A place that holds a kind is named after its group, as in `model` or `diagnostics.0`.
    group = _GROUPS.get(next((part for part in reversed(path) if not part.isdecimal()), ""))
    return _as_kind(value, group, ".".join(path)) if group else value


def _as_kind(value: Any, group: str, place: str) -> Any:
    kind = value if isinstance(value, type) else type(value)
    if not issubclass(kind, BASES[group]):
        torch = sys.modules.get("torch")
        if group == "models" and torch and isinstance(value, torch.nn.Module):
            raise UserError(f"{place}: give a torch module as worldlab.wrap(module, vocabulary)")
        if isinstance(value, str | int | float | None):  # validation says what is wrong with these
            return value
        noun = group.removesuffix("s")
        raise UserError(f"{place}: give a {noun}'s name, spec or object, not {kind.__name__}")
    if isinstance(value, Wrapped):  # which is never registered
        return value
    registered = KINDS[group].get(kind.key())
    if registered is not kind:
        if is_plugin(kind.key()) and registered and registered.__qualname__ == kind.__qualname__:
            raise UserError(
                f"{place}: {kind.__name__} has been defined again since this was made. "
                "Make it again from the new class."
            )
        try:
            register(kind)
        except (TypeError, ValueError) as error:
            raise UserError(f"{place}: {error}") from None
    if value is kind:
        with naming(place):
            return kind()
    return value.model_copy(update={"kind": kind.key()})


def keep_file(content: bytes) -> str:
    FILES[upload_id := uploads.id_of(content)] = content
    return upload_id


def with_files(value: T, place: str) -> T:
    """Reads each file that a kind names by its path, and puts its id in its place."""
    try:
        return spec_files.with_uploads(value, Path(), keep_file)
    except UserError as error:
        raise UserError(f"{place}: {error}") from None


def read_upload(settings: Settings, upload_id: str) -> bytes:
    return FILES[upload_id] if upload_id in FILES else uploads.read(settings, upload_id)


def opened(settings: Settings, world: World) -> World:
    return spec_files.opened(world, lambda upload_id: read_upload(settings, upload_id))
