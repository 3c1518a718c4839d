"""One quantity has one value on every page, in the API and in every export."""

import json
from statistics import fmean

import pytest
from fastapi.testclient import TestClient
from sqlalchemy import event, update

from app.web import create_app
from evaluation.registry import MEASURES
from evaluation.results import MetricInfo
from simulators.point_mass.world import PointMass
from simulators.taxi.world import Taxi
from store.tables import Metric, Run
from tests.app.test_latex import unwrapped
from tests.app.test_pages import COAST, page
from tests.app.test_takeaways import rows
from tests.fixtures.labs import SIMPLE, launch, spec, stored, work

HEAVY = SIMPLE | {"mass": [5, 9]}


def mixed(model=COAST, world=SIMPLE, n=20, tolerance=0.05, seed=0):
    diagnostics = [{"kind": "accuracy", "n": n, "splits": "id", "tolerance": tolerance}]
    return spec(model, world=world, diagnostics=diagnostics, seed=seed)


SHUFFLED = {"kind": "law_module", "shuffle": True}
RUNS = [
    mixed(n=30),
    mixed(),
    mixed(seed=1),
    mixed(tolerance=0.3),
    mixed(world=HEAVY, n=10),
    *(mixed(SHUFFLED, tolerance=1.5, seed=seed) for seed in (0, 1, 2)),
]


def hits(run, tolerance, baseline=None):
    """Counts from the world itself for a baseline, and otherwise from the run's items."""
    if not baseline:
        return sum(item["error"] <= tolerance for item in run["items"])
    world = PointMass.model_validate(run["spec"]["world"])
    questions = world.questions("id", len(run["items"]))
    answers = (world.write(world.guess(baseline, q), exact=True) for q in questions)
    return sum(
        world.grade(question, answer, tolerance).verdict == "correct"
        for question, answer in zip(questions, answers, strict=True)
    )


def count(runs, tolerance, baseline=None):
    mean = fmean(hits(run, tolerance, baseline) for run in runs)
    return f"{round(mean, 1):g}/{len(runs[0]['items'])}"


def shown_count(element):
    return element.select_one(".whole").text.removesuffix(" ·")


def test_every_figure_agrees_across_pages_the_api_and_exports(database):
    client = TestClient(create_app(database), "http://localhost", headers={"Accept": "text/html"})
    study = client.post("/api/v1/studies", json={"name": "Mixed", "runs": RUNS}).json()["id"]
    work(database)
    runs = {run["id"]: run for run in client.get(f"/api/v1/studies/{study}").json()["runs"]}
    for run in runs.values():
        run["items"] = client.get(f"/api/v1/runs/{run['id']}/items").json()["items"]
        run["tolerance"] = run["spec"]["diagnostics"][0]["tolerance"]
        assert run["metrics"][0]["value"] == hits(run, run["tolerance"]) / len(run["items"])
    overview = page(client.get(f"/studies/{study}"))
    whole = rows(client.get(f"/api/v1/studies/{study}/table.csv?metric=accuracy"))
    seen = []
    for row in (row for row in whole if row["role"] == "model"):
        pooled = [runs[run_id] for run_id in json.loads(row["runs"])]
        first, own = pooled[0], pooled[0]["tolerance"]
        seen += json.loads(row["runs"])
        values = [run["metrics"][0]["value"] for run in pooled]
        assert (float(row["value"]), float(row["tolerance"])) == (pytest.approx(fmean(values)), own)
        if pooled[1:]:
            assert (float(row["seed_min"]), float(row["seed_max"])) == (min(values), max(values))

        world = stored(database, first["id"]).world_key
        line = overview.select_one(f'tr[data-run="{first["id"]}"]')
        assert line.select_one("td span")["title"] == count(pooled, own)
        coast = overview.select_one(
            f'[data-world="{world}"][data-baselines="{row["baselines"]}"] [data-control=coast]'
        )
        assert coast.select_one("td span")["title"] == count(pooled, own, "coast")

        for tolerance in {own, 0.05, 0.2}:
            query = f"study={study}&world={world}&tolerance={tolerance}"
            home, expected = page(client.get(f"/?{query}")), count(pooled, tolerance)
            cell = home.select_one(f'.configuration[data-run="{first["id"]}"]')
            assert shown_count(cell.select_one(".headline")) == expected
            if first["spec"]["model"]["kind"] == "baseline" and row["n"] == "20":
                assert f"launched with tolerance {own}" in cell.select_one(".variant").text
            name = "".join(tag["data-baselines"] for tag in cell.select("[data-baselines]"))
            coast = home.select_one(f'tbody[data-baselines="{name}"] [data-control=coast]')
            assert shown_count(coast) == count(pooled, tolerance, "coast")

            exported = rows(client.get(f"/api/v1/table.csv?{query}"))
            same = next(r for r in exported if (r["runs"], r["role"]) == (row["runs"], "model"))
            assert f"{round(float(same['value']) * int(same['n']), 1):g}/{same['n']}" == expected
            if tolerance == own:
                assert (same["low"], same["high"]) == (row["low"], row["high"])
            value, _, interval = (
                s.text for s in cell.select_one(".headline").select(".value, .whole")
            )
            figure = f"{value} ({interval}; n = {same['n']}"
            assert figure in client.get(f"/api/v1/table.md?{query}").text
            latex = figure.replace("%", r"\%").replace("–", "--")
            assert latex in unwrapped(client.get(f"/api/v1/table.tex?{query}").text)

            address = cell.select_one(".headline")["href"].removesuffix("#items")
            run_page = page(client.get(f"{address}&verdict=correct"))
            assert shown_count(run_page.select_one("#metrics td")) == count([first], tolerance)
            correct = [item["id"] for item in first["items"] if item["error"] <= tolerance]
            links = run_page.select(".items tbody a")
            assert [link.text for link in links] == correct[:25]
            for link in links[-1:]:
                assert f"correct {len(correct)}" in run_page.select_one("[aria-label=Verdict]").text
                assert page(client.get(link["href"])).select_one(".badge").text == "correct"
    assert sorted(seen) == sorted(runs)
    assert len({count([run], t) for run in list(runs.values())[:2] for t in (0.05, 0.2)}) == 4


