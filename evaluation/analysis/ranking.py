"""Names the best result of a table, but only if it is significantly better than every other."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from evaluation.analysis import pairing
from evaluation.analysis.configurations import Configuration
from evaluation.analysis.pooling import OVER_SEEDS, is_within
from evaluation.analysis.results_table import MetricKey, Result
from evaluation.analysis.views import WorldView
from evaluation.models.controls import Oracle
from evaluation.registry import metric_info
from evaluation.statistics import EXACT
from simulators.extras import ReadsOutputs
from simulators.worlds import Json

ItemErrors = Callable[[Sequence[str], str, str], Mapping[str, Mapping[str, float | None]]]
"""Given runs, a diagnostic and a split, it returns the stored errors by run and item id."""

_NONE = "No cell is marked best"


@dataclass(frozen=True)
class Ranking:
    sentence: str = ""
    best: Configuration | None = None
    pair: tuple[str, ...] = ()
    """The runs to compare: the closest rival's, and the leader's."""


def rank(view: WorldView, item_errors: ItemErrors) -> Ranking:
    """The oracle does not compete, nor does a result with a caveat, such as an upper bound."""
    measure, title = metric_info(view.metric.name, view.metric.diagnostic), view.table.title
    results = {
        configuration: result
        for configuration in view.in_order
        if configuration.is_finished
        and configuration.run.model_label != Oracle.title
        and not configuration.caveats
        and (result := view.headline(configuration))
        and result.value is not None
    }
    if not measure.best or len(results) < 2:
        return Ranking()
    if obstacle := _obstacle(view, list(results.values())):
        return Ranking(f"{_NONE}, as {obstacle}.")
    sign = -1 if measure.best == "high" else 1
    leader, *others = sorted(results, key=lambda each: sign * (results[each].value or 0))
    needed = {each: _items_to_separate(results[leader], results[each]) for each in others}
    close = [each for each in others if len(each.runs) == 1 and needed[each]]
    if measure.by_tolerance and len(leader.runs) == 1 and close:
        needed |= _paired(results[leader], [results[each] for each in close], item_errors)
    rival = max(others, key=needed.__getitem__)
    first, second, pair = title(leader), title(rival), (rival.run.id, leader.run.id)
    if not needed[rival]:
        competing = " that competes" * (len(results) < len(view.in_order))
        sentence = f"{first} is significantly better than every other result{competing}."
        return Ranking(sentence, leader, pair)
    if math.isinf(needed[rival]):
        return Ranking(f"{_NONE}: {first} and {second} are level.", None, pair)
    if {results[leader].note, results[rival].note} <= {EXACT, OVER_SEEDS}:
        return Ranking(f"{_NONE}: more seeds are needed to tell {first} from {second}.", None, pair)
    more = float(f"{max(1, needed[rival] - results[leader].n):.2g}")
    hint = ", unless it is their seeds that differ" * bool(leader.runs[1:] or rival.runs[1:])
    sentence = f"{_NONE}. About {more:,.0f} more items would separate {first} from {second}"
    return Ranking(f"{sentence}, if their gap holds{hint}.", None, pair)


def _obstacle(view: WorldView, results: Sequence[Result]) -> str:
    """Returns why these results cannot be ranked, or nothing if they can."""
    kind, configurations = view.metric.diagnostic, [result.configuration for result in results]
    if len({each.run.scorer_versions.get(kind) for each in configurations}) > 1:
        return "the runs were scored by different versions of the scorer"
    tests = [_test_settings(result) for result in results]
    if any(test != tests[0] for test in tests):
        return "the runs were tested on different items or with different settings"
    most = max(result.n for result in results)
    for result in results:
        # A mean over the readable answers flatters a model that skips the hard items.
        asked = max(most, _items_asked(view, result))
        if result.n < asked or None in result.values:
            title = view.table.title(result.configuration)
            return f"the figure of {title} covers only some of the items or seeds"
    if any(result.low is None and result.note != EXACT for result in results):
        return "one result has no interval"
    return ""


def _test_settings(result: Result) -> dict[str, Json]:
    """Returns the settings that decide a split's items and how they are scored."""
    configuration, kind = result.configuration, result.diagnostic
    diagnostic = configuration.diagnostic(kind)
    settings = diagnostic.model_dump(mode="json") if diagnostic else configuration.diagnostics[kind]
    model = configuration.specs[0]["model"]
    if isinstance(configuration.world, ReadsOutputs) and model["kind"] == "outputs":
        settings = {**settings, "items_from": model["file"]}  # A file of routes has its own trips.
    ignored = "splits", "items", "recheck", "tolerance"
    return {name: value for name, value in settings.items() if name not in ignored}


def counted_metrics(offered: Mapping[str, MetricKey], kind: str) -> list[MetricKey]:
    """Returns the diagnostic's metrics that count every item, whether answered or not."""
    return [
        m
        for m in offered.values()
        if m.diagnostic == kind and metric_info(m.name, m.diagnostic).by_tolerance
    ]


def _items_asked(view: WorldView, result: Result) -> int:
    results = view.table.results[result.configuration]
    counts = (
        results.get(m, result.split) for m in counted_metrics(view.offered, result.diagnostic)
    )
    return max((count.n for count in counts if count), default=0)


def _paired(
    leader: Result, rivals: Sequence[Result], item_errors: ItemErrors
) -> dict[Configuration, float]:
    """Returns the items that a paired test needs for each rival whose items were all kept."""
    runs = [result.runs[0] for result in (leader, *rivals)]
    errors = item_errors(runs, leader.diagnostic, leader.split)
    names = sorted(errors[runs[0]])

    def hits(run: str) -> np.ndarray:
        return np.array([is_within(errors[run][n], leader.tolerance or 0) for n in names], float)

    needed = {}
    for rival in rivals:
        if len(names) == leader.n and sorted(errors[rival.runs[0]]) == names:
            paired = pairing.difference(hits(rival.runs[0]), hits(runs[0]))
            needed[rival.configuration] = 0 if paired.is_settled else paired.needed or math.inf
    return needed


def _items_to_separate(first: Result, second: Result) -> float:
    """Returns the items with which the intervals would no longer overlap, or 0 if they do not."""
    lower, upper = sorted((first, second), key=lambda result: result.value or 0)
    below, above = lower.value or 0, upper.value or 0
    reach = 0 if upper.low is None else above - upper.low
    reach += 0 if lower.high is None else lower.high - below
    gap = above - below
    return 0 if gap > reach else max(1, first.n) * min(reach / gap, 1e6) ** 2 if gap else math.inf
