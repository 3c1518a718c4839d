import re

import pytest
import yaml
from bs4 import BeautifulSoup
from sqlalchemy import event

from evaluation.specs import RunSpec
from store import queries, results
from store.runs import lifecycle
from tests.fixtures.labs import launch, spec, stored, stored_items, work

COAST = {"kind": "baseline", "name": "coast"}
QUICK = {"steps": 1, "dev_items": 1}


def page(response):
    return BeautifulSoup(response.text, "html.parser")


def submitted(form):
    """What a browser would send."""
    values = {}
    for field in form.select("input[name], select[name]"):
        if field.name == "select":
            option = field.select_one("[selected]") or field.option
            values[field["name"]] = option.get("value", option.text)
        elif field.get("type") != "checkbox" or field.has_attr("checked"):
            values[field["name"]] = field.get("value", "on")
    return values


def table(database, tolerance=None):
    with database.read() as session:
        selection = results.select_runs(session, queries.RunFilter())
        return results.world_view(session, selection, "", tolerance)


def headline(built, row="Baseline: coast", column="Zero-shot"):
    return built.headline(built.cells[row, column][0])


def test_any_tolerance_is_shown_without_running_again(sqlite_database):
    run_id = launch(sqlite_database, model=COAST, n=60)
    work(sqlite_database)
    errors = [item.error for item in stored_items(sqlite_database, run_id)]
    for tolerance in (0.05, 0.3):
        built, share = table(sqlite_database, tolerance), sum(e <= tolerance for e in errors) / 60
        [baselines] = built.table.baselines
        assert headline(built).value == baselines.get(built.metric, "id", "coast").value == share


def test_a_cell_pools_seeds_and_shows_each_configuration_the_newest_first(sqlite_database):
    database = sqlite_database
    launch(database, model=COAST, n=60)
    for seed in (0, 1, 1):
        launch(database, model=COAST, n=1, seed=seed)
    work(database)
    built = table(database)
    newer, older = built.cells["Baseline: coast", "Zero-shot"]
    assert [run.seeds for run in newer.runs] == ["1", "0"] and built.headline(older).n == 60
    assert (headline(built).n, headline(built).value) == (1, 0)


def test_an_empty_cell_launches_its_run_with_the_runs_that_it_builds_on(
    with_models, client, sqlite_database
):
    database = sqlite_database
    first = launch(database, model=with_models, method={"kind": "lora"} | QUICK)
    launch(database, model={"kind": "run", "id": first}, method={"kind": "scratchpad"} | QUICK)
    launch(database, model=with_models | {"name": "opt"})
    launch(database)
    home = page(client.get("/"))
    assert "Does not apply" in home.select_one('[data-model="Oracle"][data-method="LoRA"]').text
    form = home.select_one('[data-model="opt"][data-method="LoRA → Scratchpad"] form')
    client.post(form["action"], data=submitted(form))
    work(database)
    assert (
        headline(table(database), "opt", "LoRA → Scratchpad").n
        == headline(table(database), "opt", "LoRA").n
        == 4
    )


def test_pages_take_no_more_queries_for_more_runs(client, sqlite_database):
    counts = []
    event.listen(
        sqlite_database.engine, "before_cursor_execute", lambda *_: counts.append(counts.pop() + 1)
    )
    totals = []
    for seeds in (range(2), range(2, 20)):
        counts.append(0)
        for seed in seeds:
            launch(sqlite_database, seed=seed)
        counts.append(0)
        assert client.get("/").is_success and client.get("/runs").is_success
        totals.append(counts[-1])
    assert totals[0] == totals[1] > 0


def test_the_form_keeps_what_was_typed_and_points_at_the_error(client):
    values = submitted(page(client.get("/launch")).select_one("#launch"))
    values |= {
        "method.lora": "on",
        "method.lora.rank": "many",
        "name": "<b>Mine",
        "action": "launch",
    }
    response = client.post("/launch", data=values)
    form = page(response).select_one("#launch")
    assert response.status_code == 422 and submitted(form) | {"action": "launch"} == values
    assert [field["name"] for field in form.select("[aria-invalid]")] == ["method.lora.rank"]
    home = page(client.post("/launch", data=values | {"method.lora.rank": "4", "seeds": "0; 1"}))
    assert home.h1.text == "<b>Mine" and len(client.get("/api/v1/runs").json()["runs"]) == 4


def test_the_form_offers_only_what_works(client, sqlite_database):
    for model in (
        {"model.0": "oracle"},
        {"model.0": "run", "model.0.run.id": launch(sqlite_database)},
    ):
        form = page(client.post("/launch", data=model | {"method.lora": "on"}))
        assert [box["name"] for box in form.select(".tick > label > :not([disabled])[name]")] == [
            "method.zero_shot", "diagnostic.accuracy", "diagnostic.next_position",
            "diagnostic.inductive_bias", "diagnostic.transfer", "diagnostic.arithmetic",
        ]  # fmt: skip