def change(database, run_id, **values):
    with database.write() as session:
        session.execute(update(Run).filter_by(id=run_id).values(**values))


def test_every_finished_run_is_shown_or_accounted_for(client, sqlite_database, monkeypatch):
    database = sqlite_database
    launch(database, world=HEAVY)
    repeated, newer, clone = launch(database), launch(database), launch(database, n=5)
    work(database)
    launch(database)  # a repetition that is still queued hides nothing
    home = page(client.get("/"))
    assert [cell["data-run"] for cell in home.select(".configuration")] == [clone, newer]
    assert [words.text for words in home.select(".variant")] == ["n 5", "n 4"]
    assert home.select_one("#left-out a")["href"] == f"/runs/{repeated}"
    assert "1 run in other worlds" in home.select_one("#elsewhere").text
    monkeypatch.setattr("app.pages.results._MAX_CONFIGURATIONS", 1)
    assert "1 older run" in page(client.get("/")).select_one("#older").text


@pytest.mark.parametrize(
    "difference", [{"scorers": {"accuracy": "0.1"}}, {"revision": "abc"}, {"served_as": "b"}]
)
def test_other_scorers_and_other_resolved_models_are_not_pooled(
    difference, client, sqlite_database
):
    runs = [launch(sqlite_database, model=COAST, seed=seed) for seed in range(3)]
    work(sqlite_database)
    change(
        sqlite_database,
        runs[0],
        provenance=stored(sqlite_database, runs[0]).provenance | difference,
    )
    exported = [r for r in rows(client.get("/api/v1/table.csv")) if r["role"] == "model"]
    assert {r["runs"] for r in exported} == {json.dumps(runs[:1]), json.dumps(runs[:0:-1])}
    home = page(client.get("/"))
    older = [link.text for link in home.select("#scorers a")]
    assert older == runs[:1] * ("scorers" in difference)
    assert ("versions of the scorer" in home.select_one("#ranking").text) == bool(older)


def test_a_chain_takes_the_resolved_model_of_its_first_run(client, sqlite_database):
    parents = [launch(sqlite_database, seed=seed) for seed in (0, 1)]
    children = [launch(sqlite_database, model={"kind": "run", "id": p}, n=5) for p in parents]
    work(sqlite_database)

    def pooled():
        return {r["runs"] for r in rows(client.get("/api/v1/table.csv")) if r["n"] == "5"}

    assert pooled() == {json.dumps(children[::-1])}
    change(sqlite_database, parents[0], provenance={"revision": "abc"}, archived=True)
    assert pooled() == {json.dumps([child]) for child in children}


def test_a_mean_over_fewer_answers_is_not_marked_best(client, sqlite_database, monkeypatch):
    runs = [launch(sqlite_database, model=model, n=8) for model in (COAST, SHUFFLED)]
    monkeypatch.setitem(MEASURES, "position_mae", MetricInfo("Position MAE", best="low"))
    change(sqlite_database, runs[1], model_caveat="")
    work(sqlite_database)

    def ranking(n):
        with sqlite_database.write() as session:
            for run_id, error, answered in zip(runs, (1, 9), (n, 8), strict=True):
                row = update(Metric).filter_by(run_id=run_id, name="position_mae", labels_key="")
                session.execute(row.values(value=error, low=error - 1, high=error + 1, n=answered))
        return page(client.get("/?metric=position_mae")).select_one("#ranking").text

    assert "significantly better" in ranking(8)
    assert "covers only some of the items" in ranking(3)


