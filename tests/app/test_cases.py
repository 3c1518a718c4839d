"""Files that the first release misread or refused, with their right results."""

import json
from pathlib import Path

import pytest
from typer.testing import CliRunner

from app import spec_files
from app.cli import cli
from evaluation.specs import RunSpec
from simulators.automata.description import describe
from simulators.automata.files import read_language
from simulators.kinds import UserError
from simulators.taxi.files import read_graphml, read_tables
from store import queries, scorers
from store.runs import launching
from tests.fixtures.labs import stored_items, work

CASES = Path(__file__).parents[1] / "data/cases"
BATCH = CASES / "answers-openai-batch"


@pytest.fixture
def load(sqlite_database):
    return lambda path: spec_files.load(str(CASES / path), sqlite_database.settings)


@pytest.fixture
def verdicts(load, sqlite_database):
    def of_spec(path):
        [run] = launching.launch(sqlite_database, load(path))
        work(sqlite_database)
        return [item.verdict for item in stored_items(sqlite_database, run.id)]

    return of_spec


@pytest.mark.parametrize(
    "case", ["inspect-samples", "lm-eval-samples", "openai-batch", "output-list"]
)
def test_answers_of_other_tools_are_scored(case, verdicts):
    assert verdicts(f"answers-{case}/spec.json") == ["correct"] * 12


def batch_results():
    return [json.loads(line) for line in (BATCH / "answers.jsonl").read_text().splitlines()]


def spec_for(results, folder):
    (folder / "answers.jsonl").write_text("\n".join(map(json.dumps, results)))
    (folder / "spec.json").write_text((BATCH / "spec.json").read_text())
    return folder / "spec.json"


def test_the_command_and_the_log_say_how_answers_match_items(sqlite_database, tmp_path):
    results = batch_results()[:10]
    results[0]["response"]["body"]["choices"][0]["finish_reason"] = "length"
    result = CliRunner().invoke(
        cli,
        ["run", str(spec_for(results, tmp_path)), "--json"],
        env={"WORLDLAB_HOME": str(sqlite_database.settings.home)},
    )
    run_id = json.loads(result.stdout)["id"]
    with sqlite_database.read() as session:
        log = "\n".join(line.message for line in queries.log_lines(session, run_id))
    for text in (log, result.stderr):
        assert "match an item of this run: 10 of 10. Items with no answer: 2 of 12." in text
        assert "cut off by a token limit, which count as wrong: 1." in text
    verdicts = [item.verdict for item in stored_items(sqlite_database, run_id)]
    assert verdicts == ["cut_off", *["correct"] * 9, "unanswered", "unanswered"]


def test_a_failed_request_is_refused_until_it_is_sent_again(verdicts, tmp_path):
    first, *others = batch_results()
    failed = first | {"response": None, "error": {"message": "It expired."}}
    with pytest.raises(UserError, match=r"line 12 is a request that failed \(It expired"):
        verdicts(spec_for([*others, failed], tmp_path))
    assert verdicts(spec_for([*others, failed, first], tmp_path)) == ["correct"] * 12


@pytest.mark.parametrize(
    ("case", "counts"),
    [
        ("doubleoctagon", [1, 0, 1, 0, 0, 0, 0]),
        ("open-e-epsilon", [0, 0, 1, 1, 1, 1, 1]),
        ("plain-start-arrow", [0, 1, 1, 1, 1, 1, 1]),
        ("semicolon-attributes", [0, 1, 1, 1, 1, 1, 1]),
    ],
)
def test_dot_files_give_their_language(case, counts):
    facts = describe(read_language((CASES / f"dot-{case}/a.dot").read_bytes()))
    assert (facts["alphabet"], facts["accepted_by_length"]) == (["a", "b"], counts)


@pytest.mark.parametrize(
    ("case", "reason"),
    [
        ("boolean-guards", "a formula, not a symbol"),
        ("pushdown", "pushdown automaton, not a finite"),
    ],
)
def test_other_machines_in_dot_are_refused(case, reason):
    with pytest.raises(UserError, match=reason):
        read_language((CASES / f"dot-{case}/a.dot").read_bytes())


def test_graphml_takes_lat_and_long():
    city = read_graphml((CASES / "map-graphml-long/map.graphml").read_bytes())
    assert (len(city.names), len(city.streets)) == (2, 2)


def test_a_two_way_street_listed_once_runs_both_ways(verdicts):
    folder = CASES / "map-two-way-listed-once"
    city = read_tables((folder / "edges.csv").read_bytes(), (folder / "nodes.csv").read_bytes())
    assert len(city.streets) == 24
    assert verdicts(folder / "spec.yaml") == ["correct"] * 3


@pytest.mark.parametrize(
    ("kind", "files"),
    [("automaton", ["file"]), ("taxi", ["file"]), ("taxi", ["edges", "nodes"])],
)
def test_results_on_a_file_are_kept_apart_from_the_first_releases(kind, files):
    built_in, uploaded = (
        RunSpec.model_validate({"world": world, "model": "oracle", "diagnostics": ["next_token"]})
        for world in (kind, {"kind": kind} | dict.fromkeys(files, "u" + "0" * 24))
    )
    assert built_in.world.results_version() == built_in.world.scorer_version
    assert uploaded.scorer_versions() != built_in.scorer_versions()
    assert scorers.changed_since({}, uploaded) == ["next_token"]


def test_a_colon_is_not_base_60(load):
    with pytest.raises(UserError, match=r"world\.mass"):
        load("yaml-colon-range/spec.yaml")


def test_a_leading_zero_is_not_octal(load):
    assert [run.seed for run in load("yaml-octal/seeds.yaml").all_runs()] == [8, 9, 10]
    assert load("yaml-octal/steps.yaml").method.steps == 100


def test_text_is_read_as_typed_or_asks_for_quotes(load):
    assert load("yaml-text-fields/name.yaml").name == "2026-01-05"
    for name in ("regex", "class"):
        with pytest.raises(UserError, match="needs quotes"):
            load(f"yaml-text-fields/{name}.yaml")


def test_a_repeated_key_is_refused_in_json_too(load, tmp_path):
    (tmp_path / "spec.json").write_text('{"seed": 1, "seed": 2}')
    with pytest.raises(UserError, match="seed is given twice"):
        load(tmp_path / "spec.json")


def test_the_launch_form_says_how_answers_match_items(client):
    data = "\n".join(map(json.dumps, batch_results()[:10])).encode()
    upload = client.post("/api/v1/uploads", files={"file": data}).json()["id"]
    world = {"tasks": "T3", "dimensions": "1", "mass": "100, 200", "force": "9000"}
    world |= {"objects": "1", "wall_share": "0"}
    form = {f"world.point_mass.{name}": value for name, value in world.items()} | {
        "world": "point_mass",
        "model.0": "outputs",
        "model.0.outputs.file": upload,
        "method.zero_shot": "on",
        "diagnostic.accuracy": "on",
        "diagnostic.accuracy.splits": "id",
        "diagnostic.accuracy.n": "12",
    }
    preview = client.post("/launch/preview", data=form).text
    assert "match an item of this run: 10 of 10. Items with no answer: 2 of 12." in preview
