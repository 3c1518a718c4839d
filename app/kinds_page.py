"""Generates docs/kinds.md from the same parameter descriptions as the launch form."""

import sys
from contextlib import suppress
from typing import Any

from app.pages.launching.fields import fields
from evaluation.kinds import Diagnostic
from evaluation.lineage import Lineage
from evaluation.models.controls import Baseline
from evaluation.registry import KINDS
from evaluation.specs import RunSpec
from simulators.kinds import Kind, UserError
from simulators.worlds import World

# One spec for each sort of model. A check of a spec opens no checkpoint or file.
_MODELS: dict[str, Any] = {
    "N": {"kind": "scratch"},
    "L": {"kind": "hf", "name": "any"},
    "E": {"kind": "endpoint", "name": "any", "top_logprobs": 20},
    "C": {"kind": "classical"},
    "F": {"kind": "outputs", "file": "any"},
    "O": {"kind": "oracle"},
}
_LEGEND = (
    "A cell lists the models that can take the test: **N** a network trained from scratch, **L** a "
    "local language model, **E** an endpoint (with `top_logprobs`, where a test needs "
    "probabilities), **C** a classical learner, **F** a file of outputs "
    "and **O** the oracle. An empty cell is refused at launch, with the reason."
)


def _launches(world: str, diagnostic: str, model: Any) -> bool:
    spec = {"world": world, "model": model, "diagnostics": [diagnostic]}
    # A network answers questions only after a method that trains it on text.
    for method in ({}, {"method": "finetune"}):
        with suppress(UserError):
            Lineage([RunSpec.model_validate(spec | method)]).check()
            return True
    return False


def _matrix() -> list[str]:
    """Returns the table of which models can take each diagnostic in each world."""
    worlds = list(KINDS["worlds"])
    cells = {
        diagnostic: [
            "".join(sign for sign, model in _MODELS.items() if _launches(world, diagnostic, model))
            for world in worlds
        ]
        for diagnostic in KINDS["diagnostics"]
    }
    launching = [bool(cell) for row in cells.values() for cell in row]
    count = f"{sum(launching)} of the {len(launching)} pairs of a world and a diagnostic launch."
    rows = [
        ["Diagnostic", *(f"`{world}`" for world in worlds)],
        ["---"] * (len(worlds) + 1),
        *([f"`{diagnostic}`", *row] for diagnostic, row in cells.items()),
    ]
    table = [f"| {' | '.join(row)} |" for row in rows]
    return ["## Which diagnostic runs on which world", "", f"{count} {_LEGEND}", "", *table, ""]


def _section(kind: type[Kind]) -> list[str]:
    lines = [f"### `{kind.key()}`", "", str(kind.__doc__), ""]
    if kind.needs:
        lines += [f"It needs {' and '.join(sorted(kind.needs))}.", ""]
    measures = dict.fromkeys(getattr(kind, "measures", ()))
    if issubclass(kind, Diagnostic):
        for world in KINDS["worlds"].values():
            measures |= dict.fromkeys(kind.measures_declared_by(world))
    if measures:
        lines += [f"Metrics: {', '.join(f'`{name}`' for name in measures)}.", ""]
    if issubclass(kind, World):
        described = Baseline.choices("name", kind).items()
        baselines = "; ".join(f"`{name}` {text}".strip() for name, text in described)
        lines += [f"Baselines: {baselines}.", ""]
    rows = [
        (
            f"`{field.parameter}`",
            "required" if field.required else field.default and f"`{field.default}`",
            field.help
            + f" One of {', '.join(f'`{o}`' for o in field.options if o)}."
            * (field.widget == "select"),
        )
        for field in fields(kind, "", {})
    ]
    table = [("Parameter", "Default", "Is"), ("---",) * 3, *rows] if rows else []
    cells = (" | ".join(cell.replace("|", r"\|") for cell in row) for row in table)
    return [*lines, *(f"| {row} |" for row in cells), *[""] * bool(rows)]


def text() -> str:
    lines = ["# Kinds", "", "`make docs` writes this page from the code.", "", *_matrix()]
    for group, kinds in KINDS.items():
        lines += [f"## {group.capitalize()}", ""]
        lines += [line for kind in kinds.values() for line in _section(kind)]
    return "\n".join(lines)


if __name__ == "__main__":
    sys.stdout.buffer.write(text().encode())
