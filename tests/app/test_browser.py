"""The lab as a user meets it: real processes and a real browser."""

import json
import re
import shutil
from urllib.parse import quote, unquote

import httpx2
import pytest
from playwright.sync_api import expect, sync_playwright
from sqlalchemy import select

from benchmarks.servers import wait_for
from simulators.point_mass.world import PointMass
from store import tokens
from store.tables import Run
from tests.fixtures.labs import SIMPLE, launch, work
from tests.fixtures.walk import Walk

expect.set_options(timeout=120_000)


@pytest.fixture(scope="module")
def browser():
    program = next(
        filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None
    )
    if not program:
        pytest.skip("Chromium is not installed")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=["--disable-gpu"])


@pytest.fixture
def page(browser):
    errors = []
    with browser.new_context(viewport={"width": 1400, "height": 1000}) as context:
        context.set_default_timeout(120_000)
        page = context.new_page()
        page.on("pageerror", lambda error: errors.append(error))
        page.on(
            "console", lambda line: "Content Security" in line.text and errors.append(line.text)
        )
        yield page
    assert errors == []


def field(page, name):
    return page.locator(f'[id="{name}"]')


def scene_in(url):
    return json.loads(unquote(url.partition("#")[2]))


def test_a_lora_run_goes_from_the_form_to_a_shared_table(with_models, stack, page):
    _, address = stack.serve("serve")
    page.goto(f"{address}/launch")
    field(page, "model.0.hf.name").fill("llama")
    field(page, "method.zero_shot").uncheck()
    field(page, "method.lora").check()
    for name, value in {
        "method.lora.steps": "3",
        "diagnostic.accuracy.n": "4",
        "name": "First",
    }.items():
        field(page, name).fill(value)
    field(page, "diagnostic.accuracy.splits").fill("id")
    expect(page.locator("#yaml")).to_contain_text("steps: 3")
    page.click("#submit")

    cell = page.locator('[data-model="llama"][data-method="LoRA"]')
    expect(cell).to_contain_text("queued")
    expect(page.get_by_text("No worker is running")).to_be_visible()
    page.evaluate("window.neverReloaded = true")
    stack.start("worker")
    expect(cell).to_contain_text("0/4 · 0–49%")
    expect(cell.locator(".state")).to_have_count(0)
    page.locator("#figure-size").scroll_into_view_if_needed()
    expect(page.locator("#figure-size .scatterlayer .point")).to_have_count(1)
    assert page.evaluate("window.neverReloaded")

    page.get_by_role("button", name="Share").click()
    page.goto(page.input_value("#share-link"))
    expect(page.get_by_text("Shared, read-only")).to_be_visible()
    cell.locator(".headline").click()
    page.locator(".items a").first.click()
    expect(page.get_by_text("True trajectory")).to_be_visible()
    assert "/s/" in page.url


def test_dragging_changes_the_demo_and_a_model_draws_its_ghost(with_models, processes, page):
    _, address = processes.serve()
    page.goto(f"{address}/demo")
    expect(page.locator("#asking")).to_have_text("18 of 18 answers are correct.")
    page.get_by_role("button", name="See it fail").click()
    expect(page.locator("#asking")).to_contain_text("It first goes wrong at step 10.")
    expect(page.locator("#time")).to_have_text("0.00 s (ghost at 1.80 s)")
    page.select_option("#preset", "Billiards")
    expect(page.locator("#time")).to_have_text("0.00 s")
    page.click("#play")
    expect(page.locator("#time")).not_to_have_text("0.00 s")
    page.click("#play")
    balls = [
        {
            "id": name,
            "mass": 1,
            "radius": 0.5,
            "position": [x, 0],
            "velocity": [0, 0],
            "force": [0, 0],
        }
        for name, x in (("a", 0), ("b", 3))
    ]
    scene = {"dt": 0.1, "walls": {"low": [-6, -6], "high": [6, 6]}, "objects": balls}
    page.evaluate("scene => location.hash = encodeURIComponent(JSON.stringify(scene))", scene)
    expect(page.locator("#selected")).to_have_value("0")
    expect(page.locator("#dt")).to_have_value("0.1")
    box = page.locator("#stage").bounding_box()
    x, y, metre = (
        box["x"] + box["width"] / 2,
        box["y"] + box["height"] / 2,
        (box["height"] / 2 - 15) / 6,
    )
    page.mouse.move(x, y)
    page.mouse.down()
    page.mouse.move(x + 3 * metre, y, steps=5)  # onto the other ball
    page.mouse.up()
    page.wait_for_url(lambda url: scene_in(url)["objects"][0]["position"][0] > 1)
    assert httpx2.post(
        f"{address}/api/v1/simulate", json=scene_in(page.url) | {"steps": 1}
    ).is_success
    page.click("#step")
    expect(page.locator("#trouble")).to_be_hidden()

    wait_for(lambda: "listening" in httpx2.get(f"{address}/workers").text)
    page.select_option("#preset", "One ball on a line")
    page.select_option("#model", label="Baseline: coast")
    page.get_by_role("button", name="Predict").click()
    expect(page.locator("#verdict")).to_have_text("ignored force")
    expect(page.locator("#answer")).to_contain_text('"velocity":[7.0]')
    page.select_option("#model", label="A language model, by name")
    page.fill("#name", "llama")
    page.get_by_role("button", name="Predict").click()
    expect(page.locator("#verdict")).to_contain_text("no ghost to draw")


