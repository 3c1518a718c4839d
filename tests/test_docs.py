"""The manual's examples work, and its generated page is current."""

import re
from pathlib import Path

import pytest
import yaml

from app import kinds_page
from evaluation.diagnostics.automata.myhill_nerode import MyhillNerode
from evaluation.experiment import run_experiment
from evaluation.lineage import Lineage
from evaluation.memory_workspace import MemoryWorkspace
from evaluation.specs import RunSpec, StudySpec
from store.runs.launching import launch
from tests.fixtures.labs import work
from tests.fixtures.models import metric

ROOT = Path(__file__).parent.parent
PAGES = [*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.DOTALL)


def test_the_page_of_kinds_is_current():
    assert (ROOT / "docs" / "kinds.md").read_text() == kinds_page.text(), "run make docs"


def test_every_spec_in_the_manual_can_be_launched(sqlite_database):
    specs = [yaml.safe_load(block) for page in PAGES for block in blocks(page, "yaml")]
    for values in (each for each in specs if "services" not in each):
        assert launch(
            sqlite_database, (StudySpec if "name" in values else RunSpec).model_validate(values)
        )


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_files(page):
    targets = re.findall(r"\]\((?!http)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_the_example_world_is_examined_like_any_other(tmp_path):
    names = {"__name__": __name__}
    exec(blocks(ROOT / "CONTRIBUTING.md", "python")[0], names)
    world = names["Brackets"](depth=2)
    assert {world.spell(word) for word in world.sequences("id", 50)} >= {"( ) end", "( ( ) ) end"}
    spec = RunSpec(world="lattice", model="oracle", diagnostics=[MyhillNerode(n=9)])
    spec, workspace = spec.model_copy(update={"world": world}), MemoryWorkspace(tmp_path)
    Lineage([spec]).check()
    run_experiment(spec, spec.model.build(world, 0, workspace), workspace)
    assert metric(workspace, "distinction_recall").value == 1


def test_the_notebook_example_runs(client, sqlite_database, monkeypatch):
    client.base_url = "http://localhost/api/v1"
    monkeypatch.setattr("httpx2.Client", lambda **_: client)
    monkeypatch.setattr("time.sleep", lambda _: work(sqlite_database))
    names = {}
    exec(blocks(ROOT / "docs" / "reference.md", "python")[0], names)
    assert len(names["items"]) == 25 and 0 < names["scores"]["tv"] < 0.2
