"""All tests of one model in one world, as a ladder of six rungs with a verdict on each."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

from evaluation.registry import KINDS, MEASURES
from evaluation.results import Metric
from evaluation.specs import Lineage, RunSpec
from simulators.kinds import UserError
from simulators.worlds import World

Verdict = Literal["pass", "fail", "inconclusive", "not_applicable"]

PASS_MARK = 0.8
"""Of the way from the baseline to the oracle."""

_LEAST_FIT = 0.9
_TRIVIAL = {
    "uniform", "state-blind", "constant", "coin", "always_right", "copy", "coast", "chance", "mean",
    "random weights", "last token alone", "raw inputs",
}  # fmt: skip
# Lighter than the diagnostics' own defaults, so that a small network's card takes minutes.
_SETTINGS: Mapping[str, dict[str, Any]] = {
    "accuracy": {"n": 100},
    "next_token": {"n": 300},
    "length": {"n": 200},
    "probe": {"n": 100},
    "detours": {"p": 0.5},
    "inductive_bias": {"tasks": 20, "n": 500, "steps": 40, "learning_rate": 0.002, "splits": "id"},
    "transfer": {"steps": 100},
    "force_law": {"n": 300, "samples": 600, "steps": 200},
}


@dataclass(frozen=True)
class _Test:
    diagnostic: str
    metric: str
    shifted: bool = False
    """Whether it reads the OOD splits, of which the worst counts."""
    floor: float | None = None
    """Stands for the baseline where a trivial model scores perfectly."""
    only_with: str = ""
    """The metric that must then be above a trivial model's."""


# Each rung takes the first of its tests that applies.
_LADDER: Mapping[str, tuple[str, Sequence[_Test]]] = {
    "predicts": ("Predicts well", [
        _Test("length", "excess_cross_entropy"), _Test("next_token", "legal"),
        _Test("tv_distance", "tv"), _Test("accuracy", "accuracy"), _Test("routes", "valid"),
        _Test("next_position", "position_error"),
    ]),
    "generalises": ("Holds out of distribution", [
        _Test("length", "excess_cross_entropy", shifted=True),
        _Test("accuracy", "accuracy", shifted=True), _Test("detours", "random_detours"),
    ]),
    "readable": ("State is readable", [
        _Test("probe", "state_accuracy"), _Test("probe", "r2"), _Test("probe", "force_r2"),
    ]),
    "compresses": ("Treats equal states alike", [
        _Test("myhill_nerode", "compression_precision", floor=0, only_with="distinction_recall"),
    ]),
    "distinguishes": ("Tells different states apart", [
        _Test("myhill_nerode", "distinction_recall"), _Test("structure", "structure_strict"),
    ]),
    "learns_by_state": ("Learns new tasks by state", [
        _Test("inductive_bias", "ib_gap"),
        _Test("inductive_bias", "r_ib", floor=0, only_with="d_ib"),
    ]),
}  # fmt: skip


@dataclass(frozen=True)
class Rung:
    name: str
    title: str
    verdict: Verdict
    sentence: str
    diagnostic: str | None = None
    metric: Metric | None = None
    baseline: float | None = None
    oracle: float | None = None
    way: tuple[float, float, float] | None = None
    """The interval's worse end, the figure and the better end, from baseline (0) to oracle (1)."""


def _refusal(family: Lineage, diagnostic: Any) -> str | None:
    *earlier, last = family.specs
    try:
        Lineage([*earlier, last.model_copy(update={"diagnostics": (diagnostic,)})]).check()
    except UserError as error:
        return str(error).partition(": ")[2]
    return None


def _all_diagnostics(given: Iterable[Any] = ()) -> dict[str, Any]:
    kinds = KINDS["diagnostics"].items()
    usual = {key: kind.model_validate(_SETTINGS.get(key, {})) for key, kind in kinds}
    return usual | {each.kind: each for each in given}


def planned(family: Lineage) -> RunSpec:
    """The last spec with every diagnostic that applies. Those that it names keep their settings."""
    spec = family.specs[-1]
    named = spec.diagnostics if "diagnostics" in spec.model_fields_set else ()
    chosen = [d for d in _all_diagnostics(named).values() if d in named or not _refusal(family, d)]
    return spec.model_copy(update={"diagnostics": tuple(chosen)}) if chosen else spec


def rungs(family: Lineage, metrics: Sequence[Metric]) -> list[Rung]:
    """From the metrics of the family's last run, once it has succeeded."""
    spec = family.specs[-1]
    world, every = spec.world, _all_diagnostics(spec.diagnostics)
    refusals = {kind: _refusal(family, diagnostic) for kind, diagnostic in every.items()}
    found = []
    for name, (title, tests) in _LADDER.items():
        rung = Rung(name, title, "not_applicable", "This world has no such test.")
        tests = [test for test in tests if world.test_splits()[1:] or not test.shifted]
        usable = [
            test
            for test in tests
            if not refusals[test.diagnostic]
            and test.metric in every[test.diagnostic].metric_names(world)
        ]
        judged = (_judged(rung, test, world, metrics) for test in usable)
        if usable:
            missing = f"This run has no result for {every[usable[0].diagnostic].title}."
            rung = next(
                filter(None, judged), replace(rung, verdict="inconclusive", sentence=missing)
            )
        elif refused := [refusals[test.diagnostic] for test in tests if refusals[test.diagnostic]]:
            # That about the model says more than that about another sort of world.
            rung = replace(
                rung, sentence=f"{min(map(str, refused), key=lambda r: 'a world' in r)}."
            )
        found.append(rung)
    return found


