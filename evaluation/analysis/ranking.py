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
from evaluation.diagnostics.questions.sample_scores import ATTEMPTS
from evaluation.models.controls import Oracle
from evaluation.registry import metric_info
from evaluation.statistics import EXACT
from simulators.extras import ReadsOutputs
from simulators.worlds import Json

ItemErrors = Callable[[Sequence[str], str, str], Mapping[str, Mapping[str, float | None]]]
"""Maps runs, a diagnostic and a split to the stored errors, by run id and item id."""

_NO_BEST = "No cell is marked best"


@dataclass(frozen=True)
class Ranking:
    """The significantly best configuration, if there is one, and a sentence that explains it."""

    sentence: str = ""
    best: Configuration | None = None
    pair: tuple[str, ...] = ()
    """The ids of the runs to compare: the closest rival's, then the leader's."""


def rank(view: WorldView, item_errors: ItemErrors) -> Ranking:
    """Ranks the view's results, except the oracle and results with a caveat, like upper bounds."""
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
    if obstacle := _why_not_comparable(view, list(results.values())):
        return Ranking(f"{_NO_BEST}, as {obstacle}.")
    sign = -1 if measure.best == "high" else 1
    leader, *others = sorted(results, key=lambda member: sign * (results[member].value or 0))
    needed = {other: _items_to_separate(results[leader], results[other]) for other in others}
    close = [other for other in others if len(other.runs) == 1 and needed[other]]
    # A sampled item's error is that of its vote, which does not decide its mean or its pass@k.
    if (
        measure.by_tolerance
        and view.metric.name not in ATTEMPTS
        and len(leader.runs) == 1
        and close
    ):
        needed |= _items_for_paired_test(
            results[leader], [results[other] for other in close], item_errors
        )
    rival = max(others, key=needed.__getitem__)
    first, second = title(leader), title(rival)
    pair = tuple(member.source(view.metric.diagnostic).run.id for member in (rival, leader))
    if not needed[rival]:
        competing = " that competes" * (len(results) < len(view.in_order))
        sentence = f"{first} is significantly better than every other result{competing}."
        if leader.is_trained and len(leader.runs) == 1:
            sentence += " It has one seed, so the test covers items and not seeds."
        return Ranking(sentence, leader, pair)
    if math.isinf(needed[rival]):
        return Ranking(f"{_NO_BEST}: {first} and {second} are tied.", None, pair)
    if {results[leader].note, results[rival].note} <= {EXACT, OVER_SEEDS}:
        return Ranking(
            f"{_NO_BEST}: more seeds are needed to tell {first} from {second}.", None, pair
        )
    more = float(f"{max(1, needed[rival] - results[leader].n):.2g}")
    hint = ", unless it is their seeds that differ" * bool(leader.runs[1:] or rival.runs[1:])
    sentence = f"{_NO_BEST}. About {more:,.0f} more items would separate {first} from {second}"
    return Ranking(f"{sentence}, if their gap holds{hint}.", None, pair)


def _why_not_comparable(view: WorldView, results: Sequence[Result]) -> str:
    """Returns why these results cannot be ranked, or an empty string if they can."""
    kind, configurations = view.metric.diagnostic, [result.configuration for result in results]
    if len({member.scorer_versions.get(kind) for member in configurations}) > 1:
        return "the runs were scored by different versions of the scorer"
    is_recounted = bool(counted_metrics(view.offered, kind))
    tests = [_test_settings(result, is_recounted) for result in results]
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


def _test_settings(result: Result, is_recounted: bool) -> dict[str, Json]:
    """Returns the settings that decide a split's items and how they are scored.

    `is_recounted` says that the table counts all runs of this diagnostic at one tolerance.
    """
    configuration, kind = result.configuration, result.diagnostic
    diagnostic = configuration.diagnostic(kind)
    settings = diagnostic.model_dump(mode="json") if diagnostic else configuration.diagnostics[kind]
    model = configuration.specs[0]["model"]
    if isinstance(configuration.world, ReadsOutputs) and model["kind"] == "outputs":
        settings = {**settings, "items_from": model["file"]}  # A file of routes has its own trips.
    ignored = ["splits", "items", "recheck"] + ["tolerance"] * is_recounted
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


def _items_for_paired_test(
    leader: Result, rivals: Sequence[Result], item_errors: ItemErrors
) -> dict[Configuration, float]:
    """Returns the number of items that a paired test needs to separate the leader from each rival.

    The number is 0 if they already differ significantly. Rivals whose items were not all stored are
    left out.
    """
    runs = [result.runs[0] for result in (leader, *rivals)]
    errors = item_errors(runs, leader.diagnostic, leader.split)
    names = sorted(errors[runs[0]])

    def is_correct(run: str) -> np.ndarray:
        return np.array([is_within(errors[run][n], leader.tolerance or 0) for n in names], float)

    needed = {}
    for rival in rivals:
        if len(names) == leader.n and sorted(errors[rival.runs[0]]) == names:
            paired = pairing.difference(is_correct(rival.runs[0]), is_correct(runs[0]))
            needed[rival.configuration] = 0 if paired.is_settled else paired.needed or math.inf
    return needed


def _items_to_separate(first: Result, second: Result) -> float:
    """Returns the number of items at which the intervals would stop overlapping.

    The number is 0 if they already do not overlap.
    """
    lower, upper = sorted((first, second), key=lambda result: result.value or 0)
    below, above = lower.value or 0, upper.value or 0
    reach = 0 if upper.low is None else above - upper.low
    reach += 0 if lower.high is None else lower.high - below
    gap = above - below
    return 0 if gap > reach else max(1, first.n) * min(reach / gap, 1e6) ** 2 if gap else math.inf
