"""A sweep from the form or a dry run to its curve."""

import csv
import io
import json

import pytest
from typer.testing import CliRunner

from app import formats
from app.cli import cli
from app.pages import sweeps as figures
from evaluation.analysis import views
from evaluation.specs import RunSpec, StudySpec
from store import queries, results
from store.runs import launching
from store.runs.estimating import Estimate, Timing, estimate
from tests.app.test_launch_form import created, form
from tests.app.test_pages import page as parsed
from tests.fixtures.labs import work

LEVER = {"world": "lever", "model.0": "classical", "method.fit": "on"}
GRID = {"world": "lever", "models": ["classical"], "methods": ["fit"]}
SAMPLES = "method.fit.samples:vary"


def test_the_form_launches_a_sweep_whose_curve_is_the_table(client, sqlite_database):
    values = form(client, LEVER) | {SAMPLES: "10; 100\r\n1,000\r\n", "seeds": "0, 1"}
    preview = parsed(client.post("/launch/preview", data=values))
    assert "A study of 6 runs" in preview.text and "Very roughly" in preview.text
    page = client.post("/launch", data=values | {"action": "launch"})
    assert [spec["method"]["samples"] for spec in created(client)] == [10, 100, 1000] * 2
    work(sqlite_database)
    link = parsed(client.get(page.url)).select_one("[aria-label='Download the curves'] a")["href"]
    curve, table = (
        list(csv.DictReader(io.StringIO(client.get(url).text[1:])))
        for url in (link, link.partition("&")[0])
    )
    assert [point.pop("method.samples") for point in curve] == ["10", "100", "1000"]
    assert len({point.pop("line") for point in curve}) == 1
    assert curve == [row for row in table if row["role"] == "model"]
    assert "like runs in this lab" in client.post("/launch/preview", data=values).text
    assert "is not swept here" in client.get(f"{link}s").text


@pytest.mark.parametrize(
    ("typed", "message"), [("10,100", "this is one value"), ("10\nmany", "cannot take 'many'")]
)
def test_a_wrong_value_is_shown_at_its_control(client, typed, message):
    values = form(client, LEVER) | {SAMPLES: typed, "action": "launch"}
    page = parsed(client.post("/launch", data=values))
    assert message in page.find(id=f"{SAMPLES}:problem").text
    assert page.find(id=SAMPLES).text == typed and not created(client)


def test_a_comma_keeps_a_range_together(client):
    values = form(client, {"world": "point_mass", "model.0": "oracle"})
    values |= {"world.point_mass.objects:vary": "1, 2\n2", "action": "launch"}
    client.post("/launch", data=values)
    assert [spec["world"]["objects"] for spec in created(client)] == [[1, 2], [2, 2]]


def test_prompts_are_varied_as_text(client):
    values = form(client, {"world": "point_mass", "model.0": "hf", "model.0.hf.name": "a/b"})
    values["model.0.hf.system_prompt:vary"] = "One; two,\r\nthree\r\n---\r\nFour"
    client.post("/launch", data=values | {"action": "launch"})
    prompts = [spec["model"]["system_prompt"] for spec in created(client)]
    assert prompts == ["One; two,\nthree", "Four"]


LOGISTIC = {"kind": "classical", "name": "logistic"}


@pytest.mark.parametrize(
    ("changes", "names", "x"),
    [
        (
            {
                "sweep": {"world.objects": [2, 3]},
                "models": [LOGISTIC, "oracle"],
                "methods": ["zero_shot"],
            },
            2,
            [2, 3],
        ),
        ({"sweep": {"model.degree": [1, 2]}, "models": [LOGISTIC]}, 1, [1, 2]),
        ({"sweep": {"tv_distance.n": [5, 500]}}, 1, [5, 500]),
        (
            {
                "sweep": {"method.samples": [5, 20, 200], "model.degree": [1, 2]},
                "models": [LOGISTIC],
            },
            2,
            [5, 20, 200],
        ),
        (
            {
                "sweep": {"method.samples": [5, 200], "model.degree": [1, 4]},
                "models": [LOGISTIC],
                "select": ["model.degree"],
            },
            1,
            [5, 200],
        ),
    ],
)
def test_a_parameter_of_any_part_gives_a_curve(sqlite_database, changes, names, x):
    launching.launch(sqlite_database, StudySpec(name="Curve", grid=GRID | changes))
    work(sqlite_database)
    with sqlite_database.read() as session:
        selection = results.select_runs(session, queries.RunFilter())
        table = results.load(session, selection.configurations, set(selection.offered.values()))
    figure = figures.figures(views.sections(table, selection.offered)[0], "", "")[0]
    assert [line["x"] for line in figure["series"] if "low" in line] == [x] * names
    assert figure["x_log"] == (x[0] == 5)


def test_like_runs_are_scaled_by_their_work_and_the_rest_is_named():
    def pretrain(steps):
        method = {"kind": "pretrain", "steps": steps}
        return RunSpec(world="automaton", model="scratch", method=method)

    short, of_unknown_size = (
        pretrain(10_000),
        RunSpec(world="automaton", model={"kind": "hf", "name": "gpt2"}),
    )
    finished = [
        Timing(short.model_dump(mode="json"), short.model.label(), None, seconds)
        for seconds in (90, 100, 500)
    ]
    assert estimate([short, short], {}, finished) == Estimate(200, from_like_runs=2)
    assert estimate([pretrain(100_000)], {}, finished).seconds == pytest.approx(1000, rel=0.05)
    partly = estimate([short, of_unknown_size], {}, finished)
    assert formats.rough_time(partly) == (
        "Roughly 2 min on one worker, from like runs in this lab. "
        "That leaves out 1 of them, whose time is unknown."
    )
    assert "is unknown" in formats.rough_time(estimate([of_unknown_size], {}, []))


def test_a_dry_run_lists_the_runs_and_stores_nothing(tmp_path, monkeypatch):
    monkeypatch.setenv("WORLDLAB_HOME", str(tmp_path / "home"))
    (tmp_path / "a.dot").write_text(
        'digraph { s [shape=point]; q [shape=doublecircle]; s -> q; q -> q [label="a"] }'
    )
    grid = {"world": {"kind": "automaton", "file": "a.dot"}, "models": ["oracle"], "seeds": [0, 1]}

    def dry_run(sweep):
        spec = {"name": "Dry", "grid": grid | {"sweep": sweep}}
        (tmp_path / "study.json").write_text(json.dumps(spec))
        return CliRunner().invoke(cli, ["run", "study.json", "--dry-run"])

    listed = dry_run({"diagnostic.n": [5, 6]})
    assert "next_token (n 6) · seed 1\nA study of 4 runs. Very roughly" in listed.output
    refused = dry_run({"diagnostic.m": [5]})
    assert refused.exit_code == 2 and "grid.sweep.diagnostic.m: no such" in refused.output
    assert not (tmp_path / "home").exists()
