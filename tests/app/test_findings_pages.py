"""A study opens on its finding, on every page that shows the study."""

import io
import json

from bs4 import BeautifulSoup
from scipy import stats
from sqlalchemy import event

from app.pages import findings
from evaluation.diagnostics.questions.accuracy import Accuracy
from evaluation.specs import RunSpec
from store import shares
from store.archives import bundles
from tests.fixtures.labs import launch, spec, stored_items, work

RULES = [{"kind": "baseline", "name": name} for name in ("coast", "copy")]
SWEEP = {
    "world": "lever",
    "models": [{"kind": "classical", "name": name} for name in ("structure_mle", "naive_mle")],
    "methods": ["fit"],
    "diagnostics": ["tv_distance"],
    "sweep": {"method.samples": [5, 300]},
}


def page(client, path):
    return BeautifulSoup(client.get(path).text, "html.parser")


def claims(element):
    return [claim.text for claim in element.select(".claim")]


def start(client, **study):
    return client.post("/api/v1/studies", json={"name": "Mine"} | study).json()


def test_every_page_of_a_study_gives_the_paired_test_of_its_items(client, sqlite_database):
    rows = [{"title": f"<i>{m['name']}", "where": {"model.name": m["name"]}} for m in RULES]
    view = {"title": "Rules", "metric": "accuracy", "rows": rows}
    study = start(client, runs=[spec(model, n=60) for model in RULES], views=[view])
    path = f"/studies/{study['id']}"
    assert "No run has finished" in page(client, "/").select_one(".summary").text
    work(sqlite_database)
    runs = client.get("/api/v1/runs").json()["runs"]
    copy, coast = ({i.id for i in stored_items(sqlite_database, r["id"]) if i.score} for r in runs)
    p = stats.binomtest(len(copy - coast), len(copy ^ coast)).pvalue
    [claim] = claims(page(client, path))
    assert claim.startswith("<i>coast is above <i>copy (") and f", paired p = {p:.3f})" in claim
    client.post(f"{path}/share")
    with sqlite_database.read() as session:
        link = f"/s/{shares.find(session, study_id=study['id']).token}/"
    for other in ("/", f"/?study={study['id']}", link, link.rstrip("/") + path):
        assert claims(page(client, other)) == [claim]
    assert claims(page(client, f"/api/v1{path}/overview.html")) == [claim]


def test_a_study_without_views_opens_on_what_it_varies(client, sqlite_database):
    swept = start(client, grid=SWEEP)["id"]
    shifted = start(client, runs=[spec(model, splits="id, ood_mag") for model in RULES])["id"]
    work(sqlite_database)
    view = page(client, f"/studies/{swept}").select_one(".view")
    assert view.h3.text == "TV distance against samples"
    assert claims(view)[-1].startswith("300 samples is better than 5 samples for both models")
    view = page(client, f"/studies/{shifted}").select_one(".view")
    assert [th.text for th in view.select("thead th")][1] == "In distribution"
    assert len(view.select("thead th")) == 3 and "Under shift" in view.text


def test_the_home_page_opens_on_the_study_that_was_just_imported(
    client, sqlite_database, monkeypatch
):
    first = start(client, runs=[spec(model) for model in RULES], question="Why?")["id"]
    second = start(client, runs=[spec(n=5)], name="Other")["id"]
    work(sqlite_database)
    bundles.write(sqlite_database, first, file := io.BytesIO(), weights=False)
    assert client.post(f"/api/v1/studies/{first}/archive").is_success
    bundles.read(sqlite_database, file)
    home = page(client, "/")
    assert (home.select_one("#question").text, len(home.select("#grid tbody tr"))) == ("Why?", 2)
    assert [card["id"] for card in home.select(".summary")] == [f"study-{second}"]
    everything = page(client, "/?study=")
    assert len(everything.select("#grid tbody tr")) == 3 and not everything.select(".summary")
    with monkeypatch.context() as patch:
        patch.setattr("app.pages.results._MAX_OPENING_RUNS", 1)
        assert page(client, "/").h1.text == "Results"
    launch(sqlite_database)
    home = page(client, "/")
    assert home.h1.text == "Results" and len(home.select(".summary")) == 2


def test_the_home_page_reads_a_bounded_number_of_runs_once(client, sqlite_database, monkeypatch):
    monkeypatch.setattr(findings, "MAX_SUMMARISED_RUNS", 3)
    for _ in range(2):
        start(client, runs=[spec(model) for model in RULES])
    work(sqlite_database)
    reads = []
    event.listen(sqlite_database.engine, "before_cursor_execute", lambda *_: reads.append(1))
    newer, older = page(client, "/").select(".summary")
    assert claims(newer) and not claims(older) and "Open the study" in older.text
    at_first = len(reads)
    assert claims(page(client, "/")) == claims(newer) and len(reads) - at_first < at_first


def test_errors_are_in_the_order_of_the_questions_whatever_order_they_finished_in():
    world = RunSpec.model_validate(spec()).world
    outcomes = {f"/id/{at}": {"error": float(at), "task": None, "shifts": {}} for at in (10, 2, 0)}
    assert Accuracy(splits="id").summarise(world, outcomes).metrics[0].errors == (0, 2, 10)


def test_rows_of_one_model_differ_in_colour_and_baselines_name_no_model(client, sqlite_database):
    rows = [{"title": f"n = {n}", "where": {"accuracy.n": n}} for n in (7, 30)]
    view = {"title": "Rules", "metric": "accuracy", "rows": rows, "baselines": ["coast"]}
    runs = [spec(RULES[1], n=7), spec(RULES[1], n=30), spec(RULES[0], n=5)]
    study = start(client, runs=runs, views=[view])["id"]
    work(sqlite_database)
    shown = page(client, f"/studies/{study}").select_one(".view")
    figure = json.loads(shown.select_one("lab-figure")["data-figure"])
    first, second, baseline = figure["series"]
    assert (first["look"]["colour"], second["look"]["colour"]) == (0, 2)  # coast's runs have 1
    assert baseline["style"] == "baseline" and "several crosses" in figure["caption"]
    assert len(shown.select(".control .entry")) == 2 and not shown.select(
        ".control .entry > .detail"
    )
    run_page = page(client, shown.select_one(".entry a")["href"])
    curves = json.loads(run_page.select_one("lab-figure")["data-figure"])
    assert curves["series"][0]["name"] == "In distribution"
