"""Expands a grid's kinds into one variant for each combination of their swept values.

A path is `PART.PARAMETER`, where PART is `world`, `model`, `method` or `diagnostic`. It applies to
every kind of that part which has the parameter. `PART.KIND.PARAMETER` and `PART.INDEX.PARAMETER`
narrow it, and `KIND.PARAMETER` is short for `diagnostic.KIND.PARAMETER`.
"""

import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from difflib import get_close_matches
from itertools import product
from typing import Any, NamedTuple

from pydantic import ValidationError

from evaluation.methods import defaults
from simulators.kinds import Kind, bare_name, digest
from simulators.spelling import as_key

PARTS = ("world", "model", "method", "diagnostic")

Candidates = dict[str, list[Any]]
"""The values among which `select` chooses, by a path such as `method.learning_rate`."""


class Target(NamedTuple):
    """One parameter of one of a grid's kinds."""

    part: str
    position: int
    parameter: str


class Variant(NamedTuple):
    """A world, model or method with one combination of its swept values."""

    kind: Any
    candidates: Candidates
    """The values among which `select` chooses for it."""


@dataclass(frozen=True)
class Sweep:
    """A grid's swept values with its kinds. Its methods raise ValueError, naming the path."""

    values: Mapping[str, Sequence[Any]]
    kinds: Mapping[str, Sequence[Kind]]
    """The grid's kinds, by part."""

    def targets(self, path: str) -> list[Target]:
        """Returns the parameters to which a path applies."""
        *owner, parameter = map(as_key, path.split("."))
        if len(owner) == 1 and any(_is_named(k, owner[0]) for k in self.kinds["diagnostic"]):
            owner.insert(0, "diagnostic")
        if len(owner) not in (1, 2) or (part := owner[0].removesuffix("s")) not in PARTS:
            raise ValueError(
                f"sweep.{path:.80}: write world, model, method or diagnostic, then a point and "
                "a parameter, as in method.samples"
            )
        named = {
            position: kind
            for position, kind in enumerate(self.kinds[part])
            if not owner[1:] or owner[1] == str(position) or _is_named(kind, owner[1])
        }
        if not named:
            raise ValueError(f"sweep.{path:.80}: the grid has no {part} {owner[1]:.60}")
        if parameter == "kind":
            raise ValueError(f"sweep.{path}: a kind is not a parameter; list each kind in the grid")
        having = [at for at, kind in named.items() if parameter in type(kind).model_fields]
        if not having:
            known = {name for kind in named.values() for name in type(kind).model_fields}
            names = " or ".join(dict.fromkeys(kind.kind for kind in named.values()))
            advice = "".join(f"; did you mean {n}?" for n in get_close_matches(parameter, known, 1))
            raise ValueError(f"sweep.{path:.80}: no such parameter of the {part} {names}{advice}")
        if (part, parameter) == ("model", "spend_limit"):
            raise ValueError(
                f"sweep.{path}: a spending limit changes no result, so each value would pay for "
                "the same run again. Give the model one limit"
            )
        return [Target(part, position, parameter) for position in having]

    def paths(self, part: str, position: int) -> dict[str, str]:
        """Returns the swept parameters of one kind, each with the path that sweeps it."""
        paths: dict[str, str] = {}
        for path in self.values:
            for *place, parameter in self.targets(path):
                if place == [part, position] and paths.setdefault(parameter, path) != path:
                    raise ValueError(f"sweep.{path}: {paths[parameter]} already sweeps it")
        return paths

    def size(self) -> int:
        """Returns the number of runs for each seed, without building any."""

        def count(paths: Sequence[str]) -> int:
            return math.prod(len(self.values[path]) for path in paths)

        return count(self._diagnostic_paths()) * math.prod(
            sum(count(list(self.paths(part, at).values())) for at in range(len(self.kinds[part])))
            for part in ("world", "model", "method")
        )

    def check_selected(self, select: Sequence[str]) -> None:
        swept = {target for path in self.values for target in self.targets(path)}
        for path in select:
            try:
                targets = self.targets(path)
            except ValueError as error:
                raise ValueError(f"select: {str(error).removeprefix('sweep.')}") from None
            if swept.isdisjoint(targets):
                raise ValueError(f"select: {path} is not swept; list its values under sweep")
            if targets[0].part not in ("model", "method") or targets[0].parameter == "id":
                raise ValueError(
                    f"select: {path} changes the test or the earlier run, so its values cannot be "
                    "compared. Select a parameter of a model or a method"
                )

    def variants(self, part: str, select: Sequence[str] = ()) -> list[Variant]:
        """Returns the distinct worlds, models or methods, in the order of the values."""
        selected = {target for path in select for target in self.targets(path)}
        variants: dict[tuple[Kind, frozenset[str]], Variant] = {}
        for position, kind in enumerate(self.kinds[part]):
            paths = self.paths(part, position)
            combinations = self._combinations(list(paths.values()))
            changed = [_changed(kind, paths, values) for values in combinations]
            candidates = {
                f"{part}.{name}": _distinct_values(changed, name)
                for name in paths
                if Target(part, position, name) in selected
            }
            # A parameter that is left out may get another value than the same one written out.
            variants |= {
                (k, frozenset(defaults.written(k))): Variant(k, candidates) for k in changed
            }
        return list(variants.values())

    def diagnostic_sets(self) -> list[tuple[Any, ...]]:
        """Returns the distinct lists of diagnostics. Those that share a path change together."""
        swept = [(k, self.paths("diagnostic", at)) for at, k in enumerate(self.kinds["diagnostic"])]
        sets = [
            tuple(_changed(kind, paths, values) for kind, paths in swept)
            for values in self._combinations(self._diagnostic_paths())
        ]
        return list(dict.fromkeys(sets))

    def brief(self) -> dict[str, list[Any]]:
        """Returns the values as a file would hold them: a typed "1,000" becomes a number."""

        def plain(path: str, value: Any) -> Any:
            part, position, name = self.targets(path)[0]
            with suppress(ValueError):  # it may be valid only with another swept value
                kind = _changed(self.kinds[part][position], {name: path}, {path: value})
                return kind.model_dump(mode="json")[name]
            return value

        return {path: [plain(path, v) for v in values] for path, values in self.values.items()}

    def _diagnostic_paths(self) -> list[str]:
        return [path for path in self.values if self.targets(path)[0].part == "diagnostic"]

    def _combinations(self, paths: Sequence[str]) -> list[dict[str, Any]]:
        combinations = product(*(self.values[path] for path in paths))
        return [dict(zip(paths, values, strict=True)) for values in combinations]


