"""A user's study declares views, names what it needs, and can be tried as a smoke run."""

import io
import json
from random import Random

import pytest
from bs4 import BeautifulSoup
from pydantic import ValidationError
from typer.testing import CliRunner

from app import problems
from app.cli import cli
from evaluation.analysis.pooling import share_of_runs
from evaluation.lineage import Lineage
from evaluation.specs import RunSpec, StudySpec
from evaluation.studies import smoke
from simulators.kinds import UserError
from store import results
from store.archives import backups, bundles
from store.database import Database
from store.migrating import migrate
from store.runs import launching, preparing
from store.runs.preparing import Options
from store.settings import Settings
from store.tables import Study
from tests.fixtures.labs import spec, work

LEARNERS = [{"kind": "classical", "name": name} for name in ("structure_mle", "naive_mle")]
GRID = {
    "world": "lever",
    "models": LEARNERS,
    "methods": ["fit"],
    "diagnostics": [{"kind": "tv_distance", "n": 4}],
    "seeds": [0, 1],
    "sweep": {"method.samples": [200, 12]},
}
CURVE = {"title": "Error", "metric": "tv", "columns": "method.samples", "baselines": "uniform"}
SHARE = {"title": "Share", "metric": "tv_success", "rows": "model.name", "pool": "method.samples"}
DOT = 'digraph { s [shape=point]; q [shape=doublecircle]; s -> q; q -> q [label="a"] }'


def study(*views, **more):
    return StudySpec(
        **{"name": "Mine", "question": "Why <b>?", "grid": GRID, "views": views} | more
    )


def launch(database, declared, **options):
    ready, _ = preparing.ready(database.settings, declared, {}, Options(**options))
    return launching.launch(database, ready)


def tables(client, study_id):
    """Returns each view as the texts of its entries, by row title and then by column."""
    page = BeautifulSoup(client.get(f"/studies/{study_id}").text, "html.parser")
    return [
        {
            row.th.text: [
                [" ".join(e.text.split()) for e in td.select(".entry, .badge")] for td in row("td")
            ]
            for row in view.select("tbody tr")
        }
        for view in page.select("section.view")
    ]


def test_views_show_the_values_of_the_table_of_results(client, sqlite_database):
    unpooled = SHARE | {"pool": []}
    study_id = launch(sqlite_database, study(CURVE | {"rows": "model.name"}, SHARE, unpooled))[
        0
    ].study_id
    assert tables(client, study_id)[0]["naive_mle"] == [["queued"], ["queued"]]
    work(sqlite_database)
    with sqlite_database.read() as session:
        records = results.records(session, study_id)
    curve, share, apart = tables(client, study_id)

    for name, label in (("structure_mle", "Structure"), ("naive_mle", "Naive")):
        mine = [r for r in records if r["model"].startswith(label)]
        errors = {r["settings"]["method.samples"]: r["value"] for r in mine if r["metric"] == "tv"}
        shown = [float(entry.split()[0]) for [entry] in curve[name]]
        assert shown == pytest.approx([errors[12], errors[200]], rel=0.01)
        successes = sum(2 * r["value"] for r in mine if r["metric"] == "tv_success")
        assert f" {successes:g}/4 " in share[name][0][0] and "over 2 seeds" in share[name][0][0]
        assert [entry.split()[:3] for entry in apart[name][0]] == [
            ["Fit", "on", "200"],
            ["Fit", "on", "12"],
        ]
    assert [len(cell) for cell in curve["Baseline: uniform"]] == [1, 1]
    assert "Why &lt;b&gt;?" in client.get(f"/studies/{study_id}").text


