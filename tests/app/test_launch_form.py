"""The form launches what it shows, or nothing."""

import pytest
from playwright.sync_api import expect

from tests.app import test_browser
from tests.app.test_browser import field
from tests.app.test_pages import page as parsed
from tests.app.test_pages import submitted

browser, page = test_browser.browser, test_browser.page

LEVER = {"world": "lever", "model.0": "classical", "method.fit": "on", "diagnostic.accuracy": "on"}


def form(client, values):
    return submitted(parsed(client.post("/launch", data=values)).select_one("#launch"))


def created(client):
    return [run["spec"] for run in reversed(client.get("/api/v1/runs").json()["runs"])]


def outline(spec):
    return [spec["model"]["kind"], spec["method"]["kind"], str(spec["seed"])]


@pytest.mark.parametrize(
    ("added", "removed", "reason"),
    [
        ({"method.lora": "on"}, "", "LoRA was ticked, but it needs"),
        ({"diagnostic.routes": "on"}, "", "Routes was ticked, but it needs"),
        ({}, "diagnostic.accuracy", "diagnostics: tick at least one"),
        ({}, "method.fit", "methods: tick at least one"),
        ({"model.0": "nothing"}, "", "choose a kind of model"),
        ({f"model.{n}": "oracle" for n in range(101)}, "", "at most 100 models"),
    ],
)
def test_nothing_is_dropped_or_added_silently(client, added, removed, reason):
    values = {name: value for name, value in form(client, LEVER).items() if name != removed} | added
    assert reason in parsed(client.post("/launch/preview", data=values)).text
    response = client.post("/launch", data=values | {"action": "launch"})
    assert response.status_code == 422 and reason in parsed(response).text
    assert removed not in submitted(parsed(response).select_one("#launch")) and not created(client)


def test_a_report_card_keeps_the_settings_that_the_form_shows(client):
    values = form(client, LEVER) | {"diagnostic.accuracy.n": "50"}
    listed = parsed(client.post("/launch/preview", data=values)).select("#card-tests li")
    client.post("/launch", data=values | {"action": "report"})
    [spec] = created(client)
    assert [test["kind"] for test in spec["diagnostics"]] == [li["data-kind"] for li in listed]
    assert len(listed) > 1 and spec["diagnostics"][0]["n"] == 50


def test_the_runs_in_the_preview_are_those_created(processes, client, page):
    _, address = processes.serve("serve")
    page.goto(f"{address}/launch")
    field(page, "diagnostic.accuracy").uncheck()
    expect(page.locator("#preview")).to_contain_text("diagnostics: tick at least one")
    page.click("#submit")
    expect(page.get_by_role("alert")).to_contain_text("Nothing was launched")

    field(page, "world").select_option("lattice")
    field(page, "diagnostic.length").check()
    field(page, "diagnostic.length.n").fill("7")
    field(page, "model.0").select_option("oracle")
    expect(field(page, "method.lora")).to_be_disabled()
    page.click("#add-model")
    field(page, "model.1").select_option("baseline")
    field(page, "model.1.baseline.name").select_option("uniform")
    field(page, "seeds").fill("2, 1")
    expect(page.locator("#runs tbody tr")).to_have_count(4)
    shown = page.locator("#runs tbody tr").evaluate_all(
        "rows => rows.map(row => [...row.cells].map(cell => cell.dataset.kind ?? cell.textContent))"
    )
    tests = page.locator("#tests li").evaluate_all("items => items.map(li => li.dataset.kind)")
    boxes = page.locator("#diagnostics .tick > label > :checked")
    ticked = boxes.evaluate_all("boxes => boxes.map(box => box.name.split('.')[1])")
    assert tests == ticked and "length" in tests
    page.click("#submit")
    page.wait_for_url(lambda url: "study=" in url)

    specs = created(client)
    assert list(map(outline, specs)) == shown
    for spec in specs:
        diagnostics = {diagnostic["kind"]: diagnostic for diagnostic in spec["diagnostics"]}
        assert list(diagnostics) == tests and diagnostics["length"]["n"] == 7


@pytest.mark.parametrize(
    ("world", "typed", "offered", "launched"),
    [
        ("point_mass", "", ["copy", "coast"], ["coast", "accuracy"]),
        ("weights", "coast", ["chance", "size", "classifier"], ["chance", "accuracy"]),
        ("orbits", "Copy", ["mean", "inverse_square", "copy", "coast"], ["copy", "next_position"]),
    ],
)
def test_the_form_offers_the_baselines_of_the_chosen_world(client, world, typed, offered, launched):
    values = {"world": world, "model.0": "baseline", "model.0.baseline.name": typed}
    shown = parsed(client.post("/launch", data=values))
    assert [o.text for o in shown.select('[name="model.0.baseline.name"] option')] == offered
    client.post("/launch", data=submitted(shown.select_one("#launch")) | {"action": "launch"})
    [spec] = created(client)
    assert [spec["model"]["name"], *(d["kind"] for d in spec["diagnostics"])] == launched


def test_the_catalog_lists_the_baselines_of_all_worlds(client):
    [baseline] = [
        m for m in client.get("/api/v1/catalog").json()["models"] if m["kind"] == "baseline"
    ]
    name = baseline["schema"]["properties"]["name"]
    assert name["default"] == "coast"
    assert set(name["enum"]) >= {"copy", "coast", "chance", "size", "classifier", "uniform"}
    assert set(name["enum"]) >= {"ngram", "shortest_path", "mean", "inverse_square", "always_right"}