def _judged(rung: Rung, test: _Test, world: World, metrics: Sequence[Metric]) -> Rung | None:
    splits = world.test_splits()[1:] if test.shifted else ("id",)
    readings = [r for split in splits if (r := _reading(rung, test, split, metrics))]
    if not readings:
        return None
    order = "fail", "inconclusive", "pass", "not_applicable"
    worst = min(readings, key=lambda each: (order.index(each.verdict), each.way or ()))
    if worst.verdict == "pass" and len(readings) < len(splits):
        sentence = f"It holds on {len(readings)} of {len(splits)} splits, and has not met the rest."
        return replace(rung, verdict="inconclusive", sentence=sentence)
    if test.shifted and worst.metric:
        where = f"At worst ({world.split_title(worst.metric.split).lower()}): "
        worst = replace(worst, sentence=where + worst.sentence[0].lower() + worst.sentence[1:])
    if test.only_with and worst.verdict != "not_applicable":
        other = _reading(rung, _Test(test.diagnostic, test.only_with), "id", metrics)
        if not other or not other.way or other.way[0] <= 0:
            is_blind = bool(other and other.way and other.way[1] <= 0)
            sentence = (
                "A model that says the same everywhere is perfect at this, and its "
                f"{MEASURES[test.only_with].title} is not shown to be above such a model's."
            )
            verdict: Verdict = "fail" if is_blind or worst.verdict == "fail" else "inconclusive"
            return replace(worst, verdict=verdict, sentence=sentence)
        if test.diagnostic == "inductive_bias" and other.verdict == "fail" != worst.verdict:
            worst = other
    fits = [
        m.value for m in metrics if m.name == "label_fit" and test.diagnostic == "inductive_bias"
    ]
    if worst.verdict == "fail" and fits and (fits[0] or 0) < _LEAST_FIT:
        sentence = (
            f"Its fine-tunes fit only {fits[0] or 0:.0%} of their own labels; give them more steps."
        )
        return replace(worst, verdict="inconclusive", sentence=sentence)
    return worst


def _reading(rung: Rung, test: _Test, split: str, metrics: Sequence[Metric]) -> Rung | None:
    alike = [m for m in metrics if (m.name, m.split) == (test.metric, split)]
    if not (own := next((m for m in alike if not m.labels), None)):
        return None
    rung = replace(rung, diagnostic=test.diagnostic, metric=own)
    controls = {m.labels["control"]: m.value for m in alike if list(m.labels) == ["control"]}
    if own.value is None and controls.get("oracle") is not None:
        sentence = f"The oracle has a figure here, and it has none: {own.note}."
        return replace(rung, verdict="fail", sentence=sentence)
    if own.value is None:
        return replace(rung, sentence=f"It is undefined here: {own.note}.")
    trivial = [value for name, value in controls.items() if name in _TRIVIAL and value is not None]
    is_error = MEASURES[test.metric].best == "low"
    if test.metric == "d_ib":  # a coin tells everything apart, but is not blind to the state
        trivial = [0.0]
    oracle = next(v for v in (controls.get("oracle"), float(not is_error)) if v is not None)
    baseline = (
        test.floor if test.floor is not None else (min if is_error else max)(trivial, default=0)
    )
    rung = replace(rung, baseline=baseline, oracle=oracle)
    if (baseline - oracle if is_error else oracle - baseline) < 1e-9:
        return replace(rung, sentence="A trivial rule does as well as the oracle here.")
    ends = (own.value, own.value) if own.low is None or own.high is None else (own.low, own.high)
    low, share, high = sorted((end - baseline) / (oracle - baseline) for end in (*ends, own.value))
    said = f"It comes {share:.0%} of the way from the baseline to the oracle"
    said = said if share > 0 else "It does no better than the baseline"
    rung, mark = replace(rung, way=(low, share, high)), f"the mark of {PASS_MARK:.0%}"
    if own.n > 1 and low >= PASS_MARK:
        return replace(rung, verdict="pass", sentence=f"{said}, clear of {mark}.")
    if own.n > 1 and high < PASS_MARK:
        return replace(rung, verdict="fail", sentence=f"{said}, clearly short of {mark}.")
    sentence = f"{said}, but n = {own.n:,} cannot place it on one side of {mark}."
    return replace(rung, verdict="inconclusive", sentence=sentence)
