"""Which items a trimmed bundle keeps, what pages say of them, and how the examples are renewed."""

import io

import pytest
from sqlalchemy import select

from app import comparing
from app.commands.renew_examples import renew
from evaluation.specs import StudySpec
from store import queries
from store.archives import bundles
from store.runs import launching, study_actions
from store.tables import Run
from tests.app.test_pages import page
from tests.fixtures.labs import spec, stored_items, work

COAST = {
    "world": {"kind": "point_mass", "preset": "full", "objects": 1},
    "model": {"kind": "baseline", "name": "coast"},
    "diagnostics": [{"kind": "accuracy", "n": 40, "splits": ["id", "ood_mag"], "tolerance": 0.3}],
}
PAIRS = {
    "world": {"kind": "automaton", "name": "tomita_3", "length": 8},
    "model": {"kind": "baseline", "name": "uniform"},
    "diagnostics": [{"kind": "myhill_nerode", "n": 12}, {"kind": "next_token", "n": 30}],
}


def runs_of(database, study_id):
    with database.read() as session:
        return session.scalars(select(Run).filter_by(study_id=study_id).order_by(Run.number)).all()


def finished(database, *specs):
    runs = launching.launch(database, StudySpec.model_validate({"name": "x", "runs": specs}))
    work(database)
    return runs_of(database, runs[0].study_id)


def trimmed(database, run, **options):
    bundles.write(database, run.study_id, file := io.BytesIO(), **options)
    return runs_of(database, bundles.read(database, file))


def sorts(items):
    """What a page can list: the items of one verdict and split, and of one task or metric."""
    return {
        (
            item.diagnostic,
            item.split,
            item.data.get("task") or item.id.rpartition("-")[0],
            item.verdict,
        )
        for item in items
    }


def test_every_figure_keeps_a_right_and_a_wrong_item_and_the_card_its_failures(
    client, sqlite_database
):
    runs = finished(sqlite_database, COAST, PAIRS)
    copies = trimmed(sqlite_database, runs[0], items=0, every_example=True)
    for run, copy in zip(runs, copies, strict=True):
        whole, kept = (stored_items(sqlite_database, one.id) for one in (run, copy))
        assert sorts(kept) == sorts(whole) and len(kept) == len(sorts(whole)) < len(whole) / 2
        assert len({item.verdict == "correct" for item in kept}) == 2

        def failures(run_id):
            rungs = client.get(f"/api/v1/runs/{run_id}/report").json()["rungs"]
            numbers = [int(r["failure"].rpartition("/")[2]) for r in rungs if r["failure"]]
            return [stored_items(sqlite_database, run_id)[number - 1].id for number in numbers]

        assert failures(copy.id) == failures(run.id) != []
        notice = page(client.get(f"/runs/{copy.id}")).select_one("#trimmed").text
        assert f"left out {len(whole) - len(kept)} of its items" in notice
        assert not page(client.get(f"/runs/{run.id}")).select("#trimmed")


@pytest.mark.parametrize("count", [0, 1, 20, 40])
def test_a_count_of_items_is_exact_and_only_the_first_ones_are_compared(count, sqlite_database):
    [run] = finished(sqlite_database, COAST)
    [copy] = trimmed(sqlite_database, run, items=count)
    [again] = trimmed(sqlite_database, copy, items=count)
    kept = stored_items(sqlite_database, again.id)
    assert [item.split for item in kept] == ["id"] * count + ["ood_mag"] * count
    assert again.provenance.get("items_left_out", {}).get("accuracy", 0) == 80 - 2 * count
    with sqlite_database.read() as session:
        groups, notes = comparing.comparable_groups(session, run, again)
    whole = stored_items(sqlite_database, run.id)
    for group in groups:
        first = [item.id for item in whole if item.split == group.sort][: len(group.second)]
        assert [item.id for item in group.second] == first
    assert groups or count < 2
    assert any("kept only some" in note for note in notes) == (count < 40)


def test_renewing_an_example_runs_only_what_is_lacking_and_takes_todays_texts(
    sqlite_database, tmp_path
):
    def study(*seeds, **texts):
        return StudySpec.model_validate({"runs": [spec(seed=seed) for seed in seeds]} | texts)

    def renewed(wanted):
        renew(sqlite_database, wanted, 1, tmp_path / "example.zip")
        with sqlite_database.read() as session, (tmp_path / "example.zip").open("rb") as file:
            return *bundles.outline(file), len(queries.studies(session))

    interrupted = launching.launch(sqlite_database, study(0, 1, name="Old", description="Old"))
    study_actions.cancel(sqlite_database, interrupted[0].study_id)
    manifest, runs, studies = renewed(study(0, 1, name="New", question="Why?"))
    assert (manifest.name, manifest.description, manifest.presentation.question) == (
        "New",
        "",
        "Why?",
    )
    assert [(run.id, run.status) for run in runs] == [(run.id, "succeeded") for run in interrupted]
    assert studies == 1 and renewed(study(0, 1, name="New"))[1:] == (runs, 1)
    _, runs, studies = renewed(study(0, 1, 2, name="New"))
    assert (len(runs), studies) == (3, 2)
