"""A new parameter changes no item and no key, and a new scorer is never mixed with an old one."""

from sqlalchemy import update

from evaluation.diagnostics.questions.accuracy import Accuracy
from evaluation.lineage import Lineage
from evaluation.methods.lora import Lora
from evaluation.specs import RunSpec
from simulators.point_mass.world import PointMass
from store import queries, scorers
from store.tables import QUEUED, Item, Run
from tests.fixtures.labs import launch, spec, stored, stored_items, work


class WindyPointMass(PointMass):
    wind: float = 0


class WarmLora(Lora):
    warmth: int = 3


def test_a_new_parameter_changes_items_and_keys_only_when_it_is_set():
    old, new = PointMass(preset="simple"), WindyPointMass(preset="simple")
    assert new.fingerprint() == old.fingerprint()
    assert new.questions("id", 3) == old.questions("id", 3)
    assert WindyPointMass(preset="simple", wind=1).fingerprint() != old.fingerprint()

    def key(method):
        return Lineage([RunSpec.model_validate(spec()).model_copy(update={"method": method})])

    assert (
        key(WarmLora()).configuration_key()
        == key(Lora()).configuration_key()
        != key(WarmLora(warmth=4)).configuration_key()
    )


def test_a_new_scorer_changes_no_item_but_marks_older_runs(sqlite_database, monkeypatch):
    run_id = launch(sqlite_database)
    work(sqlite_database)
    assert not scorers.is_outdated(stored(sqlite_database, run_id))
    key = PointMass().fingerprint()
    monkeypatch.setattr(PointMass, "scorer_version", PointMass.scorer_version + 1)
    assert PointMass().fingerprint() == key
    assert scorers.is_outdated(stored(sqlite_database, run_id))


def test_a_run_that_resumes_under_a_new_scorer_measures_again(sqlite_database, monkeypatch):
    def resumed_verdicts():
        with sqlite_database.write() as session:
            session.execute(update(Item).values(verdict="stale"))
            session.execute(update(Run).values(status=QUEUED))
        work(sqlite_database)
        return [item.verdict for item in stored_items(sqlite_database, run_id)]

    run_id = launch(sqlite_database)
    work(sqlite_database)
    assert resumed_verdicts() == ["stale"] * 4
    monkeypatch.setattr(Accuracy, "scorer_version", Accuracy.scorer_version + 1)
    assert resumed_verdicts() == ["correct"] * 4
    run = stored(sqlite_database, run_id)
    assert not scorers.is_outdated(run)
    with sqlite_database.read() as session:
        assert queries.metrics(session, [run])[run_id][0].n == 4