def _is_named(kind: Kind, name: str) -> bool:
    return name in (kind.kind, bare_name(kind.kind))


def _distinct_values(kinds: Sequence[Kind], name: str) -> list[Any]:
    values = (kind.model_dump(mode="json", include={name})[name] for kind in kinds)
    return list({digest(value): value for value in values}.values())


def _changed(kind: Kind, paths: Mapping[str, str], values: Mapping[str, Any]) -> Kind:
    """Returns the kind as if the swept values had been written in its spec."""
    if not paths:
        return kind
    written = Kind.brief(kind)  # an override may spell out a default that a swept value replaces
    written |= defaults.written(kind)
    changes = {name: values[path] for name, path in paths.items()}
    if "preset" in changes:  # a value that was written out must override every preset
        presets = getattr(kind, "presets", {})
        from_preset = presets.get(written.get("preset"), {})
        written |= kind.model_dump(mode="json", include=kind.model_fields_set - set(from_preset))
    try:
        return type(kind).model_validate(written | changes)
    except ValidationError as error:
        problem = error.errors()[0]
        message = problem["msg"].removeprefix("Value error, ").removeprefix("Input ")
        field = str(problem["loc"][0]) if problem["loc"] else message.partition(":")[0]
        blamed = [field] if field in changes else list(changes)
        if problem["loc"] and field not in changes:
            message = f"{field} {message}"
        shown = " with ".join(f"{changes[name]!r:.60}" for name in blamed)
        raise ValueError(
            f"sweep.{paths[blamed[0]]}: {kind.kind} cannot take {shown}: {message}"
        ) from None
