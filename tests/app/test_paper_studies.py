"""Each paper's study passes a dry run and a smoke run, and its page has the paper's whole table."""

import csv
import json
from itertools import product

import networkx
import pytest
from bs4 import BeautifulSoup
from sqlalchemy import insert, select
from typer.testing import CliRunner

from app.cli import cli
from evaluation.studies import bundled
from simulators.kinds import digest
from store.runs import launching, preparing
from store.tables import SUCCEEDED, Metric, Run
from tests.fixtures.endpoints import completion
from tests.fixtures.labs import work

NETWORKS = ["RNN", "LSTM", "Transformer", "Mamba", "Mamba-2"]
CONDITIONS = [f"{a}, {b}" for a, b in product(NETWORKS, ("untrained", "pretrained"))]
WORLDS = ["Lattice of 5", "Othello"]
ROUTES = ["Shortest paths", "Noisy shortest paths", "Random walks"]
DETOURS = [f"Detour probability {p}" for p in (0, 0.01, 0.1, 0.5, 0.75)]
OPT = ["OPT-125M", "OPT-350M", "OPT-1.3B", "OPT-2.7B", "OPT-6.7B"]
LEARNERS = ["Structure MLE", *(f"Logistic, degree {d}" for d in (3, 2, 1)), "Naive MLE", *OPT]
SAMPLES = ["10", "100", "1000", "10000", "100000"]

# For each study, the rows and columns of its first views, and then one reported figure.
TABLES = {
    "phillm-paper": [
        (
            ["Oracle", "Zero-shot", "LoRA", "Probe-guided LoRA", "Linear head", "Selective <sim>",
             "Law module", "Law module, on T1", "Law module, shuffled", "Kernel edit, 0.8B"],
            ["In distribution", "Larger magnitudes", "Longer horizons", "More objects",
             "Collisions"],
        ),
        (
            ["Zero-shot", "LoRA", "Zero-shot, law hidden", "LoRA, law hidden"],
            ["0.8B", "2B", "4B", "9B", "27B"],
        ),
        (["Before LoRA", "After LoRA"], ["Momentum", "Final velocity"]),
    ],
    "implicit-maps-paper": [
        (
            ["Untrained", *ROUTES],
            ["Legal next token", "Probe, last layer", "Compression precision",
             "Distinction precision", "Distinction recall"],
        ),
        (ROUTES, DETOURS),
        (ROUTES, DETOURS),
        (["This lab's endpoint", "GPT-4"], ["Accuracy", "Distinction recall"]),
    ],
    "inductive-bias-paper": [
        (CONDITIONS, [f"{w}: {m}" for w in WORLDS for m in ("R-IB", "D-IB")]),
        (
            NETWORKS,
            [f"{w}: {m} next tokens" for w in WORLDS for m in ("same", "different")],
        ),
        (NETWORKS, ["2", "3", "4", "5"]),
    ],
    "leverworlds-paper": [(["In context", "Pipeline"], []), *[(LEARNERS, SAMPLES)] * 4],
}  # fmt: skip
REPORTED = {
    "phillm-paper": (2, 0, "reported 38%, n = 50"),
    "implicit-maps-paper": (3, 4, "reported 100%, unverified"),
    "inductive-bias-paper": (3, 0, "reported 0.782"),
    "leverworlds-paper": (1, 0, "reported 51%, unverified"),
}


def small_city():
    graph = networkx.grid_2d_graph(5, 5)
    for (x, y), data in graph.nodes(data=True):
        data |= {"x": -73.98 + x / 800, "y": 40.75 + y / 1000}
    return "\n".join(networkx.generate_graphml(networkx.convert_node_labels_to_integers(graph)))


def reply(request):
    prompt = request["messages"][-1]["content"]
    if "features(row)" in prompt:
        return completion("```python\ndef features(row):\n    return [row['mass1']]\n```")
    return completion("ANSWER: yes")


def work_once_each(database):
    """Executes the queued runs, but copies the metrics of those that shrank to the same spec.

    Five sizes of a model have one stand-in, and executing each would only cost CI time.
    """
    firsts, originals = {}, {}
    with database.write() as session:
        for run in session.scalars(select(Run).order_by(Run.number)).all():
            first = firsts.setdefault(digest(run.spec | {"smoke": None}), run.id)
            if first != run.id and not run.label:
                originals[run.id], run.status = first, SUCCEEDED
    work(database)
    with database.write() as session:
        runs = {run.id: run for run in session.scalars(select(Run))}
        for twin, original in originals.items():
            runs[twin].provenance = runs[original].provenance
            rows = session.execute(select(Metric.__table__).filter_by(run_id=original)).mappings()
            if copies := [{**row, "run_id": twin} for row in rows]:
                session.execute(insert(Metric.__table__), copies)


