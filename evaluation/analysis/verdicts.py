"""Turns a metric and its controls into the verdict of one check, and says why in a sentence."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

from evaluation.checks import CardTest
from evaluation.diagnostics.sequences.top_k import CASE_LABEL
from evaluation.kinds import ORACLE, Diagnostic
from evaluation.model_limits import SKIPPED
from evaluation.registry import metric_info
from evaluation.results import Metric, MetricInfo
from simulators.worlds import World

Verdict = Literal["pass", "fail", "inconclusive", "not_applicable"]

PASS_MARK = 0.8
"""The fraction of the gap between the baseline and the oracle that a model must close to pass."""

_WORST_FIRST = "fail", "inconclusive", "pass", "not_applicable"
_LEAST_RANGE = 1e-9
_MOST_EXTRA_DIGITS = 3


class Progress(NamedTuple):
    """A value and its interval, on a scale from the baseline (0) to the oracle (1)."""

    low: float
    value: float
    high: float


@dataclass(frozen=True)
class Check:
    """One of the checks on a report card, with its verdict and the evidence for it."""

    name: str
    title: str
    verdict: Verdict
    sentence: str
    diagnostic: str | None = None
    metric: Metric | None = None
    baseline: float | None = None
    oracle: float | None = None
    progress: Progress | None = None
    can_be_run: bool = False
    """Whether a new run with every diagnostic would measure what this run lacks."""


@dataclass(frozen=True)
class Evidence:
    """What one diagnostic reported in one run."""

    diagnostic: Diagnostic
    world: World
    metrics: Sequence[Metric]

    def info(self, name: str) -> MetricInfo:
        return metric_info(name, self.diagnostic.kind)

    def find(self, name: str, split: str) -> Metric | None:
        """Returns the tested model's overall result for this metric and split."""
        overall = (metric for metric in self.metrics if not metric.labels)
        return next((m for m in overall if (m.name, m.split) == (name, split)), None)

    def headline(self) -> Metric | None:
        """Returns the first overall metric, in the order in which the diagnostic declares them."""
        overall = [metric for metric in self.metrics if not metric.labels]
        names = self.diagnostic.metric_names(self.world)
        declared = (metric for name in names for metric in overall if metric.name == name)
        return next(declared, overall[0] if overall else None)

    def controls(self, metric: Metric) -> dict[str, Metric]:
        """Returns the same metric for each control that has a value, by the control's name."""
        return {
            str(other.labels["control"]): other
            for other in self.metrics
            if (other.name, other.split, *other.labels) == (metric.name, metric.split, "control")
            and other.value is not None
        }

    def baseline(self, metric: Metric) -> Metric | None:
        """Returns the same metric for the best control that uses no knowledge of the world."""
        names = {*self.world.baselines} - {*self.world.informed_baselines}
        names |= self.diagnostic.trivial_controls.keys()
        trivial = [control for name, control in self.controls(metric).items() if name in names]
        best = min if self.info(metric.name).better == "low" else max
        return best(trivial, key=lambda control: control.value or 0, default=None)


def judge(untested: Check, test: CardTest, evidence: Evidence) -> Check | None:
    """Returns the check as this test decides it, or None if the run has no result for the test."""
    splits = evidence.world.test_splits()[1:] if test.shifted else ("id",)
    results = [result for split in splits if (result := _on_split(untested, test, split, evidence))]
    if not results:
        return None
    check = min(results, key=lambda r: (_WORST_FIRST.index(r.verdict), r.progress or ()))
    notes = [result.metric.note or "" for result in results if result.metric]
    tested = len(results) - sum(note.startswith(SKIPPED) for note in notes)
    if check.verdict == "pass" and tested < len(splits):
        sentence = (
            f"The model passes on {tested} of {len(splits)} splits, "
            "and was not tested on the others."
        )
        can_be_run = len(results) < len(splits)
        return replace(untested, verdict="inconclusive", sentence=sentence, can_be_run=can_be_run)
    if test.shifted and check.metric:
        title = evidence.world.split_title(check.metric.split).lower()
        check = replace(check, sentence=f"{check.sentence} This is the worst split: {title}.")
    if test.companion and check.verdict != "not_applicable":
        companion = _on_split(untested, test.companion, "id", evidence)
        if not (companion and companion.progress and companion.progress.low > 0):
            return _like_a_constant_model(check, companion, evidence.info(test.companion.metric))
        if test.companion.can_fail and companion.verdict == "fail" and check.verdict != "fail":
            check = companion
    if check.verdict == "fail" and (doubt := evidence.diagnostic.failure_caveat(evidence.metrics)):
        return replace(check, verdict="inconclusive", sentence=doubt)
    if check.verdict == "pass" and (doubt := evidence.diagnostic.pass_caveat(evidence.metrics)):
        return replace(check, verdict="inconclusive", sentence=doubt)
    return check


