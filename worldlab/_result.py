"""What `evaluate` and `run` return."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from typing import TYPE_CHECKING, Any, Protocol

from app import formats
from app.api.shapes import ItemShape, MetricShape
from evaluation.analysis import matching
from evaluation.kinds import Diagnostic, ItemFacts
from evaluation.lineage import Lineage
from evaluation.plugins.world_keys import world_key
from evaluation.results import SCENE, Figure, Metric
from simulators.kinds import bare_name
from worldlab._arguments import checked_name
from worldlab._card import Card, title_of
from worldlab._figures import Figures
from worldlab._guest import InputError, library_call

if TYPE_CHECKING:
    import pandas as pd

_MOST_LISTED = 40
_COMPARED = ("diagnostic", "items", "paired", "n", "value", "low", "high", "p", "better", "worse")


@dataclass(frozen=True, kw_only=True)
class Estimate(Metric):
    """A metric's `value`, the ends `low` and `high` of its 95% interval, and its `n`."""

    diagnostic: str


class Source(Protocol):
    """Where the larger parts of a result lie: in memory, or in the lab."""

    def items(self) -> list[dict[str, Any]]: ...
    def figures(self) -> dict[str, Figure]: ...
    def save(self, name: str) -> str: ...


class Result:
    """The metrics, items, figures and report card of one run."""

    def __init__(self, lineage: Lineage, metrics: Sequence[Estimate], source: Source) -> None:
        self._lineage, self._metrics, self._source = lineage, metrics, source

    def metric(
        self, name: str, *, split: str = "id", diagnostic: str | None = None, **labels: Any
    ) -> Estimate:
        """Returns the one metric with this name, split and labels, such as `control="oracle"`.

        Without labels it is the model's own overall value. Raises ValueError, listing what there
        is, unless exactly one metric matches.
        """
        matches = list(self._metrics)
        if diagnostic is not None:
            is_key = any(metric.diagnostic == diagnostic for metric in matches)
            kinds = [m.diagnostic if is_key else bare_name(m.diagnostic) for m in matches]
            matches = _narrowed(matches, kinds, diagnostic, "diagnostic: this result has no")
        matches = _narrowed(matches, [m.name for m in matches], name, "name: there is no metric")
        splits = [metric.split for metric in matches]
        matches = _narrowed(matches, splits, split, f"split: {name} was not measured on")
        stored_labels = [metric.labels for metric in matches]
        matches = _narrowed(matches, stored_labels, labels, f"labels: {name} has no value for")
        if matches[1:]:
            choices = _listed(metric.diagnostic for metric in matches)
            raise InputError(f"diagnostic: several report {name}. Choose from {choices}.")
        return matches[0]

    @property
    def metrics(self) -> "pd.DataFrame":
        """A row for each metric, with those of the oracle and the baselines."""
        return frame(map(vars, self._metrics), MetricShape.model_fields, ("value", "low", "high"))

    @cached_property
    def items(self) -> "pd.DataFrame":
        """A row for each item that the diagnostics kept."""
        return frame(self._source.items(), ItemShape.model_fields, ("score", "error"))

    @cached_property
    def figures(self) -> Mapping[str, Any]:
        """Plotly figures. A diagnostic's name gives its first, and `diagnostic/name` any."""
        return Figures(self._source.figures())

    @cached_property
    def card(self) -> Card:
        """The report card, which renders in a notebook and prints as text."""
        by_diagnostic: dict[str, list[Metric]] = defaultdict(list)
        for metric in self._metrics:
            by_diagnostic[metric.diagnostic].append(metric)
        return Card(self._lineage, by_diagnostic)

    def compare(self, other: "Result") -> "pd.DataFrame":
        """Returns the other run's mean score minus this one's, as the comparison page does.

        There is a row for each diagnostic and group of items, such as a split, that can be
        compared. Items are paired where both runs had the same tests, or the same scenes.
        """
        if not isinstance(other, Result):
            raise InputError(f"other: must be the result of a run, not {type(other).__name__}.")
        first, second = self._lineage.specs[-1], other._lineage.specs[-1]
        if first.world.kind != second.world.kind:
            raise InputError(f"other: it is of {second.world.title}, not of {first.world.title}.")
        with library_call():
            same_world = world_key(first.world) == world_key(second.world)
            rows: list[dict[str, Any]] = []
            for one, twin in product(first.diagnostics, second.diagnostics):
                if one.kind == twin.kind and not matching.why_not_comparable(one, twin):
                    sides = self._scored(one), other._scored(twin)
                    rows += map(_compared, matching.groups(one.kind, *sides, same_world=same_world))
        if not rows:
            raise InputError("other: the runs have no split of a diagnostic with equal settings.")
        return frame(rows, _COMPARED, ("value", "low", "high", "p"))

    def _scored(self, diagnostic: Diagnostic) -> list[matching.Scored]:
        scored, seed = [], self._lineage.specs[-1].seed
        for number, item in enumerate(self._source.items()):
            if item["diagnostic"] == diagnostic.key() and not item["labels"]:
                data = item["data"]
                facts = ItemFacts(item["id"], item["split"], item["verdict"], data.get("given"))
                if matching.KEPT_FOR not in data and (trial := diagnostic.trial(facts, seed)):
                    score = item["score"] or 0
                    scored.append(matching.Scored(number, trial, score, facts.id, data.get(SCENE)))
        return scored

    def save(self, name: str) -> str:
        """Adds the run to the lab, in a study of this name, and returns the run's id."""
        with library_call():
            return self._source.save(checked_name(name))

    def __repr__(self) -> str:
        lines = [f"<Result of {title_of(self._lineage)} on {self._lineage.specs[-1].world.label()}"]
        overall = [metric for metric in self._metrics if not metric.labels]
        for diagnostic in dict.fromkeys(metric.diagnostic for metric in overall):
            metric = next(metric for metric in overall if metric.diagnostic == diagnostic)
            detail = "; ".join(filter(None, (formats.interval(metric), f"n = {metric.n:,}")))
            lines.append(f"  {diagnostic}: {metric.name} {formats.value(metric)} ({detail})")
        return "\n".join(lines) + ">"


def _compared(group: matching.Group) -> dict[str, Any]:
    """An unpaired row has the smaller sample's size as its `n`."""
    row = {"diagnostic": group.diagnostic, "items": group.sort, "paired": group.is_paired}
    return row | {"n": min(len(group.first), len(group.second))} | vars(group.difference)


def _narrowed(
    metrics: Sequence[Estimate], values: Sequence[object], wanted: object, refusal: str
) -> list[Estimate]:
    kept = [metric for metric, value in zip(metrics, values, strict=True) if value == wanted]
    if not kept:
        raise InputError(f"{refusal} {wanted!r}. Choose from {_listed(values)}.")
    return kept


def _listed(values: Iterable[object]) -> str:
    texts = list(dict.fromkeys(map(repr, values)))
    more = f", and {len(texts) - _MOST_LISTED} more in `metrics`" * (len(texts) > _MOST_LISTED)
    return ", ".join(texts[:_MOST_LISTED]) + more


def frame(
    rows: Iterable[Mapping[str, Any]], columns: Iterable[str], floats: Iterable[str]
) -> "pd.DataFrame":
    """Returns a DataFrame whose `floats` columns are numeric even if every value is missing."""
    import pandas as pd

    return pd.DataFrame(list(rows), columns=list(columns)).astype(dict.fromkeys(floats, float))
