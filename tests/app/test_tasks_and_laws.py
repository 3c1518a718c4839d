"""Accuracy by task, runs of different laws and the split of errors, as the pages show them."""

import csv

import pytest
from sqlalchemy import delete, update

import worldlab
from store.tables import Item, Metric
from tests.app.test_pages import page
from tests.fixtures.custom_worlds import Sums
from tests.fixtures.labs import SIMPLE, launch, spec, stored_items, work
from tests.fixtures.models import metric, run_in_memory

COAST = {"kind": "baseline", "name": "coast"}


def text(element):
    return " ".join(element.text.split())


def test_any_question_world_can_label_its_items(tmp_path):
    class Labelled(Sums):
        def task_of(self, question):
            return "long" if len(question.prompt) > 29 else "short"

    run = run_in_memory(spec(n=20, world=Labelled()), None, tmp_path)
    counts = [metric(run, task=task, control="constant").n for task in ("long", "short")]
    assert min(counts) > 0 and sum(counts) == metric(run).n


def test_the_table_shows_one_task(client, sqlite_database):
    values = {"world": "point_mass", "n": 30}
    law = [launch(sqlite_database, model="law_module", seed=seed, **values) for seed in (0, 1)]
    old, coast = (launch(sqlite_database, model=model, **values) for model in ("oracle", COAST))
    work(sqlite_database)
    with sqlite_database.write() as session:  # as the first release stored it
        session.execute(
            delete(Metric).where(Metric.run_id == old, Metric.labels_key.like("%task%"))
        )
    items = [item for item in stored_items(sqlite_database, coast) if item.id.startswith("T1")]

    shown = page(client.get("/?task=T1"))
    assert [text(o) for o in shown.select("#choose-task option")] == ["All tasks", "T1", "T2", "T3"]
    headline = shown.select_one('[data-model="Law module"] .headline')
    assert f"100% {len(items)}/{len(items)}" in text(headline)
    assert "no result for this task" in text(shown.select_one('[data-model="Oracle"]'))
    listed = page(client.get(headline["href"])).select("#items tbody td a")
    assert [link.text for link in listed] == [item.id for item in items]

    link = shown.select_one('[aria-label="Download the table"] a')["href"]
    exported = client.get(link.replace("tolerance=0.05", "tolerance=0.3")).text.lstrip("\ufeff")
    rows = {(row["model"], row["method"]): row for row in csv.DictReader(exported.splitlines())}
    assert all('"task": "T1"' in row["labels"] for row in rows.values())
    expected = sum(item.error <= 0.3 for item in items) / len(items)
    for key in (("Yardstick", "coast"), ("Baseline: coast", "Zero-shot")):
        assert float(rows[key]["value"]) == pytest.approx(expected) and 0 < expected < 1
    assert all(run in rows["Law module", "Zero-shot"]["runs"] for run in law)

    assert page(client.get("/?task=T9")).select("#missing-task")
    assert "Its tasks: T1, T2, T3" in client.get("/api/v1/table.csv?task=T9").text
    assert not page(client.get(f"/runs/{old}?task=T1")).select('[aria-label="Task"]')


def test_runs_of_different_laws_are_paired_by_scene(client, sqlite_database):
    stated = launch(sqlite_database, model=COAST, n=12)
    altered = launch(sqlite_database, world=SIMPLE | {"law": "altered"}, n=12)
    work(sqlite_database)
    items = stored_items(sqlite_database, stated)
    with sqlite_database.write() as session:  # the first release stored no scene keys
        session.execute(update(Item).where(Item.run_id == stated).values(data={}))
    shown = page(client.get(f"/compare?run={stated}&run={altered}"))
    fixed = sum(item.verdict != "correct" for item in items)
    assert "paired by scene" in shown.text
    assert [text(cell) for cell in shown.select("#paired td")[1:3]] == [str(fixed), "0"]


def test_the_library_pairs_runs_by_scene():
    def result(model, **parameters):
        world = SIMPLE | parameters
        return worldlab.evaluate(model, world, [{"kind": "accuracy", "n": 12, "splits": "id"}])

    coast = result(COAST)
    [row] = coast.compare(result("oracle", law="hidden")).itertuples()
    assert row.paired and row.n == 12 and row.worse == 0
    assert row.value == pytest.approx(1 - coast.metric("accuracy").value)
    assert not coast.compare(result("oracle", force=5)).paired.any()


def test_each_share_of_the_errors_leads_to_its_items(client, sqlite_database):
    diagnostic = {"kind": "arithmetic", "n": 12, "splits": "id"}
    run = launch(sqlite_database, model=COAST, diagnostics=[diagnostic])
    work(sqlite_database)
    wrong = sum(item.verdict != "correct" for item in stored_items(sqlite_database, run))
    both, physics = page(client.get(f"/runs/{run}")).select('#metrics td a[href*="verdict="]')
    assert f"100% {wrong}/{wrong}" in text(both) and f"0/{wrong}" in text(physics)
    links = page(client.get(both["href"])).select("#items tbody td a")
    assert len(links) == wrong and not page(client.get(physics["href"])).select("#items td a")
    assert "For each row" in client.get(links[0]["href"]).text


def test_arithmetic_at_a_looser_tolerance_is_not_called_better(client, sqlite_database):
    for tolerance in (0, 100):
        diagnostic = {"kind": "arithmetic", "n": 12, "splits": "id", "tolerance": tolerance}
        launch(sqlite_database, model=COAST, diagnostics=[diagnostic])
    work(sqlite_database)
    sentence = text(page(client.get("/")).select_one("#ranking"))
    assert sentence.startswith("No cell is marked best") and "different settings" in sentence
