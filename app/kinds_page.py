"""Writes the manual's page of kinds, from the same parameters as the launch form."""

import sys

from app.pages.launching.fields import fields
from evaluation.registry import KINDS
from simulators.kinds import Kind


def _section(kind: type[Kind]) -> list[str]:
    lines = [f"### `{kind.key()}`", "", str(kind.__doc__), ""]
    if kind.needs:
        lines += [f"It needs {' and '.join(sorted(kind.needs))}.", ""]
    if measures := getattr(kind, "measures", None):
        lines += [f"Metrics: {', '.join(f'`{name}`' for name in measures)}.", ""]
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
    lines = ["# Kinds", "", "`make docs` writes this page from the code.", ""]
    for group, kinds in KINDS.items():
        lines += [f"## {group.capitalize()}", ""]
        lines += [line for kind in kinds.values() for line in _section(kind)]
    return "\n".join(lines)


if __name__ == "__main__":
    sys.stdout.buffer.write(text().encode())