def text(element):
    return " ".join(element.text.split())


@pytest.mark.parametrize("name", TABLES)
def test_a_smoke_run_fills_every_cell_of_the_papers_tables(name, client, sqlite_database, mock):
    settings, mock.reply = sqlite_database.settings, reply
    settings.endpoints["hosted"] = mock.settings()
    settings.supplied_files.mkdir()
    (settings.supplied_files / "manhattan.graphml").write_text(small_city())
    spec, _ = preparing.ready(settings, bundled()[name], {}, preparing.Options(smoke=True))
    study_id = launching.launch(sqlite_database, spec)[0].study_id
    work_once_each(sqlite_database)

    runs = client.get(f"/api/v1/studies/{study_id}").json()["runs"]
    assert {(run["status"], run["error"]) for run in runs} == {("succeeded", None)}
    assert all(run["model"].startswith("Smoke: ") for run in runs)
    page = BeautifulSoup(client.get(f"/studies/{study_id}").text, "html.parser")
    views = page.select("section.view")
    assert page.select("#smoke") and len(views) == len(bundled()[name].views)
    for view, (rows, columns) in zip(views, TABLES[name], strict=False):
        assert set(rows) <= {th.contents[0].strip() for th in view.select("tbody th")}
        assert set(columns) <= set(map(text, view.select("thead th")))
    empty = [
        (view["id"], text(row.th), column)
        for view in views
        for row in view.select("tbody tr:not(.control)")
        for column, cell in enumerate(row.select("td"))
        if len(cell.select(".entry")) != ("not measured here" not in row.th.text)
    ]
    assert empty == []
    row, column, figure = REPORTED[name]
    cell = views[0].select("tbody tr")[row].select("td")[column]
    assert text(cell.select_one(".published")) == figure and "smoke run" in cell.text
    assert views[0].select("lab-figure")  # the main view is drawn even if it is a table
    for view, declared in zip(views[1:], bundled()[name].views[1:], strict=True):
        assert bool(view.select("lab-figure")) == (declared.show == "plot")


@pytest.mark.parametrize(
    ("name", "runs", "missing"),
    [
        ("phillm-paper", 28, []),
        ("implicit-maps-paper", 5, ["4 runs need the file manhattan", "1 run needs the endpoint"]),
        ("inductive-bias-paper", 57, ["1 run needs the endpoint 'hosted'"]),
        ("leverworlds-paper", 689, ["39 runs need the endpoint", "150 runs need models whose"]),
    ],
)  # fmt: skip
def test_a_dry_run_gives_every_run_its_memory_and_time(name, runs, missing, tmp_path, monkeypatch):
    monkeypatch.setenv("WORLDLAB_HOME", str(tmp_path / "home"))
    shown = json.loads(CliRunner().invoke(cli, ["run", name, "--dry-run", "--json"]).stdout)
    assert len(shown["runs"]) == len(shown["each_run"]) == runs and not shown["time"]["unknown"]
    assert all(None not in cost.values() for cost in shown["each_run"])
    assert [
        said[: len(start)] for said, start in zip(shown["missing"], missing, strict=True)
    ] == missing
    if name == "phillm-paper":  # 27 billion weights of two bytes, and a fifth more
        assert max(cost["gpu_gb"] for cost in shown["each_run"]) == pytest.approx(27 * 2 * 1.2)


def test_the_reported_figures_of_inductive_bias_are_the_published_ones(shared_data):
    with (shared_data / "inductive_bias" / "published_results.csv").open() as file:
        published = {
            (row["model"], row["pretraining"], row["world"], metric): float(row["value"])
            for row in csv.DictReader(file)
            if "ablation" not in row["table"]
            for metric in [f"{row['setting']}_{row['metric']}".removeprefix("default_")]
        }
    shown, by_architecture = {}, {name.lower().replace("-", ""): name for name in NETWORKS}
    for view in bundled()["inductive-bias-paper"].views:
        if view.reported and view.where.get("world.kind") != "orbits":
            for row in view.rows:
                for column, figure in zip(
                    view.columns, view.reported.figures[row.title], strict=True
                ):
                    where = view.where | row.where | column.where
                    network = by_architecture[where["model.architecture"]]
                    training = "next_token" if where["method.kind"] == "pretrain" else "untrained"
                    world = f"{where['world.kind']}{where.get('world.states', '')}"
                    shown[network, training, world, column.metric] = figure.value
    assert shown == published
