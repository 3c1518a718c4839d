"""Training data is generated as it is needed, and small sets keep the first release's order."""

import os
import tempfile
import tracemalloc
from contextlib import closing
from functools import partial
from itertools import chain, islice

import numpy as np
import psutil
import pytest

from evaluation import training_sets
from evaluation.kinds import Subject
from evaluation.memory_workspace import MemoryWorkspace
from evaluation.methods import pretrain
from evaluation.methods.pretrain import Pretrain
from evaluation.protocols import Interrupted
from evaluation.specs import RunSpec
from evaluation.streaming import processes
from evaluation.streaming.examples import StreamedExamples
from evaluation.training_sets import batches, seen_in, spooled_sequences, streamed_sequences
from simulators.automata.world import Automaton
from simulators.kinds import UserError
from simulators.lever.world import Lever
from simulators.orbits.world import Orbits
from simulators.othello.world import Othello
from simulators.point_mass.world import PointMass
from simulators.taxi import sampling
from simulators.taxi.world import Taxi
from simulators.token_worlds import TokenWorld
from tests.fixtures.models import metric, run_in_memory
from workers.models.scratch.token_model import ScratchModel

WORLD = Automaton(length=12)


@pytest.fixture(autouse=True)
def one_core(monkeypatch):
    monkeypatch.setattr(processes, "spare_cores", lambda: 0)


def numbered(part, count):
    return [f"{part}.{place}" for place in range(count)]


def drawn(examples, count, seed=0, start=0, size=7, log=pytest.fail):
    with closing(batches(examples, size, seed, start, log)) as order:
        return list(islice((examples[row] for rows in order for row in rows), count))


def job_of(method, world, tmp_path, seed=0, items_seen=0):
    subject = Subject(None, None, items_seen=items_seen)
    return method.job(subject, world, seed, MemoryWorkspace(tmp_path))


@pytest.mark.parametrize("world", [WORLD, Taxi(size=4), Orbits(), Lever()], ids=lambda w: w.kind)
def test_a_set_that_the_first_release_accepted_keeps_its_data_and_order(world, tmp_path):
    examples = job_of(Pretrain(samples=40, dev_items=1), world, tmp_path, 3, 5).examples
    held = world.sequences(world.training_split(3), 45)[5:]
    order = chain(*(np.random.default_rng([3, epoch]).permutation(40) for epoch in range(3)))
    expected = [held[index] for index in order]
    for start in (0, 47):
        given = drawn(examples, 120 - start, 3, start)
        assert len(given) == 120 - start and all(map(np.array_equal, given, expected[start:]))


@pytest.mark.parametrize(
    ("world", "most", "papers"),
    [
        (Taxi(length=99), 505_050, 91_000_000),
        (Othello(), 833_333, 20_000_000),
        (Orbits(preset="paper"), 50_000, 10_000_000),
        (WORLD, 2_000_000, 100_000_000),
    ],
)
def test_only_sets_that_the_first_release_refused_are_streamed(world, most, papers):
    assert not Pretrain(samples=most).streams(world)
    assert Pretrain(samples=most + 1).streams(world)
    Pretrain(samples=papers, steps=1_600_000, batch_size=256).check(world, [])


def test_each_epoch_has_every_example_once_and_any_place_can_be_resumed():
    examples = StreamedExamples(numbered, 103, 10)
    order = drawn(examples, 309)
    epochs = [order[:103], order[103:206], order[206:]]
    assert all(sorted(epoch) == sorted(examples) for epoch in epochs)
    assert len(set(examples)) == 103 and examples[-1] == "10.2"
    assert len({*map(tuple, epochs), tuple(drawn(examples, 103, seed=1))}) == 4
    assert len({name.partition(".")[0] for name in order[:10]}) > 1
    for start in (1, 39, 40, 41, 102, 103, 250):
        assert drawn(examples, 309 - start, start=start, size=64) == order[start:]


def test_a_late_start_in_a_huge_set_generates_and_holds_only_a_few_parts():
    made = []

    def recording(part, count):
        made.append(part)
        return numbered(part, count)

    tracemalloc.start()
    drawn(StreamedExamples(recording, 100_000_000, 2000), 39_000, start=404_000_000, size=1000)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert len(made) == len(set(made)) == 20 and peak < 8e6


@pytest.mark.parametrize(
    "world", [Othello(), Automaton(), Orbits(), PointMass(), Lever()], ids=lambda w: w.kind
)
def test_parts_differ_and_a_later_run_of_a_chain_gets_others(world, monkeypatch):
    monkeypatch.setattr(training_sets, "_PART_SIZES", (5, 5))
    first, later = (list(streamed_sequences(world, "train", range(n, n + 10))) for n in (0, 1))
    parts = first[:5], first[5:], later[:5], world.sequences("train", 5), world.sequences("id", 5)
    assert len({np.concatenate(part).tobytes() for part in parts}) == 5


