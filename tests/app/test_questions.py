"""The launch form starts from a question, and the bundled studies are grouped by paper."""

from pathlib import Path

import pytest
import yaml
from playwright.sync_api import expect

from evaluation import studies
from evaluation.specs import StudySpec
from tests.app import test_browser
from tests.app.test_pages import page as parsed
from tests.app.test_pages import submitted
from tests.fixtures.labs import work

browser, page = test_browser.browser, test_browser.page


def started(client, name):
    """What a browser would send from the form that this question fills in."""
    form = parsed(client.get(f"/launch?start={name}")).select_one("#launch")
    for chooser in form.select("[type=file]"):
        chooser.decompose()
    return submitted(form) | {area["name"]: area.text for area in form.select("textarea")}


def launched(client, values):
    path = client.post("/launch", data=values | {"action": "launch"}).raise_for_status().url.path
    assert path.startswith("/studies/")
    return client.get(f"/api/v1{path}").json()


def test_three_clicks_lead_from_an_empty_lab_to_a_finding(processes, page):
    _, address = processes.serve("serve")
    page.goto(address)
    expect(page.get_by_text("This lab is empty")).to_be_visible()
    page.get_by_role("link", name="Launch", exact=True).click()
    page.get_by_role("link", name="How many samples does it need?").click()
    page.get_by_role("button", name="Launch", exact=True).click()
    expect(page.locator("#question")).to_have_text("How many samples does it need?")
    work(processes.database)
    expect(page.locator("#view-0 .finding .claim").first).to_contain_text("Structure MLE")


@pytest.mark.parametrize("name", studies.questions())
def test_the_form_launches_exactly_the_questions_study(name, client):
    asked = studies.questions()[name]
    study = launched(client, started(client, name))
    wanted = [run.model_dump(mode="json", exclude={"label"}) for run in asked.all_runs()]
    assert [run["spec"] for run in study["runs"]] == wanted
    assert not any(run.model.checkpoint() or run.model.endpoint_name() for run in asked.all_runs())
    assert (study["question"], study["description"]) == (asked.question, asked.description)
    assert study["views"] == asked.stored()["views"]


def test_a_changed_form_keeps_what_is_still_true_of_the_question(client):
    values = started(client, "length") | {"seeds": "0, 1", "question": "<b>Why?</b>"}
    shown = parsed(client.post("/launch/preview", data=values)).select_one("#yaml").text
    previewed, study = StudySpec.model_validate(yaml.safe_load(shown)), launched(client, values)
    assert study["views"] == previewed.stored()["views"] and len(study["runs"]) == previewed.size()
    assert (study["question"], study["description"]) == ("<b>Why?</b>", "")

    del values["diagnostic.length"]
    values |= {"diagnostic.next_token": "on"}
    assert "leaves it out" in parsed(client.post("/launch/preview", data=values)).text
    assert not launched(client, values).get("views")
    assert client.get("/launch?start=nothing").status_code == 404


def test_every_bundled_study_is_offered_once_under_its_paper(client):
    files = sorted(path.stem for path in Path(studies.__file__).parent.glob("*.yaml"))
    for path in ("/", "/launch"):
        shown = parsed(client.get(path))
        names = [form["action"].removeprefix("/bundled/") for form in shown.select(".papers form")]
        assert sorted(names) == files and names[0] == "size-and-method"
        card = shown.select_one("#bundled-phillm").find_parent(class_="card")
        sizes = [size.text for size in card.select("summary b")]
        assert (card.h3.text, sizes) == ("PhiLLM", ["Quick", "Full", "GPU", "GPU, as published"])


def test_a_study_with_no_possible_run_has_no_button(client, sqlite_database):
    def entry():
        return parsed(client.get("/launch")).select_one("#bundled-implicit-maps-paper")

    assert "No run can start" in entry().text and not entry().button
    sqlite_database.settings.supplied_files.mkdir()
    (sqlite_database.settings.supplied_files / "manhattan.graphml").touch()
    assert entry().button.text == "Launch without those runs" and "graphml" not in entry().text
