"""Reads a spec for the command line, from a YAML or JSON file or a bundled study's name."""

import json
from collections.abc import Callable, Collection, Mapping
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, TypeAdapter, ValidationError
from ruamel.yaml.composer import ComposerError
from ruamel.yaml.error import MarkedYAMLError, YAMLError
from ruamel.yaml.parser import ParserError
from ruamel.yaml.reader import ReaderError
from ruamel.yaml.scanner import ScannerError

from app import problems
from evaluation.specs import TOO_DEEP, Grid, RunSpec, StudySpec, WorldSpec
from evaluation.studies import bundled
from evaluation.studies.yaml_text import read_yaml
from simulators.kinds import UserError
from simulators.worlds import World
from store import uploads
from store.database import Database
from store.runs import launching, planning, preparing
from store.runs.preparing import Options
from store.settings import Settings

MAX_SPEC_BYTES = 2**20
T = TypeVar("T")
_QUOTES = "Text that looks like a number or a list needs quotes, as in regex: '[01]*1'"


def load(name: str, settings: Settings) -> RunSpec | StudySpec:
    path = Path(name)
    if not path.is_file() and name in bundled():
        return bundled()[name]
    values = _parse(path)
    if not isinstance(values, dict):
        raise UserError(f"{path}: a spec needs keys such as world and model")
    try:
        return with_uploads(validate(values), path.parent, partial(uploads.save, settings))
    except ValidationError as error:
        needs_quotes = any(problem["type"] == "string_type" for problem in error.errors())
        advice = f". {_QUOTES}" * needs_quotes
        raise UserError(f"{path}: {problems.describe(error.errors())}{advice}") from None


def ready(
    database: Database, spec: RunSpec | StudySpec, options: Options
) -> tuple[RunSpec | StudySpec, list[str]]:
    """Returns the spec as this process should launch it, and the notices to show beforehand."""
    with database.read() as session:
        parents = launching.parents(session, planning.parent_ids(spec))
    spec, notices = preparing.ready(database.settings, spec, parents, options)
    return spec, notices + planning.notices(database.settings, spec)


def load_world(name: str, settings: Settings) -> World:
    """Returns the opened world of a kind's name or a spec file. Nothing is stored."""
    files: dict[str, bytes] = {}

    def keep(content: bytes) -> str:
        files[upload_id := uploads.id_of(content)] = content
        return upload_id

    world = read_world(name, keep)
    return opened(world, lambda key: files[key] if key in files else uploads.read(settings, key))


def read_world(name: str, save: Callable[[bytes], str]) -> World:
    """Returns the world that a kind's name or a file gives.

    The file may hold a world alone, or a run's spec or a grid that has one.
    """
    path = Path(name)
    is_file = path.suffix.lower() in (".yaml", ".yml", ".json") or path.is_file()
    values = _parse(path) if is_file else name
    for part in ("grid", "world"):
        if isinstance(values, dict) and "kind" not in values:
            values = values.get(part, values)
    try:
        world: World = TypeAdapter(WorldSpec).validate_python(values)
    except ValidationError as error:
        errors = [entry | {"loc": ("world", *entry["loc"])} for entry in error.errors()]
        raise UserError(f"{path}: " * is_file + problems.describe(errors)) from None
    return with_uploads(world, path.parent, save)


def opened(world: World, read: Callable[[str], bytes]) -> World:
    try:
        return world.opened(read)
    except UserError as error:
        raise UserError(f"world.{error}") from None


def validate(values: Mapping[str, Any]) -> RunSpec | StudySpec:
    shape = StudySpec if values.keys() & {"grid", "grids", "runs"} else RunSpec
    return shape.model_validate(values)


def read_file(path: Path, limit: int) -> bytes:
    try:
        with path.open("rb") as file:
            data = file.read(limit + 1)
    except OSError as error:
        raise UserError(f"{path}: {error.strerror}") from None
    if len(data) > limit:
        raise UserError(f"{path}: it is larger than the limit of {limit >> 20} MB")
    return data


def _parse(path: Path) -> Any:
    data = read_file(path, MAX_SPEC_BYTES)
    try:
        if path.suffix.lower() == ".json":
            return json.loads(data, object_pairs_hook=_refuse_duplicate_keys)
        return read_yaml(data)
    except MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        is_syntax = isinstance(error, ParserError | ScannerError | ComposerError)
        advice = f". {_QUOTES}" * is_syntax
        raise UserError(f"{path}{line}: {error.problem}{advice}") from None
    except (ReaderError, UnicodeDecodeError):
        raise UserError(f"{path}: it is not UTF-8 text; save it as UTF-8") from None
    except (YAMLError, ValueError, KeyError, AssertionError) as error:
        # The library raises the last two for `!!bool maybe` and for an unknown version of YAML.
        raise UserError(f"{path}: {error}") from None
    except RecursionError:
        raise UserError(f"{path}: {TOO_DEEP}") from None


def _refuse_duplicate_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    values: dict[str, Any] = {}
    for key, value in pairs:
        if key in values:
            raise ValueError(f"{key:.60} is given twice")
        values[key] = value
    return values


def with_uploads(
    value: T, folder: Path, save: Callable[[bytes], str], supplied: Collection[str] = ()
) -> T:
    """Stores each file that the spec names, relative to the spec, and puts its id in its place.

    The names in `supplied` stay, because a launch looks for them among the operator's files.
    """
    if isinstance(value, StudySpec):
        supplied = value.needs.files
    if isinstance(value, tuple):
        return type(value)(with_uploads(entry, folder, save, supplied) for entry in value)
    if not isinstance(value, BaseModel):
        return value

    def stored(owner: BaseModel, name: str, entry: Any) -> Any:
        is_file = type(owner).model_fields[name].json_schema_extra == {"upload": True}
        if is_file and entry and not uploads.is_id(entry) and entry not in supplied:
            return save(read_file(folder / Path(entry).expanduser(), uploads.MAX_UPLOAD_BYTES))
        return with_uploads(entry, folder, save, supplied)

    changes = {name: stored(value, name, getattr(value, name)) for name in type(value).model_fields}
    if isinstance(value, Grid):
        sweep, changes["sweep"] = value.swept(), {}
        for path, entries in value.sweep.items():
            part, position, name = sweep.targets(path)[0]
            changes["sweep"][path] = [stored(sweep.kinds[part][position], name, e) for e in entries]
    # A parameter that the spec left out must stay so, as its default may depend on the others.
    return value.model_copy(update={n: v for n, v in changes.items() if v != getattr(value, n)})
