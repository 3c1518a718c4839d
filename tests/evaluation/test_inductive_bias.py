"""The fine-tuning diagnostics against golden vectors, the oracle and planted learners."""

import csv
import json

import numpy as np
import pytest

from evaluation import statistics
from evaluation.diagnostics.physics import laws
from evaluation.diagnostics.transfer import bias_scores
from evaluation.diagnostics.transfer.bias_scores import Curve
from evaluation.models import trackers
from evaluation.regression.state_learners import least_squares
from simulators.automata.lattice import Lattice
from simulators.othello.world import BY_COLOUR, NAMES, Othello
from tests.fixtures.models import metric, run_in_memory

LATTICE, OTHELLO = Lattice(length=30), Othello()
PROBE = {"kind": "inductive_bias", "tasks": 60, "n": 200}
FORCE = {"kind": "force_law", "n": 200, "samples": 200}


@pytest.fixture
def golden(shared_data):
    def read(name):
        text = (shared_data / "inductive_bias" / name).read_text()
        return (
            json.loads(text) if name.endswith("json") else list(csv.DictReader(text.splitlines()))
        )

    return read


def examine(world, model, folder, *diagnostics):
    return run_in_memory(
        {"world": world, "model": "oracle", "diagnostics": diagnostics}, model, folder
    )


def as_bits(texts):
    return np.array([list(map(int, text)) for text in texts]).T


def assert_scores(bits, states, moves, expected):
    for found in bias_scores.scores(bits, np.array(states, int), np.array(moves, int), "id"):
        error = (found.high - found.value) / statistics.t_critical(found.n - 1)
        wanted = expected[found.name], expected[f"{found.name}_se"]
        assert (found.value, error) == pytest.approx(wanted, abs=1e-8)


def test_the_golden_lattice_vectors(golden):
    own, expected = golden("ib_golden_lattice.json"), golden("expected.json")["ib_golden_lattice"]
    assert len(own["predictions"]) == 5
    for case, texts in own["predictions"].items():
        assert_scores(as_bits(texts), own["state"], own["next_token_class"], expected[case])


def test_the_golden_othello_vectors_on_our_own_openings_and_boards(golden, shared_data):
    rows, expected = golden("ib_golden_othello.csv"), golden("expected.json")["ib_golden_othello"]
    lines = (shared_data / "inductive_bias" / "othello_openings_210.txt").read_text().splitlines()
    openings = [tuple(map(NAMES.index, line.split())) for line in lines]
    words = [openings[int(row["opening"])][: int(row["prefix_length"])] for row in rows]
    assert sorted(words) == sorted(OTHELLO.task_prefixes("id", 2000))
    ends, bits = [OTHELLO.path(w)[-1] for w in words], as_bits(r["predictions"] for r in rows)
    states = bias_scores.numbered(map(OTHELLO.task_state, ends))
    assert bias_scores.disagreements(bits, states)[0] == 3889
    assert_scores(
        bits, states, bias_scores.numbered(tuple(OTHELLO.legal(e)) for e in ends), expected
    )
    for coding, name in OTHELLO.hamming_metrics.items():
        cells = np.array([list(OTHELLO.probe_labels(end)[coding].encode()) for end in ends])
        assert bias_scores.hamming_correlation(bits, states, cells) == pytest.approx(
            expected[name], abs=1e-8
        )


def test_the_golden_continuous_vectors(golden):
    own, expected = (
        golden("ib_golden_continuous.json"),
        golden("expected.json")["ib_golden_continuous"],
    )
    curve = Curve.of(*(bias_scores.distances(np.array(own[k]).T) / 8 for k in ("oracle", "model")))
    assert curve.pairs.tolist() == expected["pairs"]
    assert curve.oracle == pytest.approx(expected["oracle_mean"], abs=1e-8)
    assert curve.model == pytest.approx(expected["model_mean"], abs=1e-8)
    assert curve.gap == pytest.approx(expected["mae"], abs=1e-8)


@pytest.mark.parametrize("points", [10, 257, 700])
def test_distances_in_blocks_give_the_same_curve_as_all_at_once(points):
    oracle, model = np.random.default_rng(0).normal(size=(2, 3, points))

    def blocks():
        pieces = zip(*map(bias_scores.distance_blocks, (oracle, model)), strict=True)
        return (("key", *piece) for piece in pieces)

    streamed = Curve.of_blocks(blocks)["key"]
    whole = Curve.of(bias_scores.distances(oracle), bias_scores.distances(model))
    assert streamed.pairs.tolist() == whole.pairs.tolist()
    assert streamed.gap == pytest.approx(whole.gap)


def test_the_controls_lie_where_theory_puts_them(tmp_path):
    found = examine(LATTICE, None, tmp_path, PROBE)
    for split in ("id", "ood_2x"):
        for control, point in {"oracle": (1, 1), "constant": (1, 0), "coin": (0, 1)}.items():
            for name, value in zip(("r_ib", "d_ib"), point, strict=True):
                assert metric(found, name, split, control=control).value == pytest.approx(
                    value, abs=0.08
                )
        assert (
            metric(found, "d_ib", split).value
            == metric(found, "d_ib", split, control="oracle").value
        )
    assert metric(found, "d_ib_same_next", control="legal next tokens alone").value == 0
    assert metric(found, "d_ib_diff_next", control="legal next tokens alone").value > 0.7