@pytest.mark.parametrize(
    "values",
    [
        spec(
            world={
                "kind": "point_mass",
                "preset": "simple",
                "wall_share": 0.1,
                "units": [],
                "mass": [1, 2.5],
            }
        ),
        spec(
            {"kind": "hf", "name": "a/b", "chat_template": False},
            {"kind": "lora", "learning_rate": 1e-5},
            seed=3,
        ),
        spec(
            {"kind": "baseline", "name": "size"},
            world={"kind": "weights", "architecture": "hidden"},
        ),
    ],
)
def test_a_clone_and_its_yaml_give_the_same_spec(values, client, sqlite_database):
    run_id = client.post("/api/v1/runs", json=values).json()["id"]
    typed = submitted(page(client.get(f"/launch?clone={run_id}")).select_one("#launch"))
    previewed = yaml.safe_load(
        page(client.post("/launch/preview", data=typed)).select_one("#yaml").text
    )
    assert RunSpec.model_validate(previewed) == RunSpec.model_validate(values)
    clone_id = client.post("/launch", data=typed | {"action": "launch"}).url.path.split("/")[-1]
    assert stored(sqlite_database, clone_id).spec == stored(sqlite_database, run_id).spec


def test_the_preview_shows_how_little_the_usual_targets_reach(with_models, client):
    values = {"model.0": "hf", "model.0.hf.name": "qwen", "method.lora": "on"}
    preview = client.post("/launch/preview", data=values | {"method.lora.targets": "q_proj,v_proj"})
    assert "1 of 4 attention blocks" in preview.text


@pytest.mark.parametrize("subjects", ["runs", "studies"])
def test_a_share_link_opens_its_subject_alone_until_it_is_revoked(
    subjects, client, sqlite_database
):
    study = client.post("/api/v1/studies", json={"name": "Shared", "runs": [spec()]}).json()
    inside, outside = study["runs"][0]["id"], launch(sqlite_database, model=COAST)
    work(sqlite_database)
    target = f"/{subjects}/{inside if subjects == 'runs' else study['id']}/share"
    link = re.search(r"/s/[\w-]{32}", client.post(target).text)[0]
    for path in ("/?study=", f"/runs/{inside}", f"/runs/{inside}/items/1"):
        response = client.get(link + path)
        shown = page(response)
        assert response.is_success and outside not in response.text
        assert not shown.select("[method=post], [hx-post]")
        assert all(a["href"].startswith((link, "#")) for a in shown.select("a"))
    for path in (f"/runs/{outside}", f"/runs/{outside}/items/1", "/runs", "/launch"):
        assert client.get(link + path).status_code == 404
    assert client.post(f"{link}/runs/{inside}/cancel").status_code in (404, 405)
    client.post(target, data={"revoke": "yes"})
    assert "revoked" in client.get(f"{link}/").text


def test_runs_and_items_are_filtered(client, sqlite_database):
    run_id, _ = (
        launch(sqlite_database, model=COAST, n=30, splits="id ood_hor"),
        launch(sqlite_database),
    )
    work(sqlite_database)
    assert [row["id"] for row in page(client.get("/runs?q=COAST")).select("tbody tr")] == [
        f"run-{run_id}"
    ]
    rows = page(client.get(f"/runs/{run_id}?split=id&verdict=correct")).select(".items tbody a")
    expected = [
        i.id
        for i in stored_items(sqlite_database, run_id)
        if (i.split, i.verdict) == ("id", "correct")
    ]
    assert [link.text for link in rows] == expected != []


def test_a_failed_run_is_shown_as_a_missing_seed_and_is_no_template(sqlite_database):
    database = sqlite_database
    good, bad_seed, bad_recipe = launch(database), launch(database, seed=1), launch(database, n=9)
    with database.write() as session:
        for run_id in (bad_seed, bad_recipe):
            lifecycle.finish(session, lifecycle.claim(session, "w", 9, run_id), "failed", "No.")
    built = table(database)
    assert [run.id for run in built.cells["Oracle", "Zero-shot"][-1].failed] == [bad_seed]
    assert built.columns["Zero-shot"].id == good


@pytest.mark.parametrize(
    ("button", "name"),
    [(".studies .primary", "Size and method"), ("#bundled-starter button", "Starter")],
)
def test_an_empty_lab_offers_size_and_method_first_and_still_the_starter(
    button, name, client, sqlite_database
):
    [pressed] = page(client.get("/")).select(button)
    assert ("first study" in pressed.text) == (name == "Size and method")
    form = pressed.find_parent("form")
    client.post(form["action"], data=submitted(form)).raise_for_status()
    with sqlite_database.read() as session:
        assert [study.name for study in queries.studies(session)] == [name]


def test_a_form_that_is_sent_twice_launches_once(client):
    values = submitted(page(client.get("/launch")).select_one("#launch")) | {"action": "launch"}
    first, second = (client.post("/launch", data=values).url for _ in range(2))
    assert first == second != client.post("/launch", data=values | {"seeds": "1"}).url
    study = submitted(page(client.get("/launch")).select_one("[action='/bundled/starter']"))
    assert len({client.post("/bundled/starter", data=study).url for _ in range(2)}) == 1