def test_a_file_of_routes_is_not_ranked_against_other_trips(client, sqlite_database):
    world = Taxi(size=6)
    text = "\n".join(map(world.spell, world.sequences("train", 12)))
    file = client.post("/api/v1/uploads", files={"file": text.encode()}).json()["id"]
    for model in ({"kind": "outputs", "file": file}, {"kind": "baseline", "name": "uniform"}):
        tests = [{"kind": "routes", "n": 12}]
        launch(sqlite_database, world={"kind": "taxi", "size": 6}, model=model, diagnostics=tests)
    work(sqlite_database)
    assert "tested on different items" in page(client.get("/")).select_one("#ranking").text


def test_methods_with_other_settings_get_their_own_columns(client, sqlite_database):
    for shots in (10, 100):
        model, method = {"kind": "hf", "name": "a/b"}, {"kind": "few_shot", "shots": shots}
        launch(sqlite_database, model=model, method=method)
    columns = [cell["data-method"] for cell in page(client.get("/")).select("#grid td")]
    assert columns == ["Few-shot (shots 10)", "Few-shot (shots 100)"]


def test_labelled_metrics_are_pooled_and_exported_even_if_nothing_is_installed(
    client, sqlite_database
):
    runs = [spec(seed=seed) for seed in (0, 1)]
    study = client.post("/api/v1/studies", json={"name": "x", "runs": runs}).json()
    work(sqlite_database)
    for run, value in zip(study["runs"], (1, 2), strict=True):
        foreign = run["spec"] | {"world": {"kind": "maze"}, "diagnostics": [{"kind": "walls"}]}
        change(sqlite_database, run["id"], spec=foreign, diagnostics=" walls ")
        with sqlite_database.write() as session:
            facts = {"run_id": run["id"], "diagnostic": "walls", "name": "bumps", "split": "id"}
            labels = {"labels": {"side": "left"}, "labels_key": '{"side": "left"}'}
            session.add(Metric(number=0, value=value, n=7, **facts, **labels))
    [row] = rows(client.get("/api/v1/table.csv"))
    assert [row[name] for name in ("metric", "labels", "value", "low", "seed_min", "seed_max")] == [
        "bumps", '{"side": "left"}', "1.5", "", "1.0", "2.0",
    ]  # fmt: skip
    assert page(client.get("/")).select_one("#breakdowns .value").text == "1.50"
    assert client.get(f"/studies/{study['id']}").is_success
    latex = unwrapped(client.get(f"/api/v1/studies/{study['id']}/table.tex").text)
    assert "Zero-shot (side left) & bumps & id & 1.50 (n = 7; 2 seeds)" in latex


def test_baselines_on_unseen_sequences_belong_to_their_own_run(client, sqlite_database):
    def trained(steps):
        model = {"kind": "scratch", "size": "tiny"}
        method = {"kind": "pretrain", "steps": steps, "batch_size": 8 * steps, "dev_items": 4}
        tests = [{"kind": "next_token", "n": 40}]
        return launch(
            sqlite_database, world="automaton", model=model, method=method, diagnostics=tests
        )

    runs = [trained(1), trained(4)]
    work(sqlite_database)
    labels = {"control": "uniform", "sequences": "unseen"}
    stored_figures = {
        json.dumps([run_id]): (metric["value"], metric["n"])
        for run_id in runs
        for metric in client.get(f"/api/v1/runs/{run_id}").json()["metrics"]
        if (metric["name"], metric["labels"]) == ("legal", labels)
    }
    exported = {
        row["runs"]: (float(row["value"]), int(row["n"]))
        for row in rows(client.get("/api/v1/table.csv?metric=legal"))
        if json.loads(row["labels"] or "{}") == labels
    }
    assert exported == stored_figures and len(set(exported.values())) == 2
    titles = [th.text for th in page(client.get(f"/runs/{runs[0]}")).select("#metrics tbody th")]
    assert ["not seen in training" in title for title in titles[:8]] == [False] * 4 + [True] * 4


def test_a_metric_that_no_run_has_is_refused(client, sqlite_database):
    study = client.post("/api/v1/studies", json={"name": "x", "runs": [spec()]}).json()["id"]
    work(sqlite_database)
    for path in ("table.md", f"studies/{study}/table.csv"):
        refusal = client.get(f"/api/v1/{path}?metric=call_rate")
        assert refusal.status_code == 422 and "accuracy, position_mae" in refusal.text
    assert page(client.get("/?metric=call_rate")).select_one("#missing-metric")


def test_a_study_takes_no_more_queries_for_more_configurations(client, sqlite_database):
    statements, totals = [], []
    event.listen(sqlite_database.engine, "before_cursor_execute", lambda *_: statements.append(1))
    for size in (2, 6):
        runs = [spec(n=n + 1) for n in range(size)]
        study = client.post("/api/v1/studies", json={"name": "x", "runs": runs}).json()["id"]
        work(sqlite_database)
        statements.clear()
        for path in (f"/studies/{study}", f"/?study={study}&tolerance=0.2"):
            assert client.get(path).is_success
        totals.append(len(statements))
    assert totals[0] == totals[1]
