"""Computes the metrics and figures of an intervention from its stored trials."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from evaluation import statistics
from evaluation.diagnostics.interventions import outcomes
from evaluation.diagnostics.interventions.outcomes import (
    EDIT,
    ERRORS,
    MODEL,
    RANDOM_WEIGHTS,
    SITE_NAMES,
    SUCCESS,
    Outcome,
)
from evaluation.results import Figure, Labels, Metric, Report
from simulators.worlds import Json

MAY_RECOMPUTE = (
    "If only the next prediction follows an edit, that does not prove that the model lacks a "
    "state: a transformer may recompute it from the prefix."
)

_CAPTIONS = {
    SUCCESS: "The share of predictions that are closer to the truth from the new state than to "
    "the truth from the old one.",
    ERRORS: "With N legal moves on the edited board, the false positives and false negatives among "
    "the model's top N moves.",
}
_TITLES = {
    SUCCESS: "Predictions that follow an edit of the state",
    ERRORS: "Errors after an edit of the board",
}
_ENOUGH_COVERAGE = 0.95


def report(names: Sequence[str], units: Mapping[str, Json]) -> Report:
    """Returns the metrics with these names, for the model and for each control."""
    stored = {unit: Outcome(**units[unit]) for unit in (MODEL, RANDOM_WEIGHTS) if unit in units}
    metrics = [
        metric
        for name in names
        for unit, outcome in stored.items()
        for metric in _metrics(name, unit, outcome)
    ]
    if MODEL not in stored or not stored[MODEL].scores.get(SUCCESS):
        return Report(metrics)
    if "delay" in stored[MODEL].conditions[0]:
        return Report(metrics, {name: _by_delay(name, stored[MODEL], metrics) for name in names})
    return Report(metrics, {SUCCESS: _heat_map(stored[MODEL], metrics)})


def _metrics(name: str, unit: str, outcome: Outcome) -> Iterator[Metric]:
    """Yields each variant's headline, and then its result in each condition that it met."""

    def pooled(variant: str, conditions: list[int]) -> Metric:
        rows = outcome.totals(name, variant, conditions)
        if name == SUCCESS and len(conditions) == 1 and len(rows):
            return statistics.proportion(name, "id", rows[:, 0].sum(), len(rows))
        is_share = name == SUCCESS
        return statistics.of_totals(name, "id", rows, if_undefined=outcome.if_empty, share=is_share)

    for variant, rows in (outcome.scores.get(name) or {EDIT: []}).items():
        control = variant if unit == MODEL else unit
        labels: Labels = {} if control == EDIT else {"control": control}
        headline = pooled(variant, outcome.headline)
        if variant == EDIT and headline.value is not None:
            headline = replace(headline, note=headline.note or _note(outcome))
        yield replace(headline, labels=labels)
        measured = {condition for _, condition, _ in rows}
        for index, condition in enumerate(outcome.conditions):
            if "delay" in condition or (index in measured and not labels):
                yield replace(pooled(variant, [index]), labels={**labels, **condition})


def _note(outcome: Outcome) -> str:
    note = f"{SITE_NAMES[outcome.site]}, {outcome.setting}"
    if outcome.coverage < _ENOUGH_COVERAGE:
        note += f"; only {outcome.coverage:.0%} of prefixes have a state that is common on train"
    return note


def _by_delay(name: str, outcome: Outcome, metrics: Sequence[Metric]) -> Figure:
    curves: dict[str, list[Metric]] = {}
    for metric in metrics:
        if metric.name == name and "delay" in metric.labels:
            curves.setdefault(str(metric.labels.get("control", EDIT)), []).append(metric)
    delays = [int(condition["delay"]) for condition in outcome.conditions]
    first, last = outcome.headline[0], outcome.headline[-1]
    headline = f"pools delays {first} to {last}" if first < last else f"is delay {first}"
    caption = (
        f"{_CAPTIONS[name]} The edit changes {SITE_NAMES[outcome.site]}, with {outcome.setting}. "
        f"The headline {headline}."
    )
    figure: Figure = {
        "title": _TITLES[name],
        "caption": caption + f" {MAY_RECOMPUTE}" * (outcome.site == "residual"),
        "x_title": "tokens read after the edit",
        "x_ticks": [(delay, str(delay)) for delay in delays],
        "series": [statistics.series(variant, delays, curve) for variant, curve in curves.items()],
    }
    axis: Figure = {"y_percent": True} if name == SUCCESS else {"y_title": "errors"}
    return figure | axis


def _heat_map(outcome: Outcome, metrics: Sequence[Metric]) -> Figure:
    cells = {(m.labels.get("position"), m.labels.get("layer")): m.value for m in metrics}
    [unedited] = (m.value for m in metrics if m.labels == {"control": outcomes.NO_EDIT})
    positions, layers = (
        list(dict.fromkeys(condition[key] for condition in outcome.conditions))
        for key in ("position", "layer")
    )
    z = [[cells[position, layer] for layer in layers] for position in positions]
    return {
        "title": "Answers that follow a patch, by layer and position",
        "caption": f"A patch copies {SITE_NAMES[outcome.site]} from a prompt that differs in one "
        "number. Each cell is the share of pairs in which that prompt's answer becomes the "
        f"likelier one. With no edit it is {unedited:.0%}. The headline is {outcome.setting}, "
        "which did best on dev.",
        "x_title": "layer",
        "maps": [{"name": MODEL, "x": list(layers), "y": list(positions), "z": z}],
    }
