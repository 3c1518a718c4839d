"""Chooses what a run's page opens on: each diagnostic's main figures, beside their controls."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from app.api.shapes import MetricShape
from app.formats import measure
from app.pages.runs.item_links import ItemCounts, Link
from evaluation.analysis.verdicts import Evidence
from evaluation.kinds import ORACLE
from evaluation.results import Metric
from evaluation.specs import RunSpec
from simulators.worlds import CORRECT


@dataclass(frozen=True)
class Reading:
    """One metric on one split, for the model and for the controls that it is read against."""

    model: MetricShape
    controls: dict[str, MetricShape]
    """By name: the best trivial baseline, then any control that does better, then the oracle."""
    items: dict[str, Link]

    @property
    def baseline(self) -> str | None:
        return next((name for name in self.controls if name != ORACLE), None)

    def position(self, value: float) -> float:
        """Places a value from 0 to 1 on the scale that the bars share, which always holds zero."""
        metrics = self.model, *self.controls.values()
        ends = [end for m in metrics for end in (m.value, m.low, m.high) if end is not None]
        if ORACLE not in self.controls and measure(self.model).better == "high":
            ends.append(1)  # what a probe's R² would be for the oracle
        low, high = (0, 1) if measure(self.model).percent else (min(0, *ends), max(0, *ends))
        return round(min(1, max(0, (value - low) / (high - low or 1))), 4)


@dataclass(frozen=True)
class Headline:
    """A diagnostic's result: its main figure, and its other leading metrics and splits."""

    diagnostic: str
    main: Reading
    others: list[Reading]
    meaning_of_right: str
    """When an item counts as right, which may ask for more than the main metric does."""


def shaped(diagnostic: str, metric: Metric) -> MetricShape:
    return MetricShape.model_validate(vars(metric) | {"diagnostic": diagnostic})


def headlines(
    spec: RunSpec, metrics: Sequence[tuple[str, Metric]], counts: ItemCounts
) -> Iterator[Headline]:
    """Yields a headline for each diagnostic that has measured anything so far."""
    for diagnostic in spec.diagnostics:
        measured = [metric for kind, metric in metrics if kind == diagnostic.kind]
        evidence = Evidence(diagnostic, spec.world, measured)
        if not (first := evidence.headline()):
            continue
        overall = [metric for metric in measured if not metric.labels]
        leading = diagnostic.metric_names(spec.world)[: diagnostic.leading]
        shown = [metric for metric in overall if metric.name == first.name]
        shown += [
            metric
            for name in leading
            if name != first.name and (metric := evidence.find(name, first.split))
        ]
        readings, linked = [], []
        for metric in shown:
            items = counts.behind(diagnostic.kind, metric)
            links = counts.by_judgement(items) if items and items not in linked else {}
            linked.append(items)
            controls = {
                name: shaped(diagnostic.kind, control)
                for name, control in _controls(evidence, metric).items()
            }
            readings.append(Reading(shaped(diagnostic.kind, metric), controls, links))
        meaning = diagnostic.verdict_meanings.get(CORRECT, "")
        yield Headline(diagnostic.kind, readings[0], readings[1:], meaning)


def _controls(evidence: Evidence, metric: Metric) -> dict[str, Metric]:
    """Returns the report card's baseline, a stronger control if there is one, and the oracle."""
    controls = evidence.controls(metric)
    rivals = [control for name, control in controls.items() if name != ORACLE]
    best = min if evidence.info(metric.name).better == "low" else max
    trivial = [baseline] if (baseline := evidence.baseline(metric)) else []
    strongest = best([*trivial, *rivals], key=lambda control: control.value or 0, default=None)
    chosen = filter(None, (*trivial, strongest, controls.get(ORACLE)))
    return {str(control.labels["control"]): control for control in chosen}