def test_the_form_reshapes_takes_a_file_and_shows_markup_as_text(processes, page, tmp_path):
    _, address = processes.serve("serve")
    markup = "<img src=x onerror=alert(1)>"
    item_id = PointMass(preset="simple").question_at("id", 0).id
    (tmp_path / "answers.csv").write_text(f"id,output\n{item_id},{markup}")
    page.goto(f"{address}/launch")
    field(page, "diagnostic.accuracy.n").fill("2")
    page.click("#add-model")
    field(page, "model.1").select_option("outputs")
    expect(field(page, "method.lora")).to_be_disabled()
    field(page, "model.1.outputs.name").fill(markup)
    field(page, "model.1.outputs.file").set_input_files(tmp_path / "answers.csv")
    expect(page.get_by_text("Uploaded: answers.csv")).to_be_visible()
    page.get_by_role("button", name="Remove").first.click()
    expect(page.locator(".entry")).to_have_count(1)
    field(page, "seeds").press("Enter")
    expect(page.locator("h1")).to_contain_text(markup)
    work(processes.database)
    expect(page.locator(".items")).to_contain_text(markup)
    expect(page.locator("#metrics")).to_contain_text("0/2")
    assert page.locator("main img").count() == 0
    page.locator("#metrics .term").first.focus()
    expect(page.get_by_role("tooltip")).to_contain_text("higher is better")
    page.keyboard.press("Escape")
    expect(page.get_by_role("tooltip")).to_be_hidden()


def test_the_diagnostic_follows_the_world_until_one_is_chosen(processes, page):
    _, address = processes.serve("serve")
    page.goto(f"{address}/launch")
    field(page, "world").select_option("lever")
    expect(field(page, "diagnostic.tv_distance")).to_be_checked()
    expect(field(page, "diagnostic.accuracy")).not_to_be_checked()
    field(page, "diagnostic.probe").check()
    field(page, "world").select_option("point_mass")
    expect(field(page, "world.point_mass.preset")).to_be_visible()
    expect(field(page, "diagnostic.probe")).to_be_checked()


def test_every_page_passes_axe_fits_a_phone_and_works_by_keys(processes, client, page):
    database = processes.database
    taxi = {"world": {"kind": "taxi", "size": 4}, "diagnostics": [{"kind": "map", "n": 40}]}
    grids = [
        {"world": SIMPLE, "models": ["oracle", {"kind": "baseline", "name": "coast"}]}
        | {"diagnostics": [{"kind": "accuracy", "n": 4, "splits": "id"}]},
        taxi | {"models": [{"kind": "baseline", "name": "ngram"}]},
    ]
    study = client.post("/api/v1/studies", json={"name": "All", "grids": grids}).json()["id"]
    work(database)
    with database.write() as session:
        token = tokens.create(session, "team")
        oracle, coast, maps = session.scalars(select(Run.id).order_by(Run.number))
    processes.environment["WORLDLAB_REQUIRE_SIGN_IN"] = "true"
    _, address = processes.serve("serve")
    walk = Walk(page, address)
    keys, tab_to = page.keyboard, walk.tab_to

    walk.visit("/sign-in?next=/workers")
    keys.type(f"{token}\n")
    expect(page.locator("h1")).to_contain_text("Workers")
    walk.check()

    walk.visit(f"/studies/{study}", with_plots=True)
    tab_to("#view-0 [aria-label='Draw in Python']", "Enter")
    walk.check("dialog[open]")
    keys.press("Escape")
    tab_to("#view-0 .js-plotly-plot", "ArrowRight")
    expect(page.locator("#view-0 .plot-reading")).to_contain_text(re.compile(r" at .+: \d"))
    expect(page.locator("#view-0 .hovertext")).to_have_count(1)
    keys.press("Enter")
    expect(page.locator("#view-0 .plot-reading")).to_contain_text("(hidden)")

    walk.visit("/runs")
    tab_to("#choose-status", "ArrowDown")
    page.wait_for_url("**/runs?*status=queued*")
    expect(page.locator("#choose-status")).to_be_focused()

    page.goto(f"{address}/runs/{maps}")
    tab_to(".atlas [aria-pressed=false]", "Enter")
    expect(page.locator(".atlas [aria-pressed=true]:focus")).to_have_count(1)
    tab_to("#explorer-open", "Enter")
    expect(page.locator("[data-action=play]:focus")).to_have_count(1)
    walk.check()

    walk.visit(f"/runs/{coast}")
    tab_to("#open-delete", "Enter")
    walk.check("dialog[open]")
    keys.press("Escape")
    tab_to("#open-share", "Enter")
    link = page.input_value("#share-link")
    walk.check("dialog[open]")
    walk.visit(f"{link.removeprefix(address)}runs/{coast}/items/1")

    page.goto(f"{address}/launch")
    expect(page.locator("#yaml")).to_be_visible()
    walk.check()
    tab_to("#add-model", "Enter")
    expect(page.locator(".entry")).to_have_count(2)
    expect(page.locator("#add-model")).to_be_focused()

    at_rest = dict.fromkeys(("position", "velocity", "force"), (0, 0))
    scene = {"dt": 0.1, "objects": [{"id": "a", "mass": 1} | at_rest]}
    page.emulate_media(reduced_motion="reduce")  # which pauses the demo
    walk.visit(f"/demo#{quote(json.dumps(scene))}")
    tab_to("#stage", "Shift+ArrowRight")
    keys.press("ArrowUp")
    [ball] = scene_in(page.evaluate("location.href"))["objects"]
    assert (ball["position"], ball["velocity"]) == ([1, 0], [0, 1])

    for path in (
        f"/?study={study}",
        "/studies",
        f"/studies/{study}/manage",
        f"/runs/{coast}/report",
        f"/compare?run={coast}&run={oracle}",
        "/runs/missing",
    ):
        walk.visit(path)
    assert walk.faults == []
    assert walk.unvisited(client.app) == []