def test_smoke_runs_are_never_pooled_with_real_ones(client, sqlite_database):
    """On 12 samples and 4 inputs nothing shrinks, so only the mark tells the runs apart."""
    study_id = launch(sqlite_database, study(SHARE))[0].study_id
    tried = smoke.shrunk_study(study())
    assert [run.smoke for run in tried.runs[::2]] == [{"method": {"samples": 200}}, {}]
    added = client.post(f"/api/v1/studies/{study_id}/runs", json=tried.model_dump(mode="json"))
    assert len(added.json()["runs"]) == 4
    work(sqlite_database)
    [[real, trial]] = tables(client, study_id)[0]["naive_mle"]
    assert "/4 " in real and "moke" not in real and "/2 " in trial and "not a result" in trial
    with sqlite_database.read() as session:
        records = [r for r in results.records(session, study_id) if r["role"] == "model"]
    marks = {
        (r["model"].startswith("Smoke"), "smoke" in r["caveat"], len(r["runs"])) for r in records
    }
    assert marks == {(False, False, 2), (True, True, 1)}


def test_a_smoke_run_fills_a_view_that_names_a_diagnostics_setting(client, sqlite_database):
    grid = GRID | {"sweep": {"tv_distance.n": [50, 100]}}
    view = {
        "title": "By n",
        "metric": "tv",
        "rows": "tv_distance.n",
        "where": {"model": "classical"},
    }
    views = view, view | {"where": {"tv_distance.n": 100}}
    declared = study(*views, grid=grid | {"models": LEARNERS[:1]})
    study_id = launch(sqlite_database, declared, smoke=True)[0].study_id
    work(sqlite_database)
    both, one = tables(client, study_id)
    assert (list(both), list(one)) == (["50", "100"], ["100"])
    assert all("n = 4" in entry for [[entry]] in both.values())
    page = BeautifulSoup(client.get(f"/studies/{study_id}").text, "html.parser")
    figure = json.loads(page.select_one("#view-0 lab-figure")["data-figure"])
    assert figure["title"] == "By n (smoke run, not a result)"


def test_what_builds_on_a_smoke_run_is_marked_too():
    first = smoke.shrunk_run(
        RunSpec(**spec({"kind": "hf", "name": "a/b"}, "lora")), keeps_network=False
    )
    assert first.model.checkpoint() is None and first.method.steps == 1
    chain = Lineage([first, RunSpec(**spec({"kind": "run", "id": "x"}))])
    assert chain.model_label() == "Smoke: a/b" and "smoke" in chain.model_caveat()
    with pytest.raises(ValidationError, match="launch with --smoke"):
        RunSpec(**spec(), smoke={"model": {"name": 3}})


def test_a_smoke_run_needs_no_download_and_keeps_select(sqlite_database):
    native = {"kind": "hf", "name": "nobody/nothing", "tokens": "native", "revision": "v1"}
    lora = {"kind": "lora", "targets": ["c_attn", "layers.20"], "evaluate_at": [100, 300]}
    runs = [
        {"world": {"kind": "lattice", "length": 8}, "model": native},
        spec({"kind": "hf", "name": "nobody/nothing", "quantization": "4bit"}, lora),
    ]
    grid = GRID | {"select": "method.samples", "models": LEARNERS[:1]}
    study_id = launch(sqlite_database, study(grid=grid, runs=runs), smoke=True)[0].study_id
    work(sqlite_database)
    with sqlite_database.read() as session:
        records = [r for r in results.records(session, study_id) if r["role"] == "model"]
    assert {r["metric"] for r in records} >= {"tv", "legal", "accuracy"}
    assert len([r for r in records if r["metric"] == "tv"]) == 1


