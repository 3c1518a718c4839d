"""A grid's sweep gives the runs that listing each value would give, or is refused by name."""

import re

import pytest
from pydantic import ValidationError

from app import problems, spec_files
from evaluation.specs import Grid, StudySpec
from store import uploads

LEVER = {"world": "lever", "models": ["classical"], "methods": ["fit"]}
TOKENS = {
    "world": "automaton",
    "models": ["scratch", "oracle"],
    "methods": ["pretrain", "zero_shot"],
    "diagnostics": ["next_token", "same_state"],
}


def test_a_sweep_gives_the_runs_of_the_listed_methods():
    swept = Grid(**LEVER, seeds=[0, 1], sweep={"method.samples": [10, "1,000", 10.0]})
    listed = LEVER | {"methods": [{"kind": "fit", "samples": n} for n in (10, 1000)]}
    assert swept.runs() == Grid(**listed, seeds=[0, 1]).runs()
    assert swept.brief()["sweep"] == {"method.samples": [10, 1000, 10]}
    assert Grid.model_validate(swept.brief()).runs() == swept.runs()


def test_paths_multiply_and_apply_only_to_kinds_that_have_them():
    sweep = {"method.steps": [1, 2, 3], "model.layers": [1, 2], "next_token.n": [5, 6]}
    grid = Grid(**TOKENS, sweep=sweep | {"world.name": ["tomita_1", "tomita_2"]})
    runs = grid.runs()
    assert len(set(runs)) == len(runs) == grid.size() == (3 + 1) * (2 + 1) * 2 * 2
    assert {run.diagnostics[1] for run in runs} == {grid.diagnostics[1]}


def test_a_path_can_be_narrowed_to_one_model():
    models = [{"kind": "scratch", "layers": 3}, {"kind": "scratch", "layers": 4}]
    grid = Grid(
        **TOKENS | {"models": models, "methods": ["pretrain"]}, sweep={"model.1.layers": [1, 2]}
    )
    assert [run.model.layers for run in grid.runs()] == [3, 1, 2]


@pytest.mark.parametrize(
    ("sweep", "message"),
    [
        ({"method.sample": [1]}, "sweep.method.sample: no such .* fit; did you mean samples"),
        ({"samples": [1]}, "sweep.samples: write world, model"),
        ({"method.lora.steps": [1]}, "sweep.method.lora.steps: the grid has no method lora"),
        ({"method.samples": [10, -1]}, "sweep.method.samples: fit cannot take -1: should be"),
        ({"method.samples": []}, "sweep.method.samples: .* at least 1"),
        ({"method.samples": "10,100"}, "sweep.method.samples: should be a valid list"),
        ({"model.kind": ["oracle"]}, "sweep.model.kind: a kind is not a parameter"),
        ({"method.samples": [1], "method.fit.samples": [2]}, "method.samples already sweeps"),
        ({"method.samples": [1] * 2000, "diagnostic.n": [1] * 2000}, "not 4,000,000"),
    ],
)
def test_a_wrong_sweep_is_refused_by_name(sweep, message):
    with pytest.raises(ValidationError) as refusal:
        StudySpec(name="Wrong", grid=LEVER | {"sweep": sweep})
    assert re.search(message, problems.describe(refusal.value.errors()))


def test_swept_files_are_uploaded(tmp_path):
    for name in "ab":
        (tmp_path / name).write_text(name)
    grid = Grid(world="automaton", models=["oracle"], sweep={"world.file": ["a", "b"]})
    runs = spec_files.with_uploads(grid, tmp_path, uploads.id_of).runs()
    assert [run.world.file for run in runs] == [uploads.id_of(b"a"), uploads.id_of(b"b")]
