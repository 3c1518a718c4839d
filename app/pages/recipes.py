"""A study's runs by recipe, with their seeds pooled, for the views that span its worlds."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from sqlalchemy.orm import Session

from app import formats
from app.comparing import flattened
from app.pages.table import Cell, by_seed, cell_of
from evaluation.kinds import Diagnostic
from evaluation.results import Metric
from evaluation.specs import RunSpec
from store import queries
from store.tables import SUCCEEDED, Run


@dataclass
class Recipe:
    cell: Cell

    @property
    def run(self) -> Run:
        """One that stands for the others."""
        run: Run = self.cell.shown[0]
        return run

    @cached_property
    def spec(self) -> RunSpec:
        return RunSpec.model_validate(self.run.spec)

    @cached_property
    def numbers(self) -> dict[str, float]:
        """The numeric parameters of its world and its method, such as `method.samples`."""
        return {
            f"{part}.{name}": value
            for part in ("world", "method")
            for name, value in self.run.spec[part].items()
            if type(value) in (int, float)
        }

    @cached_property
    def settings(self) -> dict[str, str]:
        """Every parameter as text, such as `method.steps` or `accuracy.tolerance`."""
        spec = self.run.spec
        parts = {part: spec[part] for part in ("world", "model", "method")}
        return flattened(parts | {each["kind"]: each for each in spec["diagnostics"]})

    def result(self, name: str) -> Metric | None:
        """Only a finished run has one."""
        return self.metric(name) if self.run.status == SUCCEEDED else None

    def metric(self, name: str, split: str = "id") -> Metric | None:
        return self.cell.metrics.get((name, split, ""))


class Column(NamedTuple):
    metric: str
    split: str
    shift: str
    """The split's title, outside the distribution."""


@dataclass
class Section:
    """The recipes of one kind of world."""

    recipes: list[Recipe]

    @property
    def title(self) -> str:
        return self.recipes[0].spec.world.title

    def _metrics(self, *, leading: bool) -> dict[str, Diagnostic]:
        return {
            name: diagnostic
            for recipe in self.recipes
            for diagnostic in recipe.spec.diagnostics
            for name in diagnostic.metric_names(recipe.spec.world)[
                : diagnostic.leading if leading else None
            ]
            if not formats.measure(name).across_seeds
        }

    @cached_property
    def metrics(self) -> dict[str, Diagnostic]:
        return self._metrics(leading=False)

    @cached_property
    def leading(self) -> list[str]:
        return list(self._metrics(leading=True))

    @cached_property
    def columns(self) -> list[Column]:
        """The leading metrics in distribution, and the first of them outside it."""
        inside = [Column(name, "id", "") for name in self.leading]
        titles: dict[tuple[str, str], set[str]] = defaultdict(set)
        for recipe in self.recipes:
            for split in recipe.spec.world.test_splits():
                for name in self.leading[:1]:
                    if split != "id" and recipe.metric(name, split):
                        titles[name, split].add(recipe.spec.world.split_title(split))
        outside = [Column(*key, " or ".join(sorted(own))) for key, own in titles.items()]
        return [*inside[:1], *outside, *inside[1:]]

    @cached_property
    def worlds(self) -> dict[str, list[Recipe]]:
        grouped = defaultdict(list)
        for recipe in self.recipes:
            grouped[recipe.run.world_key].append(recipe)
        return grouped

    def particulars(self, recipe: Recipe) -> str:
        """What tells it from others that have the same labels."""
        labels = recipe.run.model_label, recipe.run.method_label
        alike = [
            other
            for other in self.worlds[recipe.run.world_key]
            if (other.run.model_label, other.run.method_label) == labels
        ]
        return in_words(recipe, differing(alike))


def differing(recipes: Sequence[Recipe]) -> list[str]:
    """The settings that all of them have, and not all with one value."""
    return [
        name
        for name in recipes[0].settings
        if None not in (values := {each.settings.get(name) for each in recipes}) and len(values) > 1
    ]


def in_words(recipe: Recipe, names: Iterable[str]) -> str:
    return ", ".join(f"{parameter_title(name)} {recipe.settings.get(name, '–')}" for name in names)


def parameter_title(name: str) -> str:
    return "run" if name == "model.id" else name.partition(".")[2].replace("_", " ")


def sections(session: Session, runs: Sequence[Run]) -> list[Section]:
    """`runs` are in the order of launching, and so is the result."""
    by_recipe = defaultdict(list)
    for run in runs:
        by_recipe[run.recipe].append(run)
    cells = [cell_of(members[::-1]) for members in by_recipe.values()]
    stored = queries.headline_metrics(session, [run.id for cell in cells for run in cell.shown])
    by_kind = defaultdict(list)
    for cell in cells:
        cell.seeds = by_seed(row for run in cell.shown for row in stored[run.id])
        by_kind[cell.shown[0].spec["world"]["kind"]].append(Recipe(cell))
    return list(map(Section, by_kind.values()))
