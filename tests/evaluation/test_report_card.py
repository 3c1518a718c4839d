"""The card's verdicts on planted models."""

from dataclasses import replace

import numpy as np
import pytest

from evaluation.analysis import first_release, report_card
from evaluation.lineage import Lineage
from evaluation.models import trackers
from evaluation.models.trackers import Tracker
from evaluation.results import Metric
from evaluation.specs import RunSpec
from simulators.automata.lattice import Lattice
from simulators.automata.world import Automaton
from tests.fixtures.models import run_in_memory

TOMITA_3 = Automaton(name="tomita_3", length=16)
SMALL = {"length": 40, "next_token": 40, "same_state": 10, "myhill_nerode": 40, "extraction": 10}
SMALL |= {"detours": 5}
AUTOMATON = [{"kind": kind, "n": n} for kind, n in SMALL.items()]
AUTOMATON += [{"kind": "transfer", "n": 5, "samples": 20}]


def card(folder, world, model=None, kind="oracle", **more):
    spec = report_card.planned(
        Lineage([RunSpec.model_validate({"world": world, "model": kind} | more)])
    )
    found = run_in_memory(spec.model_dump(), model, folder)
    metrics = {kind: report.metrics for kind, report in found.reports.items()}
    return {check.name: check for check in report_card.checks(Lineage([spec]), metrics)}


def verdicts(checks):
    return "".join({"not_applicable": "-"}.get(r.verdict, r.verdict[0]) for r in checks.values())


@pytest.mark.parametrize(
    ("world", "more", "expected"),
    [
        (TOMITA_3, {"diagnostics": AUTOMATON}, "pp-ppp-"),
        (Lattice(states=2, length=12), {"diagnostics": AUTOMATON, "seed": 3}, "pp-ppp-"),
        (
            {"kind": "taxi", "size": 6},
            {"diagnostics": [{"kind": "map", "n": 5}, AUTOMATON[-1]]},
            "pp-ppp-",
        ),
        ("lever", {}, "p---p--"),
        ("weights", {"diagnostics": {"kind": "accuracy", "n": 30}}, "p------"),
    ],
    ids=str,
)
def test_the_oracle_passes_all_that_apply(world, more, expected, tmp_path):
    checks = card(tmp_path, world, **more)
    assert verdicts(checks) == expected
    assert "needs a model whose activations can be read" in checks["readable"].sentence


@pytest.mark.parametrize("probabilities", [[1 / 3] * 3, [0.45, 0.5, 0.05], [0.0, 1.0, 0.0]])
def test_a_model_that_says_the_same_everywhere_passes_nothing(probabilities, tmp_path):
    model = Tracker(0, lambda *_: 0, lambda _: np.array(probabilities))
    checks = card(tmp_path, TOMITA_3, model, diagnostics=AUTOMATON)
    assert verdicts(checks) == "ff-fff-"
    for name in ("compresses", "learns_by_state"):
        assert (
            checks[name].metric.value == 1 and "says the same everywhere" in checks[name].sentence
        )


def test_legal_tokens_from_a_wrong_automaton_are_caught(tmp_path):
    world, shorter = Lattice(states=5, length=30), Lattice(states=3, length=30)
    right = trackers.oracle(shorter)
    # It takes all beyond the third state for the third, so its likeliest token is always legal.
    model = trackers.Tracker(
        right.start, lambda s, t: min(max(s + t - 1, 0), 2), right.probabilities
    )
    values = {"world": world, "model": "oracle", "diagnostics": "next_token"}
    assert run_in_memory(values, model, tmp_path).reports["next_token"].metrics[0].value == 1
    checks = card(tmp_path, world, model, diagnostics=AUTOMATON)
    assert checks["distinguishes"].verdict == "fail" and "p" not in verdicts(checks)[3:]


def test_few_items_are_inconclusive(tmp_path):
    diagnostics = [{"kind": "accuracy", "n": 3}, {"kind": "inductive_bias", "n": 10, "tasks": 2}]
    checks = card(tmp_path, {"kind": "point_mass", "preset": "simple"}, diagnostics=diagnostics)
    assert (
        verdicts(checks)[:2] == "ii"
        and "n = 3, the result is too uncertain" in checks["predicts"].sentence
    )


def test_one_shift_passes_no_check_for_all(tmp_path):
    accuracy = {"kind": "accuracy", "n": 30, "splits": "id, ood_mag"}
    diagnostics = [accuracy, {"kind": "inductive_bias", "n": 10, "tasks": 2}]
    checks = card(tmp_path, {"kind": "point_mass", "preset": "simple"}, diagnostics=diagnostics)
    assert verdicts(checks)[:2] == "pi" and "1 of 4 splits" in checks["generalises"].sentence


def test_a_model_without_a_figure_fails_where_the_oracle_has_one():
    family = Lineage([RunSpec.model_validate({"world": "orbits", "model": "oracle"})])
    own = Metric("position_error", "id", None, None, None, 9, note="it is not finite")
    oracle = replace(own, value=0.0, labels={"control": "oracle"})
    family = Lineage([report_card.planned(family)])
    assert report_card.checks(family, {"next_position": [own, oracle]})[0].verdict == "fail"


def figure(name, value, control=None):
    labels = {"control": control} if control else {}
    return Metric(name, "id", value, value - 0.01, value + 0.01, 100, labels)


def judged(world, model, metrics, **options):
    family = Lineage([RunSpec.model_validate({"world": world, "model": model})])
    return {check.name: check for check in report_card.checks(family, metrics, **options)}


@pytest.mark.parametrize(
    ("value", "verdict", "said"),
    [
        (0.85, "fail", ("85%", "72%", "94%")),
        (0.9439, "inconclusive", ("94.39%", "72.00%", "94.40%")),
    ],
)
def test_the_sentence_gives_the_value_the_baseline_and_the_mark(value, verdict, said):
    controls = {None: value, "random weights": 0.72, "last token alone": 0.6, "base model": 0.8}
    metrics = [figure("state_accuracy", value, name) for name, value in controls.items()]
    check = judged(TOMITA_3, "scratch", {"probe": metrics})["readable"]
    assert check.verdict == verdict
    assert check.sentence.startswith(
        "A linear probe reads the state with {} accuracy. "
        "Random weights give {}, and passing needs {}.".format(*said)
    )


def test_the_bar_is_set_by_the_best_control_that_knows_nothing():
    controls = {None: 0.076, "oracle": 0, "uniform": 0.42, "state-blind": 0.18, "ngram": 0.1}
    metrics = [figure("excess_cross_entropy", value, name) for name, value in controls.items()]
    check = judged(TOMITA_3, "scratch", {"length": metrics})["predicts"]
    assert (check.verdict, check.baseline) == ("fail", 0.18)


def test_a_test_that_the_first_release_lacked_leaves_its_cards_complete():
    family = Lineage([RunSpec.model_validate({"world": "othello", "model": "scratch"})])
    newer = first_release.refused_diagnostics(family)
    old, new = (judged("othello", "scratch", {}, newer=n)["generalises"] for n in (newer, ()))
    assert (old.verdict, new.verdict) == ("not_applicable", "inconclusive")
    assert old.can_be_run and new.can_be_run