def _like_a_constant_model(check: Check, companion: Check | None, info: MetricInfo) -> Check:
    """Rules out a pass when the model has not been shown to beat a constant model."""
    is_no_better = companion and companion.progress and companion.progress.value <= 0
    sentence = (
        "A model that says the same everywhere scores perfectly here, so passing also needs "
        f"a better score than such a model's on {info.title}. This run does not show that."
    )
    verdict: Verdict = "fail" if is_no_better or check.verdict == "fail" else "inconclusive"
    return replace(check, verdict=verdict, sentence=sentence)


def _on_split(untested: Check, test: CardTest, split: str, evidence: Evidence) -> Check | None:
    """Returns the verdict of a test on one split, or None if the test has no result there."""
    if not (metric := evidence.find(test.metric, split)):
        return None
    info = evidence.info(metric.name)
    oracle_metric, control = evidence.controls(metric).get(ORACLE), evidence.baseline(metric)
    if test.optional and not (oracle_metric and control):
        return None
    check = replace(untested, diagnostic=evidence.diagnostic.kind, metric=metric)
    is_bounded = any(m.name == metric.name and CASE_LABEL in m.labels for m in evidence.metrics)
    if metric.value is None and is_bounded:  # the server hid the answer; the model did not fail
        sentence = f"{info.title} is undefined here: {metric.note}."
        return replace(check, verdict="inconclusive", sentence=sentence)
    if metric.value is None and oracle_metric:
        sentence = f"The oracle has a result here, but the model has none: {metric.note}."
        return replace(check, verdict="fail", sentence=sentence)
    if metric.value is None:
        return replace(check, sentence=f"{info.title} is undefined here: {metric.note}.")

    is_error = info.best == "low"
    control = control if test.floor is None else None
    oracle = (oracle_metric.value or 0.0) if oracle_metric else float(not is_error)
    baseline = (control.value if control else test.floor) or 0.0
    check = replace(check, baseline=baseline, oracle=oracle)
    if (baseline - oracle if is_error else oracle - baseline) < _LEAST_RANGE:
        return replace(check, sentence="A trivial rule does as well as the oracle here.")

    ends = [metric.value if end is None else end for end in (metric.low, metric.high)]
    shares = sorted((end - baseline) / (oracle - baseline) for end in (*ends, metric.value))
    progress, pass_value = Progress(*shares), baseline + PASS_MARK * (oracle - baseline)
    value_text, baseline_text, mark_text = _distinct_texts(info, metric.value, baseline, pass_value)
    result = test.sentence.replace("{}", value_text) or f"The model's {info.title} is {value_text}."
    needs = f"needs {mark_text}{' or less' if is_error else ''}."
    if control:
        name = str(control.labels["control"])
        default = f"The baseline “{name}” gives"
        opening = evidence.diagnostic.trivial_controls.get(name, default)
        sentence = f"{result} {opening} {baseline_text}, and passing {needs}"
    else:
        sentence = f"{result} Passing {needs}"
    check = replace(check, progress=progress, sentence=sentence)
    if metric.n > 1 and progress.low >= PASS_MARK:
        return replace(check, verdict="pass")
    if metric.n > 1 and progress.high < PASS_MARK:
        return replace(check, verdict="fail")
    too_few = f"With n = {metric.n:,}, the result is too uncertain to decide."
    return replace(check, verdict="inconclusive", sentence=f"{sentence} {too_few}")


def _distinct_texts(info: MetricInfo, *values: float) -> list[str]:
    """Formats the values with the fewest digits that keep them distinct, also from 0% and 100%."""
    landmarks = {*values, 0.0, 1.0} if info.percent else {*values}

    def text(value: float, extra_digits: int) -> str:
        written = f"{value:.{extra_digits}%}" if info.percent else f"{value:.{3 + extra_digits}g}"
        return written.replace("-", "−")

    most_apart = max(
        range(_MOST_EXTRA_DIGITS + 1), key=lambda digits: len({text(v, digits) for v in landmarks})
    )
    return [text(value, most_apart) for value in values]
