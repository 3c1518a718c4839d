"""The report card: a verdict on each of seven checks of one model in one world.

Each diagnostic declares the checks that it can decide, so nothing here names a diagnostic.
"""

from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

from pydantic import ValidationError

from evaluation.analysis import verdicts
from evaluation.analysis.verdicts import Check, Evidence
from evaluation.checks import CHECK_TITLES, CardTest
from evaluation.kinds import ORACLE, Diagnostic
from evaluation.lineage import Lineage
from evaluation.registry import KINDS
from evaluation.results import Metric
from evaluation.specs import RunSpec
from simulators.kinds import UserError

MetricsByDiagnostic = Mapping[str, Sequence[Metric]]

_NEWER_THAN_THE_RUN = "This check was not run, because no test of it applied when the run was made"


@dataclass(frozen=True)
class Headline:
    """The first metric of a diagnostic that decides none of the checks, beside its controls."""

    diagnostic: str
    title: str
    metric: Metric
    oracle: Metric | None
    baseline: Metric | None
    """The best result of a trivial baseline, whose name is in the label `control`."""


def planned(lineage: Lineage) -> RunSpec:
    """Returns the last spec with every diagnostic that applies.

    The diagnostics that the spec names keep their settings.
    """
    spec = lineage.specs[-1]
    named = spec.diagnostics if "diagnostics" in spec.model_fields_set else ()
    chosen = [
        diagnostic
        for diagnostic in _all_diagnostics(named)
        if diagnostic in named or not _refusal(lineage, diagnostic)
    ]
    return spec.model_copy(update={"diagnostics": tuple(chosen), "select": {}}) if chosen else spec


def checks(
    lineage: Lineage, metrics: MetricsByDiagnostic, *, newer: Collection[str] = ()
) -> list[Check]:
    """Returns the verdicts on the last run of a lineage. `metrics` is empty until it succeeds.

    `newer` names the diagnostics that could not run when the run was made.
    """
    world = lineage.specs[-1].world
    diagnostics = [d for d in _all_diagnostics(lineage.specs[-1].diagnostics) if d.card_tests]
    refusals = {
        diagnostic.kind: _refusal(lineage, diagnostic)
        or (_NEWER_THAN_THE_RUN if diagnostic.kind in newer else None)
        for diagnostic in diagnostics
    }
    tests = [
        (test, Evidence(diagnostic, world, metrics.get(diagnostic.kind, ())))
        for diagnostic in diagnostics
        for test in diagnostic.card_tests
        if world.test_splits()[1:] or not test.shifted
    ]
    tests.sort(key=lambda pair: pair[0].priority)
    return [
        _decide(
            Check(name, title, "not_applicable", "This world has no such test."),
            [(test, evidence) for test, evidence in tests if test.check == name],
            refusals,
        )
        for name, title in CHECK_TITLES.items()
    ]


def headlines(
    spec: RunSpec, metrics: MetricsByDiagnostic, decided: Sequence[Check]
) -> list[Headline]:
    """Returns a headline for each of the run's diagnostics that decided none of the checks."""
    deciding, listed = {check.diagnostic for check in decided}, []
    for diagnostic in spec.diagnostics:
        evidence = Evidence(diagnostic, spec.world, metrics.get(diagnostic.kind, ()))
        if diagnostic.kind not in deciding and (metric := evidence.headline()):
            oracle, baseline = evidence.controls(metric).get(ORACLE), evidence.baseline(metric)
            listed.append(Headline(diagnostic.kind, diagnostic.title, metric, oracle, baseline))
    return listed


def _all_diagnostics(given: Iterable[Diagnostic]) -> list[Diagnostic]:
    """Returns the given diagnostics, and every other one with its settings for a card."""
    diagnostics: dict[str, Diagnostic] = {}
    for key, kind in KINDS["diagnostics"].items():
        with suppress(ValidationError):  # It has a required parameter, so it must be given.
            diagnostics[key] = kind.model_validate(dict(kind.card_settings))
    return list((diagnostics | {diagnostic.kind: diagnostic for diagnostic in given}).values())


def _refusal(lineage: Lineage, diagnostic: Diagnostic) -> str | None:
    """Returns why the last run could not use this diagnostic, or None if it could."""
    *earlier, last = lineage.specs
    try:
        alone = last.model_copy(update={"diagnostics": (diagnostic,), "select": {}})
        Lineage([*earlier, alone]).check()
    except UserError as error:
        return str(error).partition(": ")[2]
    return None


def _decide(
    untested: Check,
    tests: Sequence[tuple[CardTest, Evidence]],
    refusals: Mapping[str, str | None],
) -> Check:
    """Returns the verdict of the first test that has results, or says why none has."""
    pending, reasons, pertinent = list[Diagnostic](), list[str](), list[str]()
    for test, evidence in tests:
        diagnostic = evidence.diagnostic
        is_reported = test.metric in diagnostic.metric_names(evidence.world)
        if is_reported and (judged := verdicts.judge(untested, test, evidence)):
            return judged
        if test.optional:
            continue
        if reason := refusals[diagnostic.kind]:
            reasons.append(reason)
            # A world that says why it lacks an ability needs no word about other types of world.
            explained = evidence.world.why_lacking.keys()
            if explained and diagnostic.needs & {*explained, *evidence.world.offers}:
                pertinent.append(reason)
        elif is_reported:
            pending.append(diagnostic)
    if pending:
        sentence = f"This run has no result for {pending[0].title}."
        return replace(untested, verdict="inconclusive", sentence=sentence, can_be_run=True)
    if _NEWER_THAN_THE_RUN in reasons:
        return replace(untested, sentence=f"{_NEWER_THAN_THE_RUN}.", can_be_run=True)
    if reasons:
        # A reason about the model says more than one about another type of world.
        reason = min(pertinent or reasons, key=lambda text: "a world" in text)
        return replace(untested, sentence=f"{reason}.")
    return untested