def test_a_learner_with_the_wrong_state_is_caught(tmp_path):
    right = examine(LATTICE, trackers.Tracker(**vars(trackers.oracle(LATTICE))), tmp_path, PROBE)
    assert metric(right, "r_ib").value == metric(right, "label_fit").value == 1
    wrong = examine(LATTICE, trackers.ngram(LATTICE), tmp_path, PROBE)
    assert metric(wrong, "r_ib").high < 0.7 and metric(wrong, "label_fit").high < 0.9
    item = next(item for item in wrong.items if item.verdict == "splits_one_state")
    assert "reach the same state" in item.gold


def test_othello_tasks_are_labelled_as_their_definitions_say():
    sets = {task: OTHELLO.transfer_set(task, "id", 30) for task in OTHELLO.transfer_tasks}
    prefixes = sets["board"].prefixes
    ends = [end for word in prefixes.sequences for end in OTHELLO.path(word)[1:-1]]
    boards = np.array([list(OTHELLO.probe_labels(end)[BY_COLOUR]) for end in ends]).reshape(
        -1, 8, 8
    )
    lead, black = (boards == "b") * 1 - (boards == "w"), (boards == "b").sum(axis=2)
    expected = {
        "majority": lead.sum(axis=(1, 2)) > 0,
        "balance": black[:, :4].sum(axis=1) > black[:, 4:].sum(axis=1),
        "edges": lead.sum(axis=(1, 2)) > lead[:, 1:-1, 1:-1].sum(axis=(1, 2)),
    }
    for task, labels in expected.items():
        assert (sets[task].labels[:, 0] == labels).all()
    true = sets["board"].labels
    assert (true.reshape(-1, 8, 8) == lead % 3).all() and sets["board"].same_moves(true).all()
    assert sets["board"].same_moves(-true % 3).mean() < 0.05
    true[:, 0] = np.where(true[:, 0], 3 - true[:, 0], 0)  # a corner's colour seldom matters
    assert 0.8 < sets["board"].same_moves(true).mean() < 1


@pytest.mark.parametrize(("world", "name"), [("othello", "exact_board"), ("orbits", "energy_r2")])
def test_transfer_has_a_perfect_oracle_and_a_useless_constant(world, name, tmp_path):
    found = examine(world, None, tmp_path, {"kind": "transfer", "n": 20, "samples": 50})
    assert metric(found, name).value == 1 and metric(found, name, control="constant").value <= 0


def test_the_published_transfer_results_correlate_with_the_wrong_sign(golden):
    rows = [row for row in golden("published_results.csv") if row["world"] == "othello"]

    def column(table, metric, setting="default"):
        own = [
            r for r in rows if (r["table"], r["metric"], r["setting"]) == (table, metric, setting)
        ]
        return np.array(
            [float(r["value"]) for r in sorted(own, key=lambda r: (r["model"], r["pretraining"]))]
        )

    ratio = column("main", "r_ib") / (1 - column("main", "d_ib"))
    assert statistics.correlation(ratio, column("transfer", "accuracy", "edges")) == pytest.approx(
        -0.960, abs=1e-3
    )


class SeesOnlyPositions:
    def learn(self, task, asked):
        def last(own):
            return np.array(
                [s[n - 1, :2] for s, ns in zip(own.sequences, own.lengths, strict=True) for n in ns]
            )

        return [
            [
                least_squares(
                    last(task.training_data.prefixes), task.training_data.labels, last(own)
                )
                for own in asked
            ]
        ]


@pytest.mark.parametrize("world", ["orbits", "point_mass"])
def test_the_continuous_probe_catches_a_learner_that_sees_no_velocity(world, tmp_path):
    probe = PROBE | {"tasks": 5}
    assert metric(examine(world, None, tmp_path, probe), "ib_gap").value == 0
    found = examine(world, SeesOnlyPositions(), tmp_path, probe)
    assert metric(found, "ib_gap", control="constant").value > metric(found, "ib_gap").value > 0.3
    assert metric(found, "ib_gap", control="network oracle").value < 0.3
    found = examine(world, SeesOnlyPositions(), tmp_path, probe | {"tasks": 12})
    assert (
        metric(found, "d_ib_same_next").value
        < metric(found, "d_ib_same_next", control="oracle").low
    )


def test_the_oracles_forces_give_newtons_law(tmp_path):
    found = examine("orbits", None, tmp_path, FORCE, {"kind": "next_position", "n": 20})
    powers = [metric(found, f"exponent_{name}").value for name in laws.VARIABLES]
    assert (
        powers == pytest.approx([-2, 1, 1], abs=0.05)
        and metric(found, "newton_recovered").value == 1
    )
    assert (
        metric(found, "force_vector_error").high
        < metric(found, "force_vector_error", control="zero").low
    )
    errors = [metric(found, "position_error", control=c).value for c in ("oracle", "coast", "copy")]
    assert metric(found, "position_r2").value == 1 and 0 == errors[0] < errors[1] < errors[2]


@pytest.mark.parametrize("searching", [True, False])
def test_another_law_is_found_as_it_is(searching, monkeypatch):
    if not searching:
        monkeypatch.setattr(laws, "can_search", lambda: False)
    inputs = np.random.default_rng(0).uniform([1, 1e-5, 0.5], [30, 1e-3, 5], (200, 3))
    law = laws.find(inputs, inputs[:, 1] / inputs[:, 0], 0)
    assert law.exponents == pytest.approx([-1, 1, 0], abs=0.02) and law.fit > 0.999
    assert "m1" in law.formula and "(" not in law.formula
