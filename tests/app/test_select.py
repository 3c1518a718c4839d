"""`select` chooses on `dev` alone, and every table shows the same choice."""

import csv
import io

import numpy as np
import pytest
from pydantic import ValidationError

from evaluation.diagnostics.lever.tv_distance import TvDistance
from evaluation.diagnostics.questions.accuracy import Accuracy
from evaluation.diagnostics.sequences.next_token import NextToken
from evaluation.lever import estimators
from evaluation.lever.fit import Fit
from evaluation.specs import Grid, StudySpec
from simulators.automata.world import Automaton
from simulators.kinds import UserError
from simulators.lever.world import Lever
from store import queries, results
from store.runs import launching, lifecycle, planning
from tests.fixtures.labs import SIMPLE, work

GRID = {
    "world": "lever",
    "models": ["classical"],
    "methods": ["fit"],
    "seeds": [0, 1],
    "sweep": {"method.samples": [1, 2, 3]},
    "select": ["method.samples"],
}
# The error of each candidate, by seed. On dev, 3 is best for seed 0, but 2 is best on average.
ON_DEV = {1: (0.3, 0.3), 2: (0.1, 0.1), 3: (0.0, 0.4)}
ON_TEST = {1: 0.0, 2: 0.25, 3: 0.125}


@pytest.fixture
def planted(monkeypatch):
    """Makes `fit` miss the truth by the planted errors."""

    def answerer(self, subject, world, seed, files):
        tests = set(map(tuple, TvDistance().leaving_dev_items(world).cases(world)[:, 0].tolist()))

        def predict(inputs):
            is_test = [tuple(row) in tests for row in inputs.tolist()]
            error = np.where(is_test, ON_TEST[self.samples], ON_DEV[self.samples][seed])
            true = world.true_probabilities(inputs)
            return np.where(true > 0.5, true - error, true + error)

        return estimators.Estimator.of(predict)

    monkeypatch.setattr(Fit, "answerer", answerer)


def launched(database, **changes):
    return launching.launch(database, StudySpec(name="Select", grid=GRID | changes))


def selection(database):
    with database.read() as session:
        return results.select_runs(session, queries.RunFilter())


def distances(client, study_id):
    text = client.get(f"/api/v1/studies/{study_id}/table.csv?metric=tv").text
    return [row for row in csv.DictReader(io.StringIO(text[1:])) if row["role"] == "model"]


def test_dev_chooses_though_the_test_items_disagree(planted, sqlite_database, client):
    study_id = launched(sqlite_database)[0].study_id
    work(sqlite_database)
    bundle = client.get(f"/api/v1/studies/{study_id}/bundle.zip").content
    imported = client.post("/api/v1/bundles", files={"file": bundle}).json()["id"]
    note = "samples 2 chosen by tv on dev (0.1) among 3 candidates; the others are left out"
    for study in (study_id, imported):
        [row] = distances(client, study)
        assert (row["method"], float(row["value"])) == ("Fit on 2", pytest.approx(0.25))
        assert note in row["caveat"]
        for page in (client.get(f"/studies/{study}").text, client.get(f"/?study={study}").text):
            assert note in page and "4 finished runs are left out" in page
            assert "over samples 3: tv on dev is 0.1 against 0.2" in page
    with sqlite_database.read() as session:
        rows = [row for row in results.records(session, study_id) if row["role"] == "model"]
    assert {(row["settings"]["method.samples"], row["caveat"]) for row in rows} == {(2, note)}


def test_the_choice_waits_for_the_cell_and_needs_every_seed(planted, sqlite_database):
    runs = launched(sqlite_database)
    last_of_best = [run for run in runs if run.spec["method"]["samples"] == 2][-1]
    with sqlite_database.write() as session:
        lifecycle.cancel(session, last_of_best.id)
    work(sqlite_database)
    [chosen] = selection(sqlite_database).configurations
    assert chosen.choice.startswith("samples 3 chosen by tv on dev (0.2) among 2 of 3")
    with sqlite_database.write() as session:
        lifecycle.retry(session, last_of_best.id)
    waiting = selection(sqlite_database)
    assert [c.is_finished for c in waiting.configurations] == [False]
    assert len(waiting.left_out) == 5
    work(sqlite_database)
    assert selection(sqlite_database).configurations[0].selected == {"method.samples": 2}


@pytest.mark.parametrize(
    ("world", "diagnostic"),
    [(SIMPLE, "accuracy"), ("automaton", "next_token"), ("orbits", "next_position")],
)
def test_other_diagnostics_choose_in_their_direction(sqlite_database, world, diagnostic):
    baselines = list(Grid(world=world, models=["oracle"]).world.baselines)
    names = ["copy", "coast"] if world == "orbits" else baselines[:2]
    launched(
        sqlite_database, world=world, models=["baseline"], methods=["zero_shot"], seeds=[0],
        diagnostics=[{"kind": diagnostic, "n": 8}], sweep={"model.name": names},
        select=["model.name"],
    )  # fmt: skip
    work(sqlite_database)
    with sqlite_database.read() as session:
        runs = [queries.find_run(session, run.id) for run in selection(sqlite_database).runs]
    scores = {run.spec["model"]["name"]: run.provenance["dev_score"]["value"] for run in runs}
    [chosen] = selection(sqlite_database).configurations
    assert chosen.selected == {"model.name": max(names, key=scores.get)}


def test_no_item_of_dev_is_a_test_item():
    automaton, diagnostic = Automaton(), NextToken(n=200)
    dev = diagnostic.on_dev().sampled_sequences(automaton)
    assert dev and not set(dev) & set(diagnostic.sampled_sequences(automaton))
    for lever in (Lever(), Lever(objects=4)):
        diagnostic = TvDistance().leaving_dev_items(lever)
        dev, tests = ({*map(bytes, d.cases(lever))} for d in (diagnostic.on_dev(), diagnostic))
        assert dev and not dev & tests
    units = Accuracy(n=3).on_dev().units(Grid(world=SIMPLE, models=["oracle"]).world, None)
    assert units == ["/dev/0", "/dev/1", "/dev/2"]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"select": ["model.degree"]}, "select: model.degree is not swept"),
        ({"select": ["method.nothing"]}, "select: method.nothing: no such parameter"),
        ({"sweep": {"world.objects": [2, 3]}, "select": "world.objects"}, "changes the test"),
        ({"diagnostics": ["structure"]}, "select: .* structure cannot be measured on dev"),
        ({"diagnostics": [{"kind": "tv_distance", "n": 10_000}]}, "select: every item of dev"),
    ],
)
def test_what_cannot_be_selected_is_refused(sqlite_database, changes, message):
    with pytest.raises((ValidationError, UserError), match=message):
        planning.plan(sqlite_database.settings, StudySpec(name="No", grid=GRID | changes), {})