def test_bundles_and_backups_carry_the_views(sqlite_database, tmp_path):
    reported = {"source": "Someone", "figures": {"Theirs": [0.5, None, "2–3"]}}
    view = {
        "title": "T",
        "metric": "tv",
        "columns": [{"title": n} for n in (1, 2, 3)],
        "reported": reported,
    }
    declared = study(view, grid=GRID | {"sweep": {}, "seeds": [0]})
    study_id = launch(sqlite_database, declared)[0].study_id
    work(sqlite_database)
    bundles.write(sqlite_database, study_id, file := io.BytesIO())
    imported = bundles.read(sqlite_database, file)
    backups.back_up(sqlite_database, tmp_path / "backup.zip")
    migrate(other := Database(Settings(home=tmp_path / "other")))
    backups.restore(other, tmp_path / "backup.zip")
    with other.read() as session:
        for key in (study_id, imported):
            stored = session.get(Study, key).presentation
            assert study(*stored["views"], question=stored["question"]).views == declared.views
    other.engine.dispose()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"metric": "tv_sucess"}, "views.0.metric: .* did you mean tv_success"),
        ({"columns": "method.sample"}, "views.0.columns: .* did you mean method.samples"),
        ({"rows": [{"where": {"model.name": "mle"}}]}, "views.0.rows.0.where: no run"),
        ({"rows": [{"split": "ood"}]}, "views.0.rows.0.split"),
        ({"pool": "world"}, "views.0.pool: only a metric that counts runs"),
        ({"metric": None}, "views.0.metric: give one"),
        ({"rows": [{"were": {}}]}, "^views.0.rows.0.were: no such parameter$"),
        ({"against": "tv"}, "views.0.against: it applies only"),
        (
            {"columns": [{}], "reported": {"source": "S", "figures": {"a": [1, 2]}}},
            "2 figures for 1",
        ),
    ],
)
def test_a_wrong_view_is_refused_before_launch(change, message, sqlite_database):
    with pytest.raises(UserError, match=message):
        try:
            launch(sqlite_database, study(CURVE | change))
        except ValidationError as error:
            raise UserError(problems.describe(error.errors())) from None


def test_what_is_missing_is_named_and_can_be_left_out(
    client, sqlite_database, tmp_path, monkeypatch
):
    supplied = {"world": {"kind": "automaton", "file": "mine.dot"}, "model": "oracle"}
    hosted = spec({"kind": "endpoint", "name": "big"}, label="first")
    runs = [spec(), supplied, hosted, spec({"kind": "run", "id": "first"})]
    values = {"name": "Needy", "needs": {"files": {"mine.dot": "An automaton."}}, "runs": runs}
    refused = client.post("/api/v1/studies", json=values, headers={"Accept": "application/json"})
    assert refused.status_code == 422
    assert "1 run needs the file mine.dot (An automaton)" in refused.json()["detail"]
    assert "2 runs need the endpoint 'big'" in refused.json()["detail"]
    assert len(client.post("/api/v1/studies?skip_missing=true", json=values).json()["runs"]) == 1

    card = BeautifulSoup(client.get("/launch").text, "html.parser").select_one(
        "#bundled-leverworlds-paper"
    )
    assert "endpoint 'hosted'" in card.text and "WORLDLAB_CONVERT_PICKLES" in card.text
    assert "Launch without those runs" in card.text and card.select("[name=skip_missing]")
    assert (
        "none of the study"
        in client.post("/bundled/implicit-maps-paper", data={"skip_missing": "true"}).text
    )

    sqlite_database.settings.supplied_files.mkdir()
    (sqlite_database.settings.supplied_files / "mine.dot").write_text(DOT)
    (tmp_path / "study.json").write_text(json.dumps(values))
    monkeypatch.setenv("WORLDLAB_HOME", str(sqlite_database.settings.home))
    assert CliRunner().invoke(cli, ["run", "study.json"]).exit_code == 2
    done = CliRunner().invoke(cli, ["run", "study.json", "--skip-missing", "--smoke", "--json"])
    assert [run["status"] for run in json.loads(done.stdout)["runs"]] == ["succeeded"] * 2
    assert "Left out: 2 runs need the endpoint" in done.stderr
    with pytest.raises(ValidationError, match=r"needs\.files"):
        StudySpec(**values | {"needs": {"files": {"../worldlab.db": ""}}})


@pytest.mark.parametrize("spread", [0, 0.45])
def test_the_interval_of_a_pooled_share_covers_the_truth(spread):
    """Nine runs share each of three seeds. With a spread, they tend to succeed together."""
    random, covered = Random(0), 0
    for _ in range(300):
        rates = {seed: 0.5 + random.choice((-spread, spread)) for seed in "abc"}
        outcomes = [
            (seed, random.random() < rate) for seed, rate in rates.items() for _ in range(9)
        ]
        share = share_of_runs("tv_success", "id", outcomes)
        assert share.n == 27 and share.value == pytest.approx(sum(o for _, o in outcomes) / 27)
        covered += share.low <= 0.5 <= share.high
    assert covered >= 0.92 * 300
