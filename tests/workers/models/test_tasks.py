"""Fine-tuning on new tasks, and networks that read coordinates."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from benchmarks.inductive_bias import plain_learn
from evaluation.models.scratch import Scratch
from evaluation.protocols import Task
from simulators.automata.lattice import Lattice
from simulators.orbits.world import Orbits
from simulators.prefix_sets import LabelledPrefixes, PrefixSet
from tests.fixtures.models import metric, run_in_memory
from workers.models.scratch import networks
from workers.models.scratch.position_model import PositionNetwork
from workers.models.scratch.token_model import ScratchModel

WORLD, ORBITS = Lattice(length=16), Orbits(preset="inner", length=32)
WORDS = WORLD.task_prefixes("id", 24)
LAST_IS_R = np.array([[word[-1] == 2] for word in WORDS], int)
TASK = Task(LabelledPrefixes(PrefixSet.whole(WORDS), LAST_IS_R), 2, 3, 128, 1e-3, seed=0)


def scratch(architecture):
    spec = Scratch(architecture=architecture, size="tiny", layers=2)
    return ScratchModel.open(spec, WORLD, 0, "cpu", lambda: None)


@pytest.mark.parametrize("architecture", ["transformer", "rnn", "lstm", "mamba", "mamba2"])
def test_cut_and_grouped_passes_learn_what_whole_sequences_do(architecture, monkeypatch):
    monkeypatch.setattr("workers.models.scratch.base._WORTH_A_PASS", 1e6)
    model, asked = scratch(architecture), PrefixSet.whole(WORLD.task_prefixes("dev", 10))
    assert len(list(model.passes(WORDS))) > 1
    [[fast]] = model.learn(TASK, [asked])
    assert fast[:, 0] == pytest.approx(plain_learn(model, WORLD, TASK, asked), abs=2e-4)


@pytest.mark.parametrize("positions", ["learned", "rotary", "none"])
@pytest.mark.parametrize("layers", [1, 3])
def test_one_cell_of_each_row_is_what_the_whole_layer_holds_there(positions, layers):
    network = networks.build(Scratch(size="tiny", layers=layers, positions=positions), 3, seed=0)
    for name, tensor in network.named_parameters():
        if name.endswith("bias"):  # they start at zero, which would hide their misuse
            torch.nn.init.normal_(tensor)
    embedded, cells = 20 * torch.randn(3, 7, 64), torch.tensor([0, 13, 17])
    expected = network.layers_over(embedded)[-1].flatten(0, 1)[cells]
    assert torch.allclose(network.last_layer_at(embedded, cells), expected, atol=1e-5)


def test_our_scan_is_transformers_own_mamba():
    network, ids = scratch("mamba").network, torch.randint(3, (2, 9))
    assert torch.allclose(network.layers(ids)[-1], network.body(ids).last_hidden_state, atol=1e-5)


def test_a_language_model_learns_a_task_and_stays_as_it_was(open_model):
    model = open_model().as_sequence_model(WORLD.vocabulary())
    before = model.predict(WORDS[:2])
    checks = model.learn(
        replace(TASK, steps=20, learning_rate=0.01, checks=2), [TASK.training_data.prefixes]
    )
    assert len(checks) == 2 and (checks[-1][0].argmax(-1) == LAST_IS_R).all()
    assert all(map(np.array_equal, before, model.predict(WORDS[:2])))


@pytest.mark.parametrize("window", [None, 4])
def test_a_position_depends_only_on_what_the_window_holds(window):
    model = PositionNetwork.open(
        Scratch(size="tiny", layers=2, window=window), ORBITS, 0, "cpu", print
    )
    [sequence] = ORBITS.sequences("id", 1)

    def after_moving(token):
        moved = sequence + (np.arange(32) == token)[:, None] * [1, 0, 0, 0]
        return model.next_positions(PrefixSet([moved], [[3, 10, 20]]))[1]

    changes = [not np.allclose(after_moving(t), after_moving(-1), atol=1e-6) for t in (5, 6, 9, 10)]
    assert changes == [window is None, True, True, False]


@pytest.mark.parametrize("options", [{}, {"bins": 30}])
def test_pretraining_teaches_positions_and_every_diagnostic_runs(options, tmp_path):
    spec = Scratch(size="tiny", window=2, **options)
    method = {"kind": "pretrain", "steps": 80, "batch_size": 8, "samples": 200, "dev_items": 4}
    method |= {"noise": 0.01, "learning_rate": 0.01}
    diagnostics = [
        {"kind": "next_position", "n": 20},
        {"kind": "probe", "n": 20, "samples": 60, "dev_items": 10},
        {"kind": "transfer", "n": 5, "steps": 2, "samples": 9},
        {"kind": "inductive_bias", "n": 20, "steps": 2, "tasks": 2},
    ]
    values = {"world": ORBITS, "model": spec, "method": method, "diagnostics": diagnostics}
    found = run_in_memory(
        values, PositionNetwork.open(spec, ORBITS, 0, "cpu", lambda: None), tmp_path
    )
    assert metric(found, "position_r2").value > 0.5 and metric(found, "force_r2").value > 0.2
    assert None not in (metric(found, "energy_r2").value, metric(found, "ib_gap").value)
