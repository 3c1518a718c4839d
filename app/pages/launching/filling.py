"""The values with which the launch form starts: its own, a run's, or a question's."""

from collections.abc import Mapping
from typing import Any, cast

from evaluation.models.hf import SUGGESTED_MODELS
from evaluation.registry import KINDS
from evaluation.specs import Grid, RunSpec
from evaluation.studies import questions
from simulators.spelling import as_text
from simulators.worlds import World


def first_visit() -> dict[str, str]:
    """Returns the values of a new form: the first world, with what it suggests for a first run."""
    key, world = next(iter(KINDS["worlds"].items()))
    suggested = cast(type[World], world).suggested
    return {
        "world": key,
        **{f"world.{key}.{name}": value for name, value in suggested.items()},
        "model.0": "hf",
        "model.0.hf.name": SUGGESTED_MODELS[0],
        "method.zero_shot": "on",
        "diagnostic.accuracy": "on",
    }


def cloned(spec: RunSpec) -> dict[str, str]:
    """Returns the form values that would launch this spec again."""
    brief = spec.brief()
    lists = {"models": [brief["model"]], "methods": [brief["method"]], "seeds": [spec.seed]}
    return _filled(brief | lists)


def of_question(name: str) -> dict[str, str]:
    """Returns the form values that would launch this question's study."""
    study = questions()[name]
    grid = cast(Grid, study.grid)
    values = _filled(grid.brief()) | {"start": name, "name": study.name, "question": study.question}
    sweep = grid.swept()
    for path, tried in sweep.brief().items():
        for part, position, parameter in sweep.targets(path):
            prefix = f"{_place(part, position)}.{sweep.kinds[part][position].kind}"
            values[f"{prefix}.{parameter}:vary"] = "\n".join(map(as_text, tried))
    return values


def _place(part: str, position: int) -> str:
    return f"model.{position}" if part == "model" else part


def _filled(grid: Mapping[str, Any]) -> dict[str, str]:
    """Returns the form values of a grid's kinds and seeds, as `Grid.brief` writes them."""
    values = {"seeds": as_text(grid["seeds"])}
    for part in ("world", "model", "method", "diagnostic"):
        for position, kind in enumerate([grid[part]] if part == "world" else grid[f"{part}s"]):
            place = _place(part, position)
            prefix = f"{place}.{kind['kind']}"
            values |= {place: kind["kind"]} if part in ("world", "model") else {prefix: "on"}
            values |= {f"{prefix}.{name}": as_text(value) for name, value in kind.items()}
    return values