def test_the_walk_finds_planted_faults(page):
    page.set_content(
        """<html lang="en"><title>Faults</title><button></button><p style="width: 500px">Wide</p>
        <style>@media (prefers-color-scheme: dark) { p { color: #eee } }</style>"""
    )
    walk = Walk(page, "")
    walk.check()
    assert [fault[1] for fault in walk.faults] == ["button-name", "too wide", "color-contrast"]


def test_an_uploaded_automaton_is_previewed_and_its_extraction_drawn(processes, page):
    _, address = processes.serve()
    page.goto(f"{address}/launch")
    field(page, "world").select_option("automaton")
    upload = {"name": "a.att", "mimeType": "text/plain", "buffer": b"0 1 <b>\r\n1 0 y\r\n0\r\n"}
    field(page, "world.automaton.file").set_input_files(upload)
    expect(page.locator("#preview .arc text")).to_have_text(["<b>", "y", ""])
    expect(page.locator("#samples")).to_contain_text("<b> y end")
    field(page, "model.0").select_option("oracle")
    field(page, "diagnostic.extraction").check()
    expect(page.locator("#yaml")).to_contain_text("oracle")
    page.click("#submit")
    expect(page.get_by_text("They accept the same strings.")).to_be_visible()
    expect(page.locator(".graph .node")).to_have_count(4)


def test_signing_in_deleting_a_run_and_being_revoked(processes, page):
    database = processes.database
    with database.write() as session:
        token = tokens.create(session, "team")
    run_id = launch(database)
    work(database)
    processes.environment["WORLDLAB_REQUIRE_SIGN_IN"] = "true"
    _, address = processes.serve("serve")
    page.goto(f"{address}/runs/{run_id}")
    page.fill("#token", token)
    page.keyboard.press("Enter")
    expect(page.locator("#open-delete")).to_be_visible()
    page.wait_for_load_state()  # The button works once the page's scripts have run.
    page.click("#open-delete")
    page.get_by_role("button", name="Delete for good").click()
    expect(page.get_by_text("No runs yet.")).to_be_visible()
    with database.write() as session:
        tokens.revoke(session, "team")
    expect(page.locator("#token")).to_be_visible()


def test_more_visible_pages_than_a_browser_has_connections_load_and_stay_live(
    processes, sqlite_database, page
):
    _, address = processes.serve("serve")
    windows = [page, *(page.context.new_page() for _ in range(6))]
    for window in windows:
        window.goto(f"{address}/runs")
    run_id = launch(sqlite_database)
    for window in (windows[0], windows[-1]):  # the first one polls, and the last one has a stream
        expect(window.locator(f'a[href="/runs/{run_id}"]').first).to_be_visible()


def test_a_downloaded_study_draws_offline_and_its_map_tells_its_routes(
    page, client, sqlite_database, tmp_path
):
    grid = {
        "models": [{"kind": "baseline", "name": "ngram"}],
        "diagnostics": [{"kind": "map", "n": 40}],
    }
    grids = [grid | {"world": {"kind": "taxi", "size": size}} for size in (4, 5)]
    study = client.post("/api/v1/studies", json={"name": "Maps", "grids": grids}).json()["id"]
    work(sqlite_database)
    (tmp_path / "study.html").write_bytes(
        client.get(f"/api/v1/studies/{study}/overview.html").content
    )
    page.context.set_offline(True)
    page.goto((tmp_path / "study.html").as_uri())
    page.locator("#section-0 lab-figure").first.scroll_into_view_if_needed()
    expect(page.locator("#section-0 .js-plotly-plot")).to_have_count(1)
    figure = page.locator("figure:has(canvas)").first
    figure.get_by_label("Next false street").click()
    expect(figure.locator(".story")).to_contain_text("needs a street")
    for source in (figure, page.locator("figure").first):
        for form, start in (("SVG", b"<svg"), ("PNG", b"\x89PNG")):
            with page.expect_download() as saved:
                source.get_by_label(f"Save as {form}").click()
            assert saved.value.path().read_bytes().startswith(start)