@pytest.mark.parametrize("routes", ["shortest", "noisy", "random_walks"])
def test_streamed_routes_avoid_the_held_out_pairs(routes):
    world = Taxi(size=4, routes=routes)
    held_out = {trip for split in ("id", "dev") for trip in world.trips(split, 100)}
    streamed = list(streamed_sequences(world, "train", range(1000)))
    pairs = {(first - sampling.FIRST_NODE, to - sampling.FIRST_NODE) for first, to, *_ in streamed}
    assert len(pairs) > 100 and held_out and not pairs & held_out


def test_streamed_routes_use_the_traffic_that_one_part_cannot_reach(monkeypatch):
    used, noisy = set(), sampling._noisy
    monkeypatch.setattr(sampling, "_noisy", lambda city, n: used.add(n) or noisy(city, n))
    monkeypatch.setattr(training_sets, "_PART_SIZES", (1, 1))
    list(streamed_sequences(Taxi(size=4, routes="noisy"), "train", range(20)))
    assert len(used) > 10


def test_other_processes_generate_the_same_data_for_a_world_of_a_notebook(monkeypatch):
    class Counting(TokenWorld):
        kind: str = "counting"

        def vocabulary(self):
            return "abc"

        def start(self):
            return 0

        def step(self, state, token):
            return None if token == state else token

    def with_process(world, part, count):
        return [(s, part and os.getpid()) for s in world.sequences(f"train/{part}", count)]

    examples = StreamedExamples(partial(with_process, Counting()), 100, 10)
    alone, children = drawn(examples, 150), psutil.Process().children()
    monkeypatch.setattr(processes, "spare_cores", lambda: 2)
    together = drawn(examples, 150)
    assert [sequence for sequence, _ in together] == [sequence for sequence, _ in alone]
    assert os.getpid() not in {process for _, process in together}
    assert psutil.Process().children() == children


def test_a_process_that_would_give_other_data_is_not_used(monkeypatch):
    parent, lines = os.getpid(), []
    examples = StreamedExamples(lambda _, count: [os.getpid() == parent] * count, 100, 10)
    monkeypatch.setattr(processes, "spare_cores", lambda: 1)
    assert drawn(examples, 100, log=lines.append) == [True] * 100
    assert len(lines) == 1 and "other data" in lines[0]


def test_a_world_that_runs_out_of_sequences_is_refused():
    class Short(Automaton):
        def sequences(self, split, count):
            return [(0,)] * 3

    with pytest.raises(UserError, match="samples: this world ran out"):
        drawn(streamed_sequences(Short(), "train", range(10)), 1)
    assert list(spooled_sequences(Short(), "train", range(10), lambda: None)) == [(0,)] * 3


def test_without_room_for_a_file_the_sequences_are_held_in_memory(monkeypatch, tmp_path):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "absent"))
    assert spooled_sequences(WORLD, "train", range(5), lambda: None) == WORLD.sequences("train", 5)


def test_a_streamed_run_resumes_exactly_and_knows_what_it_has_seen(monkeypatch, tmp_path):
    class Stops(MemoryWorkspace):
        def advance(self, stage, done):
            if done == 2 and "Resuming after step 2" not in self.lines:
                raise Interrupted

    method = {"kind": "pretrain", "steps": 4, "batch_size": 8, "samples": 100_000_000}
    values = {"world": WORLD, "model": {"kind": "scratch", "architecture": "rnn", "size": "tiny"}}
    values |= {"method": method | {"dev_items": 2}, "diagnostics": {"kind": "next_token", "n": 50}}
    spec, seen = RunSpec.model_validate(values), []
    model = ScratchModel.open(spec.model, WORLD, 0, "cpu", lambda: None)
    summed_loss = ScratchModel.summed_loss

    def recording(self, sequences, noise=0):
        seen.extend(sequences if self.network.training and len(sequences) == 8 else ())
        return summed_loss(self, sequences, noise)

    monkeypatch.setattr(ScratchModel, "summed_loss", recording)
    run = run_in_memory(spec, model, tmp_path)
    expected, tests = seen.copy(), WORLD.sequences("id", 50)
    share = np.mean([sequence in expected for sequence in tests])
    assert len(expected) == 32 and 0 < share < 1
    assert metric(run, "seen_in_training").value == pytest.approx(share)
    assert seen_in([spec.method.training_set(WORLD, 0, 0)], expected).all()

    seen.clear()
    workspace = Stops(tmp_path)
    with pytest.raises(Interrupted):
        spec.method.prepare(Subject(model, None), WORLD, 0, workspace)
    spec.method.prepare(Subject(model, None), WORLD, 0, workspace)
    assert seen == expected


def test_a_run_after_a_huge_one_does_not_generate_the_huge_set_first():
    assert Pretrain(samples=pretrain.MAX_UNSTREAMED + 1).training_items_used() == 1
    assert Pretrain(samples=pretrain.MAX_UNSTREAMED).training_items_used() == 2_000_000
