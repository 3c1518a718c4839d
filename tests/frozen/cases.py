"""The small runs whose results are frozen, and how their figures are collected."""

import threading
from pathlib import Path
from unittest.mock import patch

from app.api import shapes
from evaluation.diagnostics.physics import laws
from evaluation.specs import RunSpec
from simulators.token_worlds import TokenWorld
from simulators.worlds import QuestionWorld, SequenceWorld
from store.runs import launching
from workers import runner

FOLDER = Path(__file__).parent
SEED = 1

WORLDS = {
    "point_mass": {"kind": "point_mass", "preset": "simple", "objects": 1},
    "point_mass_full": {"kind": "point_mass", "preset": "full"},
    "weights": {"kind": "weights"},
    "automaton": {"kind": "automaton", "name": "tomita_3", "length": 12},
    "lattice": {"kind": "lattice", "states": 3, "length": 10},
    "taxi": {"kind": "taxi"},
    "othello": {"kind": "othello"},
    "seating": {"kind": "seating"},
    "orbits": {"kind": "orbits", "preset": "inner", "length": 32},
    "lever": {"kind": "lever"},
    "hmm": {"kind": "hmm", "name": "rrxor"},
}
BASELINES = {"point_mass": "coast", "point_mass_full": "copy", "weights": "chance"}
BASELINES |= {"orbits": "mean", "lever": "uniform", "othello": "uniform"}

_TUNING = {"steps": 2, "batch_size": 4}
DIAGNOSTICS = {
    "accuracy": {"n": 4},
    "next_token": {"n": 10},
    "length": {"n": 10},
    "same_state": {"n": 30, "walks": 8},
    "probe": {"n": 10, "samples": 20, "dev_items": 10, "splits": "id"},
    "myhill_nerode": {"n": 3, "compression_suffixes": 3, "distinction_suffixes": 2, "depth": 2},
    "extraction": {"n": 30, "max_states": 8, "max_queries": 100},
    "routes": {"n": 6},
    "detours": {"n": 4, "p": 0.2, "curve": [0.2]},
    "map": {"n": 6},
    "next_position": {"n": 10},
    "inductive_bias": {"tasks": 3, "n": 30, "examples": 8, **_TUNING},
    "transfer": {"n": 4, "samples": 8, **_TUNING},
    "force_law": {"n": 20, "samples": 20, **_TUNING},
    "tv_distance": {"n": 50},
    "structure": {"n": 50},
}

_SCRATCH = {
    "model": {"kind": "scratch", "size": "tiny"},
    "method": {"kind": "pretrain", "steps": 20, "batch_size": 4, "samples": 80, "dev_items": 4}
    | {"dev_checks": 1},
}
_LANGUAGE_MODEL = {"kind": "hf", "precision": "float32", "max_new_tokens": 8}
LANGUAGE_MODELS = ("llama", "mamba")


def run_spec(case, diagnostic):
    """A case is named `world/model`. The language models are tiny random checkpoints."""
    world, model = case.split("/")
    models = {
        "oracle": {"model": "oracle"},
        "baseline": {"model": {"kind": "baseline", "name": BASELINES.get(world, "ngram")}},
        "scratch": _SCRATCH,
    } | {name: {"model": _LANGUAGE_MODEL | {"name": name}} for name in LANGUAGE_MODELS}
    settings = {"kind": diagnostic} | DIAGNOSTICS[diagnostic]
    return RunSpec.model_validate(
        {"world": WORLDS[world], "diagnostics": [settings], "seed": SEED} | models[model]
    )


def measured(database, case, diagnostic):
    """Executes the run, and returns its row and its metrics as `{name: [value, low, high, n]}`."""
    [run] = launching.launch(database, run_spec(case, diagnostic))
    # Symbolic regression differs between processors, so the force law is fitted as a power law.
    with patch.object(laws, "can_search", lambda: False):
        runner.drain(database, "frozen", threading.Event())
    with database.read() as session:
        [result] = shapes.runs(session, [run.id])
    assert result.status == "succeeded", result.error
    metrics = {}
    for metric in result.metrics:
        assert metric.low is not None or metric.note, f"{metric.name} lacks an interval and a note"
        labels = [f"{name}={value}" for name, value in sorted(metric.labels.items())]
        figures = [metric.value, metric.low, metric.high]
        rounded = [None if figure is None else float(f"{figure:.7g}") for figure in figures]
        metrics[" ".join([metric.name, metric.split, *labels])] = [*rounded, metric.n]
    return run, metrics


def first_items(name):
    """The world's first questions and sequences, by sort and split."""
    world = RunSpec.model_validate({"world": WORLDS[name], "model": "oracle"}).world.opened(None)
    items = {}
    if isinstance(world, QuestionWorld):
        for split in (*world.test_splits(), "dev", "train"):
            questions = [world.question_at(split, index) for index in range(3)]
            items[f"questions {split}"] = [
                [question.id, question.prompt, world.write(world.solve(question))]
                for question in questions
            ]
    if isinstance(world, SequenceWorld):
        for split in ("id", "dev", "train"):
            items[f"sequences {split}"] = [
                " ".join(f"{number:.5g}" for number in getattr(sequence, "flat", sequence))
                for sequence in world.sequences(split, 3)
            ]
    if isinstance(world, TokenWorld):
        items["long sequences"] = [world.spell(tokens) for tokens in world.long_sequences(3)]
        for same_state in (True, False):
            pairs = world.prefix_pairs(3, same_state=same_state)
            items[f"pairs, same state {same_state}"] = [[*map(world.spell, pair)] for pair in pairs]
    return items
